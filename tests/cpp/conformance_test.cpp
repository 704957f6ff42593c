// What every codec promises. Each test runs over the registry, so a new codec gets all of them.
// Every call on `difference` needs a reference too, so difference_test.cpp holds it to the same.

#include <random>

#include "codec/registry.hpp"
#include "core/system.hpp"
#include "io/slabs.hpp"
#include "support/fields.hpp"

#if GAPLESS_WITH_CUDA
#include "support/no_stall.hpp"
#endif

namespace gapless::test {
namespace {

using detail::codec_entry;

struct codec_on_device {
  codec_entry const* entry;
  bool is_on_gpu;

  friend std::ostream& operator<<(std::ostream& out, codec_on_device const& shown) {
    return out << shown.entry->name
               << (shown.entry == &detail::entry_of(shown.entry->id) ? "" : "_lossless")
               << (shown.is_on_gpu ? "_gpu" : "_cpu");
  }
};

std::vector<codec_on_device> every_codec_on_every_device() {
  std::vector<codec_on_device> all;
  for (codec_entry const* const named : detail::all_codecs()) {
    for (codec_entry const* const entry : {named, named->without_bound}) {
      if (entry == nullptr || entry->can.takes_reference) continue;
      all.push_back({entry, false});
      if (entry->gpu != nullptr) all.push_back({entry, true});
    }
  }
  return all;
}

/// Adds up what a context asks for.
class summing_allocator final : public allocator {
 public:
  explicit summing_allocator(context source) : source_{std::move(source)} {}

  void* allocate(std::size_t size, stream_ref stream) override {
    total += size;
    return held_.emplace_back(source_.allocate(size, stream)).data();
  }
  void deallocate(void* /*data*/, std::size_t /*size*/, stream_ref /*stream*/) noexcept override {}

  std::uint64_t total = 0;

 private:
  context source_;
  std::vector<buffer> held_;
};

class EveryCodec : public OnDevice, public testing::WithParamInterface<codec_on_device> {
 protected:
  void SetUp() override {
    set_up_on(GetParam().is_on_gpu ? device::cuda() : device::cpu());
    if (IsSkipped() || HasFatalFailure()) return;
    if (verdict([&] { std::ignore = compressed(largest_sample()); }) == errc::missing_library)
      need_nvcomp();
  }

  static codec_entry const& entry() { return *GetParam().entry; }

  static options usual_options() {
    options opts{entry().id};
    if (entry().options.takes_bound) opts.abs_error = 0x1p-7;
    if (entry().options.default_chunk_bytes != 0) opts.chunk_bytes = 4096;
    return opts;
  }

  /// Awkward arrays, of those dtypes and shapes that the codec takes. The largest comes last.
  static std::vector<field> samples(std::uint64_t seed = 1) {
    std::vector<field> taken;
    for (shape const& extents :
         {shape{}, shape{0, 5}, shape{1, 1}, shape{4097}, shape{17, 131}, shape{3, 33, 200}}) {
      for (dtype const type : {dtype::float64, dtype::float32, dtype::bfloat16}) {
        descriptor const desc{type, extents, usual_options()};
        try {
          std::ignore = max_frame_bytes(desc);
        } catch (error const& refusal) {
          EXPECT_EQ(refusal.code(), errc::invalid_argument);
          continue;
        }
        for (char const* const kind : {"noise", "smooth"})
          taken.push_back(make_field(kind, desc, seed));
      }
    }
    return taken;
  }

  static field largest_sample(std::uint64_t seed = 1) {
    return samples(seed).at(samples().size() - 1);
  }

  static testing::AssertionResult is_restored(field const& original, bytes const& restored) {
    return entry().options.takes_bound ? keeps_its_bound(original, restored)
                                       : same_bytes(restored, original.values);
  }

  [[nodiscard]] compressed_array compressed(field const& original) const {
    fenced const input = put(original.values);
    compressed_array frame = ctx().compress(original.in(input), original.desc.options, stream());
    frame.wait();
    return frame;
  }

  [[nodiscard]] bytes values_of(compressed_array const& frame) const {
    descriptor const& desc = frame.descriptor();
    fenced const out = garbage(array_bytes(desc));
    ctx().decompress(frame, {out.span().data(), desc.dtype, desc.shape}, stream());
    ctx().check(stream());
    return out.read();
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryCodec, testing::ValuesIn(every_codec_on_every_device()),
                         testing::PrintToStringParamName());

TEST_P(EveryCodec, HasAnEntryWhosePartsAgree) {
  detail::codec_driver const& driver = GetParam().is_on_gpu ? *entry().gpu : *entry().cpu;
  EXPECT_EQ(codec_named(entry().name), entry().id);
  EXPECT_EQ(&detail::entry_of(usual_options()), &entry()) << "another codec has its number";
  EXPECT_EQ(driver.load != nullptr, GetParam().is_on_gpu);
  EXPECT_EQ(detail::vec_bytes % entry().can.alignment, 0);
  EXPECT_EQ(driver.find_range != nullptr, entry().options.takes_bound);
  EXPECT_EQ(entry().join != nullptr, entry().can_join != nullptr);
  if (entry().can.takes_strides || entry().can.has_previews) {
    EXPECT_TRUE(entry().can.selects_regions);
  }
  if (entry().can.untrusted_reason != nullptr) {
    EXPECT_FALSE(entry().can.selects_regions) << "the host's copy is of a range of bytes";
  }
  for (codec_entry const* const other : detail::all_codecs()) {
    if (other->cpu != entry().cpu) continue;
    EXPECT_EQ(other->gpu, entry().gpu) << other->name;
  }
}

TEST_P(EveryCodec, RefusesTheOptionsThatItDoesNotTake) {
  auto const cause_with = [&](auto const& change) {
    descriptor desc = largest_sample().desc;
    change(desc.options);
    return verdict([&] { std::ignore = max_frame_bytes(desc); });
  };
  auto const refused_unless = [](bool takes) { return takes ? errc::ok : errc::invalid_argument; };
  detail::option_format const& format = entry().options;
  EXPECT_EQ(cause_with([](options& opts) { opts.abs_error = 1; }),
            refused_unless(detail::entry_of(entry().id).options.takes_bound));
  EXPECT_EQ(cause_with([](options& opts) { opts.fill_value = 1; }),
            refused_unless(format.takes_bound));
  EXPECT_EQ(cause_with([](options& opts) { opts.chunk_bytes = 512; }),
            refused_unless(format.default_chunk_bytes != 0));
}

TEST_P(EveryCodec, RestoresAwkwardArraysFromFramesThatTheCpuWouldWrite) {
  context const host{device::cpu(), {.threads = 1}};
  std::size_t skew = 0;
  for (field const& original : samples()) {
    SCOPED_TRACE(testing::PrintToString(original));
    descriptor const& desc = original.desc;
    std::size_t const array_skew = ++skew % 4 * size_of(desc.dtype);
    fenced const input = put(original.values, array_skew);
    fenced const frame = garbage(max_frame_bytes(desc), skew % 16);
    fenced const out = garbage(original.values.size(), array_skew);
    ctx().compress(original.in(input), desc.options, {frame.span()}, stream());
    ctx().verify({frame.span(), desc}, stream());
    ctx().decompress({frame.span(), desc, true}, original.in(out), stream());
    ctx().check(stream());
    EXPECT_TRUE(is_restored(original, out.read()));

    compressed_array const on_host = host.from_bytes(frame.read(), {});
    EXPECT_EQ(on_host.descriptor(), desc);
    EXPECT_GE(on_host.wait_for_size(), detail::sizes_of(desc).least_frame_bytes);
    EXPECT_EQ(on_host.wait_for_bound(), desc.options.abs_error.value_or(0));
    EXPECT_TRUE(same_bytes(reference_values(on_host.to_bytes(), desc), out.read()));
    if (entry().can.same_bytes_everywhere) {
      EXPECT_TRUE(same_bytes(on_host.to_bytes(), reference_frame(original)));
    }
  }
}

TEST_P(EveryCodec, GivesEachArrayOfABatchTheFrameThatItWouldGetAlone) {
  std::vector<field> const originals = samples();
  std::vector<fenced> memory;
  std::vector<array_view> inputs;
  std::vector<mutable_array_view> outs;
  for (field const& original : originals) {
    inputs.push_back(original.in(memory.emplace_back(put(original.values))));
    outs.push_back(original.in(memory.emplace_back(garbage(original.values.size()))));
  }
  auto const frames = ctx().compress_many(inputs, usual_options(), stream());
  ctx().decompress_many(frames, outs, stream());
  ctx().check(stream());
  for (std::size_t i = 0; i < originals.size(); ++i) {
    if (entry().can.same_bytes_everywhere) {
      EXPECT_TRUE(same_bytes(frames[i].to_bytes(), reference_frame(originals[i]))) << originals[i];
    }
    EXPECT_TRUE(is_restored(originals[i], memory[2 * i + 1].read()));
  }
}

TEST_P(EveryCodec, ReadsAndWritesAStridedArrayAsItWouldADenseOne) {
  field const original = largest_sample();
  descriptor const& desc = original.desc;
  std::size_t const width = size_of(desc.dtype);
  std::vector<std::int64_t> strides(desc.shape.rank(), 2);  // a gap after each value
  for (std::size_t axis = strides.size() - 1; axis-- > 0;)
    strides[axis] = strides[axis + 1] * static_cast<std::int64_t>(desc.shape[axis + 1]);
  auto const spread = [&](bytes const& dense) {
    bytes wide(2 * dense.size(), std::byte{0xCD});
    for (std::size_t at = 0; at < dense.size(); at += width)
      std::memcpy(&wide[2 * at], &dense[at], width);
    return wide;
  };

  fenced const input = put(spread(original.values));
  fenced const out = garbage(2 * original.values.size());
  auto const frame = ctx().compress({input.span().data(), desc.dtype, desc.shape, strides},
                                    desc.options, stream());
  ctx().decompress(frame, {out.span().data(), desc.dtype, desc.shape, strides}, stream());
  EXPECT_TRUE(same_bytes(out.read(), spread(values_of(compressed(original)))));
}

TEST_P(EveryCodec, DecodesARegionToThatPartOfTheWhole) {
  compressed_array const frame = compressed(largest_sample());
  descriptor const& desc = frame.descriptor();
  bytes const whole = values_of(frame);
  std::size_t const width = size_of(desc.dtype);
  std::mt19937_64 random{5};
  for (int round = 0; round < 30; ++round) {
    std::vector<slice> part;
    std::vector<std::uint64_t> indices{0};
    for (std::uint64_t const extent : desc.shape.extents()) {
      std::uint64_t const start = random() % extent;
      std::uint64_t const stop = round == 0 ? start : start + 1 + random() % (extent - start);
      slice const& along = part.emplace_back(slice{start, stop, 1 + random() % 3});
      std::vector<std::uint64_t> finer;
      for (std::uint64_t const outer : indices) {
        for (std::uint64_t i = start; i < stop; i += along.step)
          finer.push_back(outer * extent + i);
      }
      indices = finer;
    }
    bytes expected(indices.size() * width);
    for (std::size_t i = 0; i < indices.size(); ++i)
      std::memcpy(&expected[i * width], &whole[indices[i] * width], width);

    fenced const out = garbage(expected.size());
    ctx().decompress(frame, {out.span().data(), desc.dtype, shape_of(part, desc.shape)}, stream(),
                     part);
    ctx().check(stream());
    EXPECT_TRUE(same_bytes(out.read(), expected)) << "round " << round;
  }
}

TEST_P(EveryCodec, GivesAPreviewOnlyIfItSaysSo) {
  compressed_array const frame = compressed(largest_sample());
  descriptor const preview{frame.descriptor().dtype, shape_at_level(frame.descriptor().shape, 1)};
  fenced const out = garbage(array_bytes(preview));
  EXPECT_EQ(verdict([&] {
              ctx().decompress(frame, {out.span().data(), preview.dtype, preview.shape}, stream(),
                               {}, 1);
            }),
            entry().can.has_previews ? errc::ok : errc::invalid_argument);
}

TEST_P(EveryCodec, TakesNoMoreScratchThanItStatesAndSoFitsAStore) {
  if (!entry().can.states_scratch) {
    EXPECT_THAT(
        [&] {
          store(ctx().device(), {.gpu_bytes = mib, .host_bytes = mib, .codec = usual_options()});
        },
        Fails(errc::invalid_argument, "scratch"));
    return;
  }
  auto const scratch = std::make_shared<summing_allocator>(ctx());
  context const watched{ctx().device(), {scratch}};
  store kept{ctx().device(), {.gpu_bytes = mib, .host_bytes = mib}};
  for (field const& original : samples()) {
    descriptor const& desc = original.desc;
    fenced const values = put(original.values);
    fenced const frame = garbage(max_frame_bytes(desc));
    fenced const out = garbage(original.values.size());
    watched.compress(original.in(values), desc.options, {frame.span()}, stream());
    EXPECT_LE(std::exchange(scratch->total, 0), detail::sizes_of(desc).encoder_scratch_bytes)
        << original;
    watched.decompress({frame.span(), desc}, original.in(out), stream());
    EXPECT_LE(std::exchange(scratch->total, 0), detail::sizes_of(desc).decoder_scratch_bytes)
        << original;

    out.write(bytes(original.values.size()));
    kept.put(0, original.in(values), desc.options, stream());
    kept.take(0, original.in(out), stream());
    EXPECT_TRUE(is_restored(original, out.read()));
  }
}

TEST_P(EveryCodec, LoadsAFileOfSlabsAsOneFrame) {
  field const original = largest_sample();
  descriptor const& desc = original.desc;
  auto const folder = detail::make_private_folder(std::filesystem::temp_directory_path());
  detail::slab_grid const slabs = detail::contiguous_slabs(desc, original.values.size() / 3);
  file_writer writer{folder / "slabs", file_kind::array};
  auto next = original.values.begin();
  for (std::uint64_t i = 0; i < slabs.count(); ++i) {
    descriptor const slab{desc.dtype, slabs.at(i).extents, desc.options};
    auto const first = std::exchange(next, next + static_cast<std::ptrdiff_t>(array_bytes(slab)));
    writer.append(compressed({slab, {first, next}, original.kind}));
  }
  writer.commit(desc);

  compressed_array const loaded = load(ctx(), folder / "slabs", stream());
  std::filesystem::remove_all(folder);
  EXPECT_EQ(slabs.count(), 3);
  EXPECT_TRUE(is_restored(original, values_of(loaded)));
  if (entry().join != nullptr || !entry().options.takes_bound) {
    EXPECT_EQ(loaded.descriptor(), desc);
  }
}

TEST_P(EveryCodec, RefusesADamagedFrameOrStaysInItsBuffers) {
  field const original = largest_sample();
  bytes const valid = compressed(original).to_bytes();
  std::uint64_t const least = detail::sizes_of(original.desc).least_frame_bytes;
  fenced const out = garbage(original.values.size());
  std::mt19937_64 random{9};
  for (int round = 0; round < 60; ++round) {
    bytes damaged = valid;
    damaged[random() % (round % 2 == 0 ? least : valid.size())] ^=
        static_cast<std::byte>(1 + random() % 255);
    fenced const frame = put(damaged);
    frame_view const view{frame.span(), original.desc};
    EXPECT_NE(verdict([&] { ctx().verify(view, stream()); }), errc::ok);
    EXPECT_NE(verdict([&] { ctx().decompress(view, original.in(out), stream()); }), errc::cuda);
    std::ignore = out.read();  // checks the fences
  }

  descriptor other = original.desc;
  other.shape = shape{std::vector<std::uint64_t>(other.shape.rank(), 1)};
  fenced const frame = put(valid);
  EXPECT_EQ(verdict([&] {
              ctx().decompress({frame.span(), other}, {out.span().data(), other.dtype, other.shape},
                               stream());
            }),
            errc::descriptor_mismatch);
}

#if GAPLESS_WITH_CUDA
class NoStallInAnyCodec : public EveryCodec {};

TEST_P(NoStallInAnyCodec, InARoundTrip) {
  field original = largest_sample();
  fenced const input = garbage(original.values.size());
  fenced const out = garbage(original.values.size());
  auto const round_trip = [&] {
    ctx().decompress(ctx().compress(original.in(input), usual_options(), stream()),
                     original.in(out), stream());
  };
  EXPECT_THAT(
      find_stalls(
          stream(),
          {.prepare = [&](int round) { input.write((original = largest_sample(round)).values); },
           .call = round_trip,
           .is_right = [&](int) { return static_cast<bool>(is_restored(original, out.read())); }}),
      testing::IsEmpty());
}

std::vector<codec_on_device> every_codec_on_a_gpu() {
  std::vector<codec_on_device> all = every_codec_on_every_device();
  std::erase_if(all, [](codec_on_device const& pair) { return !pair.is_on_gpu; });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, NoStallInAnyCodec, testing::ValuesIn(every_codec_on_a_gpu()),
                         testing::PrintToStringParamName());
#endif

}  // namespace
}  // namespace gapless::test
