// Compressing against a reference.

#include <random>

#include "gapless/gapless.h"
#include "support/fields.hpp"

#if GAPLESS_WITH_CUDA
#include "support/no_stall.hpp"
#endif

namespace gapless::test {
namespace {

constexpr options difference{codec::difference};

/// A reference, and values of which about one in `rarity` has moved by up to 2^`step_bits`.
struct update {
  field before;
  field after;

  update(dtype type, shape const& extents, std::uint64_t rarity, unsigned step_bits,
         std::uint64_t seed = 1)
      : before{{type, extents, difference},
               sample("noise", size_of(type) * extents.count(), seed),
               "reference"},
        after{before} {
    std::mt19937_64 random{seed};
    std::size_t const width = std::min<std::size_t>(size_of(type), 8);
    for (std::size_t at = 0; at < after.values.size(); at += width) {
      if (random() % rarity != 0) continue;
      std::uint64_t value = 0;
      std::memcpy(&value, &after.values[at], width);
      std::uint64_t const step = 1 + (random() >> 1 >> (63 - step_bits));
      value += random() % 2 == 0 ? step : 0 - step;
      std::memcpy(&after.values[at], &value, width);
    }
  }

  [[nodiscard]] bytes frame_on_cpu() const {
    descriptor const& desc = after.desc;
    return context{device::cpu(), {.threads = 1}}
        .compress({after.values.data(), desc.dtype, desc.shape}, difference, {},
                  array_view{before.values.data(), desc.dtype, desc.shape})
        .to_bytes();
  }
};

class Difference : public OnEveryDevice {
 protected:
  [[nodiscard]] compressed_array frame_of(update const& change) const {
    return ctx().from_bytes(change.frame_on_cpu(), stream());
  }
};
GAPLESS_ON_EVERY_DEVICE(Difference);

TEST_P(Difference, AnyChangesComeBackToAnotherArrayAndInPlace) {
  std::mt19937_64 random{effort("GAPLESS_SEED", 23)};
  constexpr dtype types[] = {dtype::uint8, dtype::bfloat16, dtype::float32, dtype::int64,
                             dtype::complex128};
  constexpr std::uint64_t counts[] = {0, 1, 7, 4096, 4097, 3 * 4096 - 3, 70 * 4096 + 11};
  constexpr std::uint64_t rarities[] = {1, 2, 13, 100, 5000, ~std::uint64_t{0}};
  for (std::uint64_t round = 0; round < 140; ++round) {
    update const change{types[round % 5],
                        {counts[round % 7]},
                        rarities[random() % 6],
                        static_cast<unsigned>(round % 3 == 0 ? random() % 64 : random() % 3),
                        round};
    SCOPED_TRACE("round " + std::to_string(round));
    field const& like = change.after;
    std::size_t const skew = round % 4 == 3 ? size_of(like.desc.dtype) : 0;
    fenced const now = put(change.after.values, skew);
    fenced const old = put(change.before.values, skew);
    fenced const frame = garbage(max_frame_bytes(like.desc), round % 16);
    fenced const out = garbage(like.values.size());
    frame_view const view{frame.span(), like.desc};
    ctx().compress(like.in(now), difference, {frame.span()}, stream(), like.in(old));
    ctx().verify(view, stream(), like.in(old));
    ctx().decompress(view, like.in(out), stream(), {}, 0, like.in(old));
    ASSERT_TRUE(same_bytes(old.read(), change.before.values));
    ctx().decompress(view, like.in(old), stream(), {}, 0, like.in(old));
    ctx().check(stream());
    bytes written = frame.read();
    written.resize(read_header(written).frame_bytes);
    ASSERT_TRUE(same_bytes(written, change.frame_on_cpu()));
    ASSERT_TRUE(same_bytes(out.read(), change.after.values));
    ASSERT_TRUE(same_bytes(old.read(), change.after.values));
  }
}

TEST(DifferenceRatio, IsNearTheEntropyOfSmallRareSteps) {
  update const change{dtype::bfloat16, {1 << 20}, 100, 0};
  EXPECT_GT(change.after.values.size() / change.frame_on_cpu().size(), 145);  // the limit is 176
}

TEST_P(Difference, AWrongReferenceIsAnErrorAndIsLeftAsItWas) {
  update const change{dtype::bfloat16, {9 * 4096 + 5}, 10, 1};
  field const& like = change.after;
  compressed_array const frame = frame_of(change);
  bytes flipped = change.before.values;
  flipped.back() ^= std::byte{1};
  for (bytes const& wrong : {flipped, change.after.values}) {
    for (std::size_t const skew : {0, 2}) {
      fenced const old = put(wrong, skew);
      fenced const out = garbage(wrong.size());
      EXPECT_EQ(verdict([&] { ctx().verify(frame, stream(), like.in(old)); }),
                errc::reference_mismatch);
      for (fenced const* const to : {&out, &old})
        EXPECT_EQ(
            verdict([&] { ctx().decompress(frame, like.in(*to), stream(), {}, 0, like.in(old)); }),
            errc::reference_mismatch);
      EXPECT_TRUE(same_bytes(old.read(), wrong));
    }
  }
  EXPECT_EQ(verdict([&] { ctx().verify(frame, stream()); }), errc::ok)
      << "the frame alone is sound";
}

TEST_P(Difference, ABatchUpdatesEachArrayWhoseReferenceIsRight) {
  std::vector<update> changes;
  std::vector<fenced> memory;
  std::vector<array_view> inputs;
  std::vector<array_view> references;
  std::vector<mutable_array_view> outs;
  for (std::uint64_t i = 0; i < 40; ++i) {
    update const& change =
        changes.emplace_back(float_dtypes[i % 4], shape{i * i * 17}, 1 + i, 2, i);
    inputs.push_back(change.after.in(memory.emplace_back(put(change.after.values))));
    references.push_back(
        outs.emplace_back(change.after.in(memory.emplace_back(put(change.before.values)))));
  }
  auto const frames = ctx().compress_many(inputs, difference, stream(), references);
  bytes const wrong(changes[7].before.values.size());
  memory[15].write(wrong);
  EXPECT_EQ(verdict([&] { ctx().decompress_many(frames, outs, stream(), references); }),
            errc::reference_mismatch);
  for (std::size_t i = 0; i < changes.size(); ++i) {
    EXPECT_TRUE(same_bytes(frames[i].to_bytes(), changes[i].frame_on_cpu())) << i;
    EXPECT_TRUE(same_bytes(memory[2 * i + 1].read(), i == 7 ? wrong : changes[i].after.values))
        << i;
  }
}

TEST_P(Difference, ARegionIsThatPartOfTheWhole) {
  update const change{dtype::float32, {50, 300}, 5, 3};
  fenced const old = put(change.before.values);
  fenced const out = garbage(2 * 1200);
  slice const rows[] = {{20, 22}};
  ctx().decompress(frame_of(change), {out.span().data(), dtype::float32, {2, 300}}, stream(), rows,
                   0, change.before.in(old));
  EXPECT_TRUE(
      same_bytes(out.read(), {&change.after.values[20 * 1200], &change.after.values[22 * 1200]}));
}

TEST_P(Difference, AWrongCallNamesItsCause) {
  update const change{dtype::float32, {100}, 5, 3};
  field const& like = change.after;
  compressed_array const frame = frame_of(change);
  fenced const memory = garbage(800);
  auto const decode = [&](optional_reference const& reference) {
    return [=, this, &like, &memory] {
      ctx().decompress(frame, like.in(memory), stream(), {}, 0, reference);
    };
  };
  constexpr errc wrong = errc::invalid_argument;
  EXPECT_THAT(decode({}), Fails(wrong, "which this call needs too"));
  EXPECT_THAT(decode(array_view{&memory.span()[400], dtype::int32, {100}}),
              Fails(wrong, "the reference is int32"));
  EXPECT_THAT(decode(array_view{&memory.span()[16], dtype::float32, {100}}),
              Fails(wrong, "out overlaps the reference"));
  EXPECT_THAT([&] { return ctx().compress(like.in(memory), {}, stream(), like.in(memory)); },
              Fails(wrong, "takes no reference"));
  EXPECT_THAT(
      [&] { store(ctx().device(), {.gpu_bytes = mib, .host_bytes = mib, .codec = difference}); },
      Fails(wrong, "needs a reference"));
}

TEST_P(Difference, ADamagedFrameStaysInItsBuffersAndGetsTheCpusVerdict) {
  std::mt19937_64 random{effort("GAPLESS_SEED", 29)};
  context const host{device::cpu(), {.threads = 1}};
  std::uint64_t const count = effort("GAPLESS_MUTATIONS", 5000) / 5;
  std::uint64_t refused = 0;
  for (std::uint64_t round = 0; round < count; ++round) {
    update const change{float_dtypes[round % 4],
                        {4500},
                        1 + random() % 40,
                        static_cast<unsigned>(random() % 12),
                        round};
    field const& like = change.after;
    bytes damaged = change.frame_on_cpu();
    damaged[64 + random() % (round % 2 == 0 ? 40 : damaged.size() - 64)] ^=
        static_cast<std::byte>(1 + random() % 255);
    bytes expected = change.before.values;
    mutable_array_view const on_host{expected.data(), like.desc.dtype, like.desc.shape};
    errc const cause =
        verdict([&] { host.decompress({damaged, like.desc}, on_host, {}, {}, 0, on_host); });
    fenced const frame = put(damaged);
    fenced const old = put(change.before.values);
    ASSERT_EQ(verdict([&] {
                ctx().decompress({frame.span(), like.desc}, like.in(old), stream(), {}, 0,
                                 like.in(old));
              }),
              cause)
        << round;
    ASSERT_TRUE(old.read() == expected || cause != errc::ok) << round;
    refused += cause != errc::ok ? 1 : 0;
  }
  EXPECT_GT(refused, count / 8);
}

TEST_P(Difference, WorksFromC) {
  update const change{dtype::float32, {5000}, 9, 2};
  fenced const now = put(change.after.values);
  fenced const old = put(change.before.values);
  fenced const frame = garbage(max_frame_bytes(change.after.desc));
  std::uint64_t const extent = 5000;
  std::uint64_t length = 0;
  gapless_call const call{GetParam() ? 0 : GAPLESS_CPU, GAPLESS_BLOCKING, nullptr};
  gapless_array const array{now.span().data(), GAPLESS_FLOAT32, 1, &extent, nullptr};
  gapless_array const reference{old.span().data(), GAPLESS_FLOAT32, 1, &extent, nullptr};
  void* const data = frame.span().data();
  ASSERT_EQ(gapless_compress_against(&call, &array, &reference, data, frame.span().size(), &length),
            GAPLESS_OK);
  EXPECT_EQ(gapless_verify_against(&call, data, length, &array), GAPLESS_REFERENCE_MISMATCH);
  EXPECT_EQ(gapless_decompress_against(&call, data, length, &reference, &reference), GAPLESS_OK);
  EXPECT_TRUE(same_bytes(old.read(), change.after.values));
}

#if GAPLESS_WITH_CUDA
class NoStallAgainstAReference : public OnGpu {};

TEST_F(NoStallAgainstAReference, InAnUpdateInPlace) {
  update change{dtype::bfloat16, {300, 1000}, 20, 1};
  field const like = change.after;
  fenced const now = garbage(like.values.size());
  fenced const old = garbage(like.values.size());
  stream_call const work{.prepare =
                             [&](int round) {
                               change = update{like.desc.dtype, like.desc.shape, 20, 1,
                                               static_cast<std::uint64_t>(round)};
                               now.write(change.after.values);
                               old.write(change.before.values);
                             },
                         .call =
                             [&] {
                               compressed_array const frame =
                                   ctx().compress(like.in(now), difference, stream(), like.in(old));
                               ctx().verify(frame, stream(), like.in(old));
                               ctx().decompress(frame, like.in(old), stream(), {}, 0, like.in(old));
                             },
                         .is_right = [&](int) { return old.read() == change.after.values; }};
  EXPECT_THAT(find_stalls(stream(), work), testing::IsEmpty());
}
#endif

}  // namespace
}  // namespace gapless::test
