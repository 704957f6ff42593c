// What the encoder chooses. The sizes are checked in, so a worse ratio shows in a diff.

#include <map>
#include <set>

#include "codec/lossless/format.hpp"
#include "support/rig.hpp"

namespace gapless::test {
namespace {

using detail::lossless::frame_layout;
using detail::lossless::index_entry;
using detail::lossless::tile_mode;

constexpr std::size_t sample_bytes = 128 * tile;

std::vector<index_entry> entries_of(bytes const& frame) {
  frame_layout const layout{48, array_bytes(read_header(frame).descriptor)};
  std::vector<index_entry> entries;
  entries.reserve(layout.tiles());
  for (std::uint64_t i = 0; i < layout.tiles(); ++i) {
    entries.push_back(index_entry::unpack(detail::load<std::uint64_t>(&frame[layout.entry_at(i)])));
  }
  return entries;
}

TEST(Ratio, NoSampleOfOneMebibyteGivesALongerFrameThanItDid) {
  std::map<std::string, std::size_t> const frame_bytes{
      {"barely_compressible", 1030416},
      {"bf16_relu", 426176},
      {"bf16_weights", 699696},
      {"bools", 132288},
      {"constant", 3264},
      {"even_runs", 58560},
      {"fp32_outliers", 879792},
      {"fp32_weights", 877344},
      {"fp32_zero_runs", 380656},
      {"fp64_weights", 941248},
      {"int16_signed", 658624},
      {"int16_walk", 396480},
      {"int32_categories", 89440},
      {"int32_keys", 558272},
      {"int32_outliers", 245248},
      {"int32_ramp", 3264},
      {"int64_categories", 177280},
      {"int64_keys", 115904},
      {"int64_leaps", 609472},
      {"int64_runs", 55136},
      {"int64_sentinels", 346288},
      {"int64_wide", 740544},
      {"int8_outliers", 302752},
      {"int8_walk", 265408},
      {"int8_weights", 731376},
      {"nearly_zero", 7456},
      {"noise", 1049792},
      {"one_wild_lane", 1005904},
      {"price_walk", 86720},
      {"prices", 283840},
      {"prices_among_nans", 70752},
      {"prices_and_nans", 478192},
      {"records", 528272},
      {"scaled_readings", 464064},
      {"sorted_with_jumps", 251008},
      {"sparse_halves", 69120},
      {"sparse_noise", 369024},
      {"sparse_ones", 38080},
      {"times_and_nulls", 200848},
      {"timestamps", 183488},
      {"uneven_lanes", 210352},
      {"whole_seconds", 103616},
      {"zeros", 1216},
      {"mixture", 639728},
  };
  for (std::string const& kind : sample_kinds()) {
    EXPECT_LE(reference_frame(sample(kind, sample_bytes)).size(), frame_bytes.at(kind)) << kind;
  }
}

TEST(Ratio, TheSamplesReachEveryModeAtEveryWidth) {
  std::set<std::pair<tile_mode, unsigned>> dense;
  std::set<tile_mode> sparse_modes;
  std::set<unsigned> sparse_widths;
  for (std::string const& kind : sample_kinds()) {
    bytes const frame = reference_frame(sample(kind, 37 * tile));
    auto const symbol_width = std::to_integer<unsigned>(frame[48]);
    for (index_entry const& entry : entries_of(frame)) {
      tile_mode const mode = entry.mode == tile_mode::packed ? tile_mode::offset : entry.mode;
      dense.emplace(mode, mode == tile_mode::huffman ? symbol_width : entry.width);
      if (entry.sparse_width == 1) continue;
      sparse_modes.insert(entry.mode);
      sparse_widths.insert(entry.sparse_width);
    }
  }
  EXPECT_EQ(dense.size(), 2 + 3 * 4 + 2);
  EXPECT_THAT(sparse_widths, testing::ElementsAre(2, 4, 8));
  EXPECT_THAT(sparse_modes, testing::IsSupersetOf({tile_mode::raw, tile_mode::constant,
                                                   tile_mode::huffman, tile_mode::delta}));
}

// The tiles would fall back to the other modes, so only the encoder's speed would show the fault.
TEST(Ratio, WeightsAndPlainKeysGetNoValueMap) {
  for (char const* const kind : {"bf16_weights", "bf16_relu", "fp32_weights", "fp32_zero_runs",
                                 "fp64_weights", "int8_weights", "int64_keys", "timestamps"}) {
    for (unsigned seed = 0; seed < 20; ++seed) {
      bytes const frame = reference_frame(sample(kind, (8 + seed) * tile, seed));
      EXPECT_EQ(frame[(frame_layout{48, 0}).map_at()], std::byte{0}) << kind << ", seed " << seed;
    }
  }
}

TEST(Ratio, ColumnsPassedAsPlainBytesCompressAsWellAsTyped) {
  for (auto const& [kind, type] : {std::pair{"int64_keys", dtype::int64},
                                   {"timestamps", dtype::int64},
                                   {"int32_keys", dtype::int32},
                                   {"int16_signed", dtype::int16}}) {
    bytes const data = sample(kind, sample_bytes);
    array_view const typed{data.data(), type, {data.size() / size_of(type)}};
    EXPECT_EQ(reference_frame(data).size(),
              context{device::cpu()}.compress(typed, {}, {}).wait_for_size());
  }
}

TEST(Ratio, TheWorstCaseIsATenthOfAPercentAndAHeaderLargerThanTheInput) {
  for (std::size_t const size : {0 * tile, 1UL, 512UL, tile + 1, 1UL << 40}) {
    EXPECT_LE(max_frame_bytes(of_bytes(size)), size + size / 1000 + 256);
  }
}

}  // namespace
}  // namespace gapless::test
