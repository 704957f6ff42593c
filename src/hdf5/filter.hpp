// The filter as HDF5 sees it. It works on the CPU, since HDF5 gives it chunks in host memory.
#pragma once

namespace gapless::detail::hdf5 {

/// An `H5Z_class2_t`, for `H5Zregister`. It lasts as long as the process.
[[nodiscard]] void const* filter_class() noexcept;

}  // namespace gapless::detail::hdf5
