// A persisted store (docs/format.md, "The persisted store"): one file, so that it changes by one
// rename.
#pragma once

#include "store/mover.hpp"
#include "store/slab_codec.hpp"

namespace gapless::detail {

struct archived_frame {
  allocation_ptr storage;
  u64 bytes;
};

struct archived_array {
  store_key key;
  stored_array array;
  std::vector<archived_frame> frames;
};

void write_archive(std::filesystem::path const& folder, std::span<archived_array const> arrays,
                   mover const& reader, if_present existing);

/// Checks everything except the frames, which stay in the file.
[[nodiscard]] std::vector<archived_array> read_archive(std::filesystem::path const& folder,
                                                       array_limit max_array_bytes = {});

}  // namespace gapless::detail
