// What the fuzzers share. An input may be refused with a gapless::error; all else is a finding.
#pragma once

#include <cstdlib>
#include <fstream>
#include <vector>

#include "core/system.hpp"
#include "gapless/gapless.hpp"
#include "support/reseal.hpp"

namespace gapless::test {

using bytes = std::vector<std::byte>;

/// Larger arrays take longer, and reach no more code.
inline constexpr std::uint64_t most_array_bytes = 1 << 20;

/// Each fuzzer defines it.
void fuzz(bytes input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

template <class Call>
bool is_accepted(Call const& call) {
  try {
    call();
    return true;
  } catch (error const&) {
    return false;
  }
}

inline context one_thread() { return context{device::cpu(), {.threads = 1}}; }

/// Writes a file in this process's own folder, and returns its path.
inline std::filesystem::path written(char const* name, bytes const& content) {
  static struct folder {
    std::filesystem::path path =
        detail::make_private_folder(std::filesystem::temp_directory_path());
    ~folder() { std::filesystem::remove_all(path); }
  } const own;
  std::ofstream{own.path / name, std::ios::binary}.write(
      reinterpret_cast<char const*>(content.data()), std::ssize(content));
  return own.path / name;
}

/// As many of `data` as a frame's header says that the frame has, or all if there are fewer.
inline std::span<std::byte> frame_at_start_of(std::span<std::byte> data) {
  if (data.size() < detail::min_header_bytes) return data;
  return data.first(std::min(detail::load<std::size_t>(&data[8]), data.size()));
}

/// Reseals each frame that starts at a multiple of 16.
inline void reseal_frames_in(std::span<std::byte> file) {
  for (; file.size() >= detail::min_header_bytes; file = file.subspan(detail::vec_bytes)) {
    if (detail::load<std::uint32_t>(file.data()) == detail::frame_magic)
      reseal(frame_at_start_of(file));
  }
}

}  // namespace gapless::test

// NOLINTNEXTLINE(misc-definitions-in-headers): each fuzzer is one file
extern "C" int LLVMFuzzerTestOneInput(std::byte const* data, std::size_t size) {
  gapless::test::is_accepted([&] { gapless::test::fuzz({data, data + size}); });
  return 0;
}
