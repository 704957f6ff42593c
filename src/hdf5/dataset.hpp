// Asking HDF5 what the chunks of a new dataset will be.
#pragma once

#include "hdf5/library.hpp"
#include "hdf5/parameters.hpp"

namespace gapless::detail::hdf5 {

/// `creation` is the dataset's creation property list. Throws if `opts` have a bound, and the
/// filter would not be given plain numbers.
[[nodiscard]] chunk_format describe_chunks(library const& hdf5, hid_t creation, hid_t type,
                                           options const& opts);

}  // namespace gapless::detail::hdf5
