// libzstd and liblz4, which are loaded at run time. Both decoders are safe on untrusted input.
#pragma once

#include <memory>
#include <span>

#include "gapless/descriptor.hpp"
#include "simt/portable.hpp"

namespace gapless::detail::zstd_lz4 {

/// Codes single chunks on the CPU. It is not thread-safe, so each thread needs its own.
class host_coder {
 public:
  /// Throws if the library is missing, and says what to install.
  explicit host_coder(codec method);

  /// Returns the chunk's length, or 0 if it does not fit in `room`.
  [[nodiscard]] std::size_t compress(std::span<u8 const> plain, std::span<u8> room);

  /// False unless the chunk is valid and fills `plain` exactly.
  [[nodiscard]] bool decompress(std::span<u8 const> chunk, std::span<u8> plain);

 private:
  codec method_;
  std::shared_ptr<void> compressor_;  // Zstd's contexts, made on first use
  std::shared_ptr<void> decompressor_;
};

}  // namespace gapless::detail::zstd_lz4
