// The C interface's calls for the HDF5 filter.

#include "c/arguments.hpp"
#include "codec/options.hpp"
#include "hdf5/filter.hpp"
#include "hdf5/parameters.hpp"

namespace hdf5 = gapless::detail::hdf5;
using namespace gapless::detail::c;

static_assert(GAPLESS_HDF5_FILTER == hdf5::filter_id);

int gapless_hdf5_parameters(gapless_options const* options, uint32_t* parameters, uint64_t* count) {
  return guarded([&] {
    gapless::options opts = options_from(options);
    if (gapless::detail::given_bound(opts) && options->codec == GAPLESS_DEFAULT_CODEC)
      opts.codec = hdf5::rewritable_codec;
    std::vector<uint32_t> const words = hdf5::words_of({{opts}});
    *given(count, "the count") = words.size();
    std::ranges::copy(words, given(parameters, "the result"));
  });
}

void const* gapless_hdf5_filter_class() { return hdf5::filter_class(); }
