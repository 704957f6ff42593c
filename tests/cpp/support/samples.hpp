// Seeded inputs that between them reach every tile mode, width and fallback.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace gapless::test {

using bytes = std::vector<std::byte>;

inline constexpr std::size_t tile = 8192;

[[nodiscard]] std::vector<std::string> sample_kinds();

/// `size` bytes of the named kind.
[[nodiscard]] bytes sample(std::string const& kind, std::size_t size, std::uint64_t seed = 1);

}  // namespace gapless::test
