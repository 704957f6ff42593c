// Stands in for nvCOMP's library. Its decoders fail unless their options ask for the CUDA back end.

#include <cstddef>

namespace {

struct decoder_options {
  int backend;
  int others[15];
};

int status_for(decoder_options const& options) {
  constexpr int cuda_backend = 2;
  return options.backend == cuda_backend ? 0 : 1;
}

}  // namespace

#define GAPLESS_STAND_IN(format)                                                                 \
  extern "C" {                                                                                   \
  void nvcompBatched##format##CompressGetMaxOutputChunkSize() {}                                 \
  void nvcompBatched##format##CompressGetTempSize() {}                                           \
  void nvcompBatched##format##CompressAsync() {}                                                 \
  void nvcompBatched##format##DecompressGetTempSize() {}                                         \
  int nvcompBatched##format##DecompressGetRequiredAlignments(decoder_options options, void*) {   \
    return status_for(options);                                                                  \
  }                                                                                              \
  int nvcompBatched##format##DecompressAsync(void*, void*, void*, void*, std::size_t, void*,     \
                                             std::size_t, void*, decoder_options options, void*, \
                                             void*) {                                            \
    return status_for(options);                                                                  \
  }                                                                                              \
  }

GAPLESS_STAND_IN(LZ4)
GAPLESS_STAND_IN(Zstd)
