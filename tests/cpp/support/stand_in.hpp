// The controls of the stand-in for GDRCopy, which is built beside the tests.
#pragma once

#include <filesystem>

#include "core/system.hpp"

namespace gapless::test {

inline std::string beside_the_tests(char const* file) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(file);
}

inline std::string stand_in_file() { return beside_the_tests("libgdr_stand_in.so"); }

template <class T>
T& stand_in(char const* name) {
  std::string why_not;
  void* const library = detail::load_library(stand_in_file().c_str(), why_not);
  if (library == nullptr) throw std::runtime_error{why_not};
  return *reinterpret_cast<T*>(detail::find_symbol(library, name));
}

struct pin_counts {
  pin_counts() { stand_in<void(std::size_t*, std::size_t*)>("stand_in_count")(&held, &made); }

  std::size_t held = 0;
  std::size_t made = 0;
};

}  // namespace gapless::test
