#include "hdf5/filter.hpp"

#include <cstdio>
#include <tuple>
#include <utility>

#include "core/version.hpp"
#include "hdf5/chunks.hpp"
#include "hdf5/dataset.hpp"

namespace gapless::detail::hdf5 {
namespace {

// HDF5's constants, under their own names in lower case.
constexpr unsigned h5z_flag_mandatory = 0;
constexpr unsigned h5z_flag_reverse = 0x100;
constexpr int h5e_major = 0;
constexpr int h5e_minor = 1;
constexpr hid_t h5e_default = 0;

/// The stack gets a class of our own. Closing its identifiers would clear the stack, so they are
/// left for HDF5 to close when it ends.
void push_error(library const& hdf5, char const* message) {
  using push =
      herr_t(hid_t, char const*, char const*, unsigned, hid_t, hid_t, hid_t, char const*, ...);
  auto const owner =
      hdf5.call<hid_t>("H5Eregister_class", "gapless", "gapless", version_text().c_str());
  auto const major = hdf5.call<hid_t>("H5Ecreate_msg", owner, h5e_major, "Data filters");
  auto const minor = hdf5.call<hid_t>("H5Ecreate_msg", owner, h5e_minor, "Filter operation failed");
  hdf5.find<push>("H5Epush2")(h5e_default, "filter.cpp", "gapless", 0, owner, major, minor,
                              "gapless: %s", message);
}

/// Runs a callback's body. False if that threw, and the cause has then been reported.
template <class Body>
bool succeeds(void const* return_address, Body const& body) noexcept {
  try {
    try {
      body();
      return true;
    } catch (std::exception const& problem) {
      // netCDF discards the error stack, and HDF5 2.0 does not record a chunk's errors in it.
      std::ignore = std::fprintf(stderr, "gapless: %s\n", problem.what());
      push_error(library{return_address}, problem.what());
    }
  } catch (std::exception const&) {  // NOLINT(bugprone-empty-catch): the cause has been printed
  }
  return false;
}

std::vector<u32> parameters_in(library const& hdf5, hid_t creation) {
  unsigned* const unwanted = nullptr;
  std::vector<u32> words(256);  // the most that HDF5 lets a caller ask for
  std::size_t count = words.size();
  hdf5.call("H5Pget_filter_by_id2", creation, filter_id, unwanted, &count, words.data(),
            std::size_t{0}, static_cast<char*>(nullptr), unwanted);
  words.resize(min(count, words.size()));
  return words;
}

/// HDF5 calls this when it creates a dataset. The parameters may come from another dataset, as they
/// do in h5repack and nccopy, so whatever they say of its chunks is replaced.
herr_t set_local(hid_t creation, hid_t type, hid_t /*space*/) noexcept {
  void const* const caller = __builtin_return_address(0);
  auto const describe = [&] {
    library const hdf5{caller};
    filter_settings const settings = parse_parameters(parameters_in(hdf5, creation)).settings;
    chunk_format const chunks = describe_chunks(hdf5, creation, type, settings.opts);
    std::ignore = options_for(settings, chunks);
    std::vector<u32> const words = words_of({settings, chunks});

    // If an optional filter fails, HDF5 stores the chunk uncompressed and tells nobody.
    hdf5.call("H5Pmodify_filter", creation, filter_id, h5z_flag_mandatory, words.size(),
              words.data());
  };
  return succeeds(caller, describe) ? 0 : -1;
}

/// Replaces the `bytes` bytes at `*data`, and returns their new number, or 0 if it fails.
std::size_t filter(unsigned flags, std::size_t word_count, unsigned const* words, std::size_t bytes,
                   std::size_t* capacity, void** data) noexcept {
  auto const replace = [&] {
    auto const code = (flags & h5z_flag_reverse) != 0 ? decode_chunk : encode_chunk;
    malloc_bytes result =
        code(parse_parameters({words, word_count}), {static_cast<std::byte const*>(*data), bytes});
    std::free(std::exchange(*data, result.data.release()));
    *capacity = result.capacity;
    bytes = result.size;
  };
  return succeeds(__builtin_return_address(0), replace) ? bytes : 0;
}

/// `H5Z_class2_t`.
constexpr struct {
  int version = 1;
  int id = filter_id;
  unsigned encoder_present = 1;
  unsigned decoder_present = 1;

  /// HDF5 stores the name in the file, and quotes it to a reader who lacks the filter.
  char const* name = "gapless (import gapless.hdf5, or see gapless config --hdf5-plugin-path)";
  herr_t (*can_apply)(hid_t, hid_t, hid_t) = nullptr;
  decltype(&set_local) on_creation = set_local;
  decltype(&filter) on_chunk = filter;
} the_class;

}  // namespace

void const* filter_class() noexcept { return &the_class; }

}  // namespace gapless::detail::hdf5
