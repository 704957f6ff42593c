// Bytes from outside are not trusted.

#include <numeric>
#include <random>

#include "codec/common/bit_stream.hpp"
#include "codec/registry.hpp"
#include "frame/fault_log.hpp"
#include "gapless/gapless.h"
#include "support/reseal.hpp"
#include "support/weights.hpp"

namespace gapless::test {
namespace {

class Damage : public OnEveryDevice {
 protected:
  errc verify_verdict(bytes const& frame, descriptor const& desc) {
    fenced const held = put(frame);
    return verdict([&] { ctx().verify({held.span(), desc}, stream()); });
  }

  errc decode_verdict(bytes const& frame, descriptor const& desc, bytes* values = nullptr,
                      std::size_t misalignment = 0) {
    fenced const held = put(frame, misalignment);
    fenced const out = garbage(array_bytes(desc));
    errc const found = verdict([&] {
      ctx().decompress({held.span(), desc}, {out.span().data(), desc.dtype, desc.shape}, stream());
    });
    bytes const written = out.read();
    if (values != nullptr) *values = written;
    return found;
  }
};
GAPLESS_ON_EVERY_DEVICE(Damage);

TEST_P(Damage, VerifyFindsAFlippedBitInAnyByte) {
  bytes const sound = reference_frame(sample("int8_weights", 900));
  ASSERT_EQ(verify_verdict(sound, of_bytes(900)), errc::ok);
  for (std::size_t at = 0; at < sound.size(); ++at) {
    bytes frame = sound;
    frame[at] ^= std::byte{1} << at % 8;
    ASSERT_NE(verify_verdict(frame, of_bytes(900)), errc::ok) << at;
    ASSERT_THROW(std::ignore = ctx().from_bytes(frame, stream()), error) << at;
  }
}

TEST_P(Damage, VerifyFindsTwoWordsThatHaveChangedPlaces) {
  bytes frame = reference_frame(sample("noise", 4 * tile));
  std::swap_ranges(frame.end() - 8, frame.end(), frame.end() - 8 - tile);
  EXPECT_EQ(verify_verdict(frame, of_bytes(4 * tile)), errc::checksum_mismatch);
}

TEST_P(Damage, EachKindOfBadFrameIsNamed) {
  descriptor const desc = of_bytes(3 * tile);
  bytes const sound = reference_frame(sample("bf16_weights", 3 * tile));
  auto const with = [&](std::size_t at, int value) {
    bytes frame = sound;
    frame[at] = static_cast<std::byte>(value);
    return frame;
  };
  bytes const cut(sound.begin(), sound.end() - 16);

  EXPECT_EQ(decode_verdict(sample("noise", 3 * tile), desc), errc::not_gapless_data);
  EXPECT_EQ(decode_verdict(with(4, 3), desc), errc::unsupported_format);
  EXPECT_EQ(decode_verdict(with(41, 1), desc), errc::corrupt) << "an extent";
  EXPECT_EQ(decode_verdict(with(70, 0x11), desc), errc::corrupt) << "the code book";
  EXPECT_EQ(decode_verdict(with(192 + 6, 0x1E), desc), errc::unsupported_format) << "a mode";
  EXPECT_EQ(decode_verdict(cut, desc), errc::truncated);
  EXPECT_EQ(decode_verdict({sound.begin(), sound.begin() + 40}, desc), errc::truncated);
  EXPECT_EQ(decode_verdict(sound, {dtype::int8, desc.shape}), errc::descriptor_mismatch);
  EXPECT_EQ(decode_verdict(sound, {dtype::uint8, {3, tile}}), errc::descriptor_mismatch);
  EXPECT_EQ(decode_verdict(sound, desc), errc::ok) << "the context lives on";

  EXPECT_THAT([&] { return ctx().from_bytes(with(4, 3), stream()); },
              Fails(errc::unsupported_format, "format version 3"));
  EXPECT_THAT([&] { return ctx().from_bytes(cut, stream()); }, Fails(errc::truncated));
  EXPECT_THAT([&] { return ctx().from_bytes({}, stream()); }, Fails(errc::truncated));
}

TEST_P(Damage, AHeaderFromALaterReleaseIsRefusedEvenWithAValidCheck) {
  for (auto const& [shift, words] : {std::pair{0, "codec number"}, {8, "dtype"}, {40, "fields"}}) {
    detail::stored_descriptor stored = detail::store_descriptor(of_bytes(0));
    stored.words[0] |= std::uint64_t{0x80} << shift;
    bytes frame(48);
    detail::write_header(detail::serial_warp{}, reinterpret_cast<std::uint8_t*>(frame.data()),
                         stored.words, 48, 48, 0);
    EXPECT_THAT([&] { return ctx().from_bytes(frame, stream()); },
                Fails(errc::unsupported_format, words));
  }
}

TEST(BitSource, AGolombCodeTooLongForAWordIsAnOverrun) {
  for (unsigned const zeros : {28, 29}) {
    std::uint64_t const words[] = {~std::uint64_t{0} << zeros, ~std::uint64_t{0}};
    detail::common::bit_source source{reinterpret_cast<std::uint8_t const*>(words), sizeof words};
    std::uint32_t const value = source.take_golomb(3);
    EXPECT_EQ(source.has_overrun(), zeros == 29);
    EXPECT_TRUE(zeros == 29 || value == 0xFFFFFFF7) << value;
  }
}

TEST(FaultLog, OnceFaultsAreLostEveryFrameIsWarnedUntilAStreamIsChecked) {
  auto const set = std::make_unique<detail::fault_set>();
  detail::fault_log log{*set};
  set->slots[9] = detail::fault{.owner = 5, .stream_tag = 7, .code = errc::truncated}.pack();
  set->overflowed = set->touched = 1;

  for (unsigned const owner : {1, 2}) {
    EXPECT_THAT([&] { log.raise_for_frame(owner); }, Fails(errc::corrupt, "than it can list"));
  }
  EXPECT_THAT([&] { log.raise_for_stream(7); }, Fails(errc::truncated));
  EXPECT_THAT([&] { log.raise_for_stream(7); }, Fails(errc::corrupt, "than it can list"));
  EXPECT_NO_THROW(log.raise_for_frame(5));
}

TEST_P(Damage, ASmallFrameThatClaimsAHugeArrayIsRefusedUnlessTheLimitIsRaised) {
  descriptor const desc = {
      dtype::uint8, {5ULL << 30}, {.codec = codec::lz4, .chunk_bytes = 1 << 24}};
  detail::stored_descriptor const stored = detail::store_descriptor(desc);
  bytes frame(4096);
  detail::write_header(detail::serial_warp{}, reinterpret_cast<std::uint8_t*>(frame.data()),
                       stored.words, stored.header_bytes(), frame.size(), 0);
  reseal(frame);
  auto const open = [&] { return ctx().from_bytes(frame, stream()); };

  EXPECT_THAT(open, Fails(errc::over_budget, "set GAPLESS_CLAIM_GIB to 5"));
  setenv("GAPLESS_CLAIM_GIB", "lots", 1);
  EXPECT_THAT(open, Fails(errc::invalid_argument, "not 'lots'"));
  setenv("GAPLESS_CLAIM_GIB", "5", 1);
  EXPECT_EQ(open().descriptor(), desc);
  unsetenv("GAPLESS_CLAIM_GIB");

  EXPECT_EQ(ctx().from_bytes(frame, stream(), 5ULL << 30).descriptor(), desc);
  EXPECT_THAT([&] { return ctx().from_bytes(frame, stream(), (5ULL << 30) - 1); },
              Fails(errc::over_budget, "max_array_bytes is"));
  gapless_frame_info info{};
  EXPECT_EQ(gapless_read_header(frame.data(), frame.size(), &info), GAPLESS_OVER_BUDGET);
  EXPECT_EQ(gapless_read_header_within(frame.data(), frame.size(), UINT64_MAX, &info), GAPLESS_OK);
}

/// A sound frame of each of our own codecs by turns, and what it describes.
std::pair<bytes, descriptor> random_frame(std::mt19937_64& random) {
  if (random() % 4 != 0) {
    field original = random_field(random);
    if (random() % 4 == 0 && !original.is_complex()) original.desc.options = {codec::lorenzo};
    return {reference_frame(original), original.desc};
  }
  std::vector<std::string> const kinds = sample_kinds();
  std::size_t const size = 4 * tile + random() % tile;
  return {reference_frame(sample(kinds[random() % kinds.size()], size)), of_bytes(size)};
}

/// By turns: in the tables and the index, or anywhere in the body; bits, bytes, or a run of ones.
bytes mutated(bytes frame, std::uint64_t turn, std::mt19937_64& random) {
  std::size_t const header = detail::load<std::uint16_t>(&frame[6]);
  std::size_t const reaches[] = {64, 200, frame.size()};
  std::size_t const reach = std::min(reaches[turn % 3], frame.size() - header);
  for (std::uint64_t changes = 1 + random() % 3; changes > 0; --changes)
    frame[header + random() % reach] ^=
        static_cast<std::byte>(turn < 15 ? 1 << random() % 8 : random());
  if (turn == 19) std::fill(frame.end() - std::ssize(frame) / 8, frame.end(), std::byte{0xFF});
  return frame;
}

TEST_P(Damage, MutatedFramesStayInTheirBuffersAndGetTheSameVerdictEverywhere) {
  std::mt19937_64 random{effort("GAPLESS_SEED", 11)};
  std::uint64_t const count = effort("GAPLESS_MUTATIONS", 5000);
  std::uint64_t refused = 0;
  std::pair<bytes, descriptor> sound;
  for (std::uint64_t i = 0; i < count; ++i) {
    if (i % 20 == 0) sound = random_frame(random);
    descriptor const& desc = sound.second;
    bytes const frame = mutated(sound.first, i % 20, random);
    bytes values;
    if (decode_verdict(frame, desc, &values, i % 4) == errc::ok) {
      ASSERT_TRUE(same_bytes(values, reference_values(frame, desc))) << "case " << i;
    } else {
      ASSERT_THROW(std::ignore = reference_values(frame, desc), error) << "case " << i;
      ++refused;
    }
  }
  EXPECT_GT(refused, count / 8);
  EXPECT_GT(count - refused, count / 8);
}

// Each call here reads every tile, so it must refuse just the frames that decoding refuses.
TEST_P(Damage, MutatedWeightsGetTheSameVerdictFromGatherAndTheProducts) {
  constexpr std::uint64_t rows = 37;
  constexpr std::uint64_t columns = 330;
  constexpr std::uint64_t experts = 3;
  constexpr std::uint64_t most_tokens = 128;
  constexpr codec methods[] = {codec::lossless, codec::matrix, codec::matrix_small};
  std::vector<std::int32_t> in_order(rows);
  std::iota(in_order.begin(), in_order.end(), 0);
  auto const index_bytes = std::as_bytes(std::span{in_order});
  fenced const indices = put({index_bytes.begin(), index_bytes.end()});
  fenced const x = put(make_field("noise", {dtype::bfloat16, {most_tokens, columns}}).values);

  std::mt19937_64 random{effort("GAPLESS_SEED", 12)};
  std::uint64_t const count = effort("GAPLESS_MUTATIONS", 5000) / 5;
  std::uint64_t refused = 0;
  descriptor desc;
  bytes sound;
  for (std::uint64_t i = 0; i < count; ++i) {
    bool const is_stack = i / 20 % 2 == 0;
    if (i % 20 == 0) {
      field const weights =
          make_weights("mixed", is_stack ? shape{experts, rows, columns} : shape{rows, columns},
                       methods[i / 20 % 3], random());
      desc = weights.desc;
      sound = reference_frame(weights);
    }
    bool const is_fused = desc.options.codec != codec::lossless;
    bytes const damaged = is_fused && i % 2 == 0 ? damaged_matrix_frame(sound, desc, random)
                                                 : mutated(sound, i % 20, random);
    bytes expected;
    bool const is_valid = verdict([&] { expected = reference_values(damaged, desc); }) == errc::ok;
    refused += is_valid ? 0 : 1;

    fenced const held = put(damaged);
    frame_view const frame{held.span(), desc};
    array_view const all{indices.span().data(), dtype::int32, {desc.shape[0]}};
    fenced const out = garbage(array_bytes(desc));
    errc const gathered = verdict(
        [&] { ctx().gather(frame, all, {out.span().data(), desc.dtype, desc.shape}, stream()); });
    ASSERT_EQ(gathered == errc::ok, is_valid) << "case " << i;
    bytes const values = out.read();
    ASSERT_TRUE(!is_valid || same_bytes(values, expected)) << "case " << i;
    if (!is_fused) continue;

    std::uint64_t const tokens = is_stack ? experts : 1 + random() % (most_tokens >> random() % 6);
    fenced const y = garbage(2 * tokens * rows);
    array_view const input{x.span().data(), dtype::bfloat16, {tokens, columns}};
    mutable_array_view const product{y.span().data(), dtype::bfloat16, {tokens, rows}};
    errc const multiplied = verdict([&] {
      is_stack ? ctx().linear_experts(input, frame, all, product, stream())
               : ctx().linear(input, frame, {}, product, stream());
    });
    ASSERT_EQ(multiplied == errc::ok, is_valid) << "case " << i;
    std::ignore = y.read();  // checks the fences
  }
  EXPECT_GT(refused, count / 8);
  EXPECT_GT(count - refused, count / 8);
}

}  // namespace
}  // namespace gapless::test
