// The HDF5 library that has called the filter.
//
// gapless links no HDF5 and includes none of its headers. A process may hold several copies of it,
// as it does with h5py and netCDF4, and an identifier means something only to the copy that made
// it. So each callback looks its functions up in the library that it will return to. The types and
// numbers here have been the same since HDF5 1.10.
#pragma once

#include <cstdint>

#include "core/fail.hpp"
#include "core/system.hpp"

namespace gapless::detail::hdf5 {

using hid_t = std::int64_t;
using herr_t = int;
using hsize_t = unsigned long long;

class library {
 public:
  /// `return_address` is that of a callback.
  explicit library(void const* return_address) noexcept
      : handle_{library_holding(return_address)} {}

  /// Calls the function of that name, whose parameters must have exactly the arguments' types.
  /// Throws if it returns a negative number.
  template <class Result = herr_t, class... Arguments>
  Result call(char const* name, Arguments... arguments) const {
    Result const result = find<Result(Arguments...)>(name)(arguments...);
    if constexpr (std::is_signed_v<Result>) {
      if (result < 0) fail(errc::io, "HDF5's ", name, " failed");
    }
    return result;
  }

  /// Throws if the library has no such function.
  template <class Signature>
  Signature* find(char const* name) const {
    void* const found = find_symbol(handle_, name);
    if (found == nullptr) {
      fail(errc::missing_library, "cannot find ", name,
           " in this program; link HDF5 as a shared library, or link with -rdynamic");
    }
    return reinterpret_cast<Signature*>(found);
  }

 private:
  void* handle_;
};

}  // namespace gapless::detail::hdf5
