// The CPU's AVX-512 loops against the Huffman code that it shares with the kernels.

#include "codec/lossless/cpu_huffman.hpp"

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <vector>

#include "codec/lossless/planner.hpp"

#ifdef __x86_64__

namespace gapless::detail::lossless {
namespace {

using tile_data = std::vector<u8>;

/// Geometric symbols among random bytes. One in `rarity` is random too, and so likely escaped.
template <u32 Width>
tile_data skewed_tile(std::mt19937& random, double skew, u32 rarity) {
  std::geometric_distribution<u32> symbol{skew};
  tile_data data(tile_bytes);
  for (u32 i = 0; i < tile_bytes; ++i) {
    bool const is_symbol = i % Width == Width - 1 && random() % rarity != 0;
    data[i] = static_cast<u8>(is_symbol ? symbol(random) : random());
  }
  return data;
}

/// The payload and its rows, or no bytes if the tile does not shrink.
template <u32 Width, class Warp>
std::pair<tile_data, u32> huffman_payload(tile_data const& data, encode_table const& table) {
  encode_workspace work{};
  std::memcpy(work.values(), data.data(), tile_bytes);
  encoded_tile tile;
  if (!encode_huffman<Width>(Warp{}, work, tile_vecs, table, tile)) return {};
  tile_data payload(tile.front_bytes + tile.column_bytes);
  for (u32 at = 0; at < payload.size(); ++at) payload[at] = *tile.find(work, at);
  return {payload, tile.entry.count};
}

/// No bytes if the payload is refused.
template <u32 Width, class Warp>
tile_data huffman_values(tile_data const& payload, u32 rows, decode_table const& table) {
  decode_workspace work{};
  tile_data values(tile_bytes);
  row_sink<Warp> sink{work, {values.data(), nullptr, 0, tile_bytes, 1}};
  lane_lengths length{};
  bool const is_valid =
      stage_huffman(Warp{}, work, payload.data(), static_cast<u32>(payload.size()), rows, tile_vecs,
                    Width, length) &&
      decode_huffman<Width>(Warp{}, work, tile_vecs, length, table, sink);
  return is_valid ? values : tile_data{};
}

template <u32 Width>
void expect_the_same_huffman_tiles() {
  std::mt19937 random{Width};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  u32 coded = 0;
  u32 refused = 0;
  for (double const skew : {0.9, 0.3, 0.05}) {
    canonical_code code{};
    auto const plan = std::make_unique<planner>();
    plan->take_sample(serial_warp{}, skewed_tile<Width>(random, skew, ~0U).data(), tile_bytes, {});
    plan->plan(serial_warp{}, code.book);
    encode_table to_codes{};
    decode_table to_symbols{};
    code.build(serial_warp{}, to_codes);
    ASSERT_TRUE(code.build(serial_warp{}, to_symbols));

    for (u32 const rarity : {~0U, 500U, 30U, 8U, 4U, 3U, 2U, 1U}) {
      tile_data const data = skewed_tile<Width>(random, skew, rarity);
      auto const expected = huffman_payload<Width, serial_warp>(data, to_codes);
      ASSERT_EQ((huffman_payload<Width, avx512_warp>(data, to_codes)), expected);
      auto [payload, rows] = expected;
      if (payload.empty()) continue;
      ++coded;
      ASSERT_EQ((huffman_values<Width, avx512_warp>(payload, rows, to_symbols)), data);

      for (u32 damage = 0; damage < 40; ++damage) {
        payload[payload.size() - 1 - random() % 256] = static_cast<u8>(random());
        tile_data const values = huffman_values<Width, serial_warp>(payload, rows, to_symbols);
        ASSERT_EQ((huffman_values<Width, avx512_warp>(payload, rows, to_symbols)), values);
        refused += values.empty() ? 1 : 0;
      }
    }
  }
  EXPECT_GT(coded, 6U);
  EXPECT_LT(coded, 24U);
  EXPECT_GT(refused, 0U);
}

TEST(CpuHuffman, TheAvx512LoopsGiveTheSameBytesAndVerdicts) {
  if (!has_avx512()) GTEST_SKIP() << "needs AVX-512";
  expect_the_same_huffman_tiles<1>();
  expect_the_same_huffman_tiles<2>();
  expect_the_same_huffman_tiles<4>();
  expect_the_same_huffman_tiles<8>();
}

}  // namespace
}  // namespace gapless::detail::lossless

#endif
