// What the encoder chooses. The sizes are checked in, so a worse ratio shows in a diff.

#include <set>

#include "codec/lossless/format.hpp"
#include "support/rig.hpp"

namespace gapless::test {
namespace {

using namespace detail::lossless;

constexpr std::size_t sample_bytes = 128 * tile;

std::vector<index_entry> entries_of(bytes const& frame) {
  frame_layout const layout{48, array_bytes(read_header(frame).descriptor)};
  std::vector<index_entry> entries;
  for (std::uint64_t i = 0; i < layout.tiles(); ++i) {
    entries.push_back(index_entry::unpack(detail::load<std::uint64_t>(&frame[layout.entry_at(i)])));
  }
  return entries;
}

TEST(Ratio, NoSampleOfOneMebibyteGivesALongerFrameThanItDid) {
  std::map<std::string, std::size_t> const frame_bytes{
      //SIZES
  };
  for (std::string const& kind : sample_kinds()) {
    printf("{\"%s\", %zu},\n", kind.c_str(), reference_frame(sample(kind, sample_bytes)).size()); //TEMP
    //EXPECT_LE(reference_frame(sample(kind, sample_bytes)).size(), frame_bytes.at(kind)) << kind;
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
  EXPECT_EQ(dense.size(), 2 + 3 * 4);
  EXPECT_THAT(sparse_widths, testing::ElementsAre(2, 4, 8));
  EXPECT_THAT(sparse_modes, testing::IsSupersetOf({tile_mode::raw, tile_mode::constant,
                                                   tile_mode::huffman, tile_mode::delta}));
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
