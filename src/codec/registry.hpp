// The codecs of this release, and what the rest of gapless asks about them.
#pragma once

#include <span>
#include <string>

#include "codec/codec.hpp"

namespace gapless::detail {

/// In the order of their numbers.
[[nodiscard]] std::span<codec_entry const* const> all_codecs() noexcept;

/// Throws for a number that this release does not know.
[[nodiscard]] codec_entry const& entry_of(codec id);

/// That codec's entry, or the one that serves in its place when there is no bound.
[[nodiscard]] codec_entry const& entry_of(options const& opts);

[[nodiscard]] inline codec_entry const& entry_of(descriptor const& desc) {
  return entry_of(desc.options);
}

/// The codec for a caller who names none.
[[nodiscard]] codec default_codec(bool has_bound) noexcept;

/// Whether `context::decompress_chunks` takes it.
[[nodiscard]] inline bool decodes_chunks(codec_entry const& entry) {
  return entry.cpu->decode_chunks != nullptr;
}

/// For a message: the names of the codecs that pass `test`, as in "zstd or lz4".
[[nodiscard]] std::string codec_names(bool (*test)(codec_entry const&));

/// Throws unless the options make sense, together and for the dtype.
void check_options(options const& opts, dtype type);

/// With the codec's default in place of 0. It stays 0 for a codec that has no chunks.
[[nodiscard]] u64 chunk_bytes_of(options const& opts) noexcept;

/// Checks the options, and that the array fits in one frame.
[[nodiscard]] codec_sizes sizes_of(descriptor const& desc);

[[nodiscard]] tiling tiling_of(descriptor const& desc);

/// The descriptor as a frame's header, a file and a persisted store hold it.
[[nodiscard]] stored_descriptor store_descriptor(descriptor const& desc);

/// The inverse, for untrusted bytes. Throws unless `bytes` is exactly one descriptor.
[[nodiscard]] descriptor parse_descriptor(std::span<u8 const> bytes);

/// The same as store_descriptor(desc).header_bytes(), and quicker.
[[nodiscard]] u32 header_bytes_of(descriptor const& desc);

}  // namespace gapless::detail
