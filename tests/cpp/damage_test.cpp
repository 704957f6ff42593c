// Bytes from outside are not trusted.

#include <random>

#include "frame/fault_log.hpp"
#include "frame/header.hpp"
#include "support/rig.hpp"

namespace gapless::test {
namespace {

class Damage : public OnEveryDevice {
 protected:
  errc verify_verdict(bytes const& frame, descriptor const& what) {
    fenced const held = put(frame);
    return verdict([&] { ctx().verify({held.span(), what}, stream()); });
  }

  errc decode_verdict(bytes const& frame, descriptor const& what, bytes* values = nullptr) {
    fenced const held = put(frame);
    fenced const out = garbage(array_bytes(what));
    errc const found = verdict([&] {
      ctx().decompress({held.span(), what}, {out.span().data(), what.dtype, what.shape}, stream());
    });
    bytes const written = out.read();
    if (values != nullptr) *values = written;
    return found;
  }
};
GAPLESS_ON_EVERY_DEVICE(Damage);

/// What one CPU thread makes of a frame: nothing if it refuses it.
std::optional<bytes> reference_values(bytes const& frame, std::size_t size) {
  bytes values(size);
  try {
    context{device::cpu(), {.threads = 1}}.decompress({frame, of_bytes(size)},
                                                      {values.data(), dtype::uint8, {size}}, {});
  } catch (error const&) {
    return std::nullopt;
  }
  return values;
}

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
  descriptor const what = of_bytes(3 * tile);
  bytes const sound = reference_frame(sample("bf16_weights", 3 * tile));
  auto const with = [&](std::size_t at, int value) {
    bytes frame = sound;
    frame[at] = static_cast<std::byte>(value);
    return frame;
  };
  bytes const cut(sound.begin(), sound.end() - 16);

  EXPECT_EQ(decode_verdict(sample("noise", 3 * tile), what), errc::not_gapless_data);
  EXPECT_EQ(decode_verdict(with(4, 2), what), errc::unsupported_format);
  EXPECT_EQ(decode_verdict(with(41, 1), what), errc::corrupt) << "an extent";
  EXPECT_EQ(decode_verdict(with(70, 0x11), what), errc::corrupt) << "the code book";
  EXPECT_EQ(decode_verdict(with(192 + 6, 0x1E), what), errc::unsupported_format) << "a mode";
  EXPECT_EQ(decode_verdict(cut, what), errc::truncated);
  EXPECT_EQ(decode_verdict({sound.begin(), sound.begin() + 40}, what), errc::truncated);
  EXPECT_EQ(decode_verdict(sound, {dtype::int8, what.shape}), errc::descriptor_mismatch);
  EXPECT_EQ(decode_verdict(sound, {dtype::uint8, {3, tile}}), errc::descriptor_mismatch);
  EXPECT_EQ(decode_verdict(sound, what), errc::ok) << "the context lives on";

  EXPECT_THAT([&] { return ctx().from_bytes(with(4, 2), stream()); },
              Fails(errc::unsupported_format, "format version 2"));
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

TEST_P(Damage, MutatedBodiesStayInTheirBuffersAndGetTheSameVerdictEverywhere) {
  std::mt19937_64 random{11};
  int refused = 0;
  int accepted = 0;
  for (std::string const& kind : sample_kinds()) {
    std::size_t const size = 2 * tile + random() % tile;
    bytes const sound = reference_frame(sample(kind, size));
    for (int i = 0; i < 120; ++i) {
      bytes frame = sound;
      for (int changes = 1 + i % 3; changes > 0; --changes) {
        // By turns: the index, what follows it, and anywhere past the header.
        std::size_t const reach[] = {24, 200, sound.size()};
        std::size_t const at = (i % 4 < 2 ? 192 : 48) + random() % reach[std::min(i % 4, 2)];
        if (at < frame.size()) frame[at] ^= std::byte{1} << random() % 8;
      }
      if (i % 20 == 19)
        std::fill(frame.end() - std::ssize(frame) / 8, frame.end(), std::byte{0xFF});

      bytes values;
      bool const decodes = decode_verdict(frame, of_bytes(size), &values) == errc::ok;
      std::optional<bytes> const expected = reference_values(frame, size);
      ASSERT_EQ(decodes, expected.has_value()) << kind << ", case " << i;
      ASSERT_TRUE(same_bytes(values, expected.value_or(values))) << kind << ", case " << i;
      ++(decodes ? accepted : refused);
    }
  }
  EXPECT_GT(refused, 500);
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace gapless::test
