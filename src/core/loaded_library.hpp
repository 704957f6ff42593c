// An optional library, and its functions.
#pragma once

#include <string>

#include "core/fail.hpp"
#include "core/system.hpp"

namespace gapless::detail {

class loaded_library {
 public:
  /// Converts to whichever function pointer it is assigned to.
  struct symbol {
    void* address;

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Throws if it cannot be loaded. `user` is what needs it, and `remedy` says what to do.
  loaded_library(char const* user, std::string name, char const* remedy)
      : name_{std::move(name)}, remedy_{remedy} {
    std::string why_not;
    handle_ = load_library(name_.c_str(), why_not);
    if (handle_ == nullptr)
      fail(errc::missing_library, user, " needs a library: ", why_not, "; ", remedy);
  }

  [[nodiscard]] bool has(std::string const& function) const {
    return find_symbol(handle_, function.c_str()) != nullptr;
  }

  symbol operator[](std::string const& function) const {
    void* const address = find_symbol(handle_, function.c_str());
    if (address == nullptr) fail(errc::missing_library, name_, " has no ", function, "; ", remedy_);
    return {address};
  }

 private:
  std::string name_;
  char const* remedy_;
  void* handle_;
};

}  // namespace gapless::detail
