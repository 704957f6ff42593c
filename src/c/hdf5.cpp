// The C interface's calls for the HDF5 filter.

#include "c/arguments.hpp"
#include "codec/options.hpp"
#include "hdf5/filter.hpp"
#include "hdf5/parameters.hpp"

using namespace gapless::detail;

static_assert(GAPLESS_HDF5_FILTER == hdf5::filter_id);

int gapless_hdf5_parameters(gapless_options const* options, uint32_t* parameters, uint64_t* count) {
  return c::guarded([&] {
    gapless::options opts = c::options_from(options);
    if (given_bound(opts) && options->codec == GAPLESS_DEFAULT_CODEC)
      opts.codec = hdf5::rewritable_codec;
    std::vector<u32> const words = hdf5::words_of({{opts}});
    *c::given(count, "the count") = words.size();
    std::ranges::copy(words, c::given(parameters, "the result"));
  });
}

void const* gapless_hdf5_filter_class() { return hdf5::filter_class(); }
