// Point 1 of the contract for every stream-ordered call, and proof that the harness can fail.

#include "support/no_stall.hpp"

#include "support/fields.hpp"

namespace gapless::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

class NoStall : public OnGpu {
 protected:
  static constexpr std::size_t size = 40 * tile + 3;

  static bytes data_for(int round) { return sample("mixture", size, round); }

  /// Runs call(input, out), which must leave the input's values in `out`.
  std::vector<std::string> stalls_of(std::function<void(fenced const&, fenced const&)> const& call,
                                     std::chrono::milliseconds patience = std::chrono::seconds{
                                         20}) {
    fenced const input = garbage(size);
    fenced const out = garbage(size);
    return find_stalls(stream(),
                       {.prepare = [&](int round) { input.write(data_for(round)); },
                        .call = [&] { call(input, out); },
                        .is_right = [&](int round) { return out.read() == data_for(round); },
                        .patience = patience});
  }

  /// A sound round trip, and then `plant`.
  std::vector<std::string> stalls_with(std::function<void(fenced const&)> const& plant) {
    return stalls_of(
        [&](fenced const& input, fenced const& out) {
          ctx().decompress(ctx().compress(input.view(), {}, stream()), out.view(), stream());
          plant(out);
        },
        std::chrono::milliseconds{300});
  }
};

TEST_F(NoStall, WithTheCallersBuffers) {
  fenced const frame = garbage(max_frame_bytes(of_bytes(size)));
  auto const round_trip = [&](fenced const& input, fenced const& out) {
    ctx().compress(input.view(), {}, {frame.span()}, stream());
    ctx().verify({frame.span(), of_bytes(size)}, stream());
    ctx().decompress({frame.span(), of_bytes(size)}, out.view(), stream());
  };
  EXPECT_THAT(stalls_of(round_trip), IsEmpty());
  EXPECT_NO_THROW(ctx().check(stream()));
}

TEST_F(NoStall, WithAFrameThatIsMadeAndDroppedInTheCall) {
  auto const round_trip = [&](fenced const& input, fenced const& out) {
    compressed_array const frame = ctx().compress(input.view(), {}, stream());
    ctx().verify(frame, stream());
    for (slice const half : {slice{0, 1000}, slice{1000, size}}) {
      mutable_array_view const part{
          &out.span()[half.start], dtype::uint8, {half.stop - half.start}};
      ctx().decompress(frame, part, stream(), {&half, 1});
    }
  };
  EXPECT_THAT(stalls_of(round_trip), IsEmpty());
}

TEST_F(NoStall, WithBatches) {
  auto const round_trip = [&](fenced const& input, fenced const& out) {
    std::vector<array_view> inputs;
    std::vector<mutable_array_view> outs;
    for (std::size_t at = 0; at < size; at += 1000) {
      shape const piece{std::min<std::size_t>(1000, size - at)};
      inputs.push_back({&input.span()[at], dtype::uint8, piece});
      outs.push_back({&out.span()[at], dtype::uint8, piece});
    }
    ctx().decompress_many(ctx().compress_many(inputs, {}, stream()), outs, stream());
  };
  EXPECT_THAT(stalls_of(round_trip), IsEmpty());
}

TEST_F(NoStall, WithARelativeBoundPitchedViewsAndAMeasurement) {
  descriptor const grid{dtype::float32, {40, 40, 40}};
  std::int64_t const strides[] = {1600, 40, 1};
  fenced const input = garbage(array_bytes(grid));
  fenced const out = garbage(array_bytes(grid));
  auto const interior = [&](fenced const& memory) -> mutable_array_view {
    return {&memory.span()[4 * 1641], grid.dtype, {38, 38, 38}, strides};
  };
  for (options const& opts : {options{},
                              {codec::lorenzo, {}, 1e-3},
                              {codec::cosine, {}, 1e-3},
                              {codec::wavelet, {}, 1e-3}}) {
    std::optional<measurement> errors;
    stream_call const work{
        .prepare = [&](int round) { input.write(make_field("smooth", grid, round).values); },
        .call =
            [&] {
              ctx().decompress(ctx().compress(interior(input), opts, stream()), interior(out),
                               stream());
              errors = ctx().measure(interior(input), interior(out), stream());
            },
        .is_right =
            [&](int) {
              error_stats const found = errors->wait();
              return found.range > 1 && found.max_error <= opts.rel_error.value_or(0) * found.range;
            }};
    EXPECT_THAT(find_stalls(stream(), work), IsEmpty()) << name_of(opts.codec);
  }
}

TEST_F(NoStall, ZstdAndLz4) {
  need_nvcomp();
  if (IsSkipped() || HasFatalFailure()) return;
  fenced const input = garbage(size);
  fenced const out = garbage(size);
  for (codec const method : {codec::zstd, codec::lz4}) {
    stream_call const work{.prepare = [&](int round) { input.write(data_for(round)); },
                           .call =
                               [&] {
                                 ctx().decompress(ctx().compress(input.view(), {method}, stream()),
                                                  out.view(), stream());
                               },
                           .is_right = [&](int round) { return out.read() == data_for(round); }};
    EXPECT_THAT(find_stalls(stream(), work), IsEmpty()) << name_of(method);
  }
}

TEST_F(NoStall, TheLengthFollowsEachReplay) {
  fenced const input = garbage(size);
  compressed_array const frame = ctx().compress(input.view(), {}, stream());
  stream_call const work{
      .prepare = [&](int round) { input.write(data_for(round)); },
      .call = [&] { ctx().compress_into(input.view(), frame, stream()); },
      .is_right = [&](int round) { return frame.to_bytes() == reference_frame(data_for(round)); }};
  EXPECT_THAT(find_stalls(stream(), work), IsEmpty());
}

TEST_F(NoStall, ABatchTakesAsManyLaunchesForThousandsAsForTwo) {
  fenced const input = put(sample("mixture", 5000 * 600));
  fenced const out = garbage(input.span().size());
  for (std::size_t const count : {2, 5000}) {
    std::vector<array_view> inputs;
    std::vector<mutable_array_view> outs;
    for (std::size_t i = 0; i < count; ++i) {
      inputs.push_back({&input.span()[600 * i], dtype::uint8, {600}});
      outs.push_back({&out.span()[600 * i], dtype::uint8, {600}});
    }
    call_record const seen = watch(stream(), [&] {
      ctx().decompress_many(ctx().compress_many(inputs, {}, stream()), outs, stream());
    });
    EXPECT_EQ(seen.kernels, 2 + 1);
    EXPECT_EQ(seen.other_operations, 2 + 1);
  }
  EXPECT_TRUE(same_bytes(out.read(), input.read()));
}

TEST_F(NoStall, ABoundedBatchTakesAsManyLaunchesForThousandsAsForTwo) {
  field const original =
      make_field("smooth", {dtype::float32, {5000 * 150}, {codec::cosine, 1e-3}});
  fenced const input = put(original.values);
  fenced const out = garbage(original.values.size());
  for (std::size_t const count : {2, 5000}) {
    std::vector<array_view> inputs;
    std::vector<mutable_array_view> outs;
    for (std::size_t i = 0; i < count; ++i) {
      inputs.push_back({&input.span()[600 * i], dtype::float32, {150}});
      outs.push_back({&out.span()[600 * i], dtype::float32, {150}});
    }
    call_record const seen = watch(stream(), [&] {
      ctx().decompress_many(ctx().compress_many(inputs, original.desc.options, stream()), outs,
                            stream());
    });
    EXPECT_EQ(seen.kernels, 4 + 1);
  }
  EXPECT_TRUE(keeps_its_bound(original, out.read()));
}

TEST_F(NoStall, TheHarnessCatchesAPlantedWait) {
  auto const findings = stalls_with([&](fenced const&) { cudaStreamSynchronize(stream().get()); });
  EXPECT_THAT(findings, Contains("waited for its stream"));
  EXPECT_THAT(findings, Contains(HasSubstr("called cuStreamSynchronize")));
  EXPECT_THAT(findings, Contains(HasSubstr("cannot be captured")));
}

TEST_F(NoStall, TheHarnessCatchesAPlantedCopyToTheHost) {
  void* pinned = nullptr;
  ASSERT_EQ(cudaMallocHost(&pinned, 16), cudaSuccess);
  auto const findings = stalls_with([&](fenced const& out) {
    cudaMemcpyAsync(pinned, out.span().data(), 16, cudaMemcpyDefault, stream().get());
  });
  EXPECT_THAT(findings, testing::ElementsAre("copied to the host"));
  cudaFreeHost(pinned);
}

TEST_F(NoStall, TheHarnessCatchesAPlantedAllocation) {
  auto const findings = stalls_with([](fenced const&) {
    void* memory = nullptr;
    if (cudaMalloc(&memory, 16) == cudaSuccess) cudaFree(memory);
  });
  EXPECT_THAT(findings, Contains(HasSubstr("called cuMemAlloc")));
}

TEST_F(NoStall, TheHarnessCatchesWorkThatAGraphDoesNotRepeat) {
  auto const findings = stalls_of([&](fenced const& input, fenced const& out) {
    if (detail::is_capturing(stream())) return;
    ctx().decompress(ctx().compress(input.view(), {}, stream()), out.view(), stream());
  });
  EXPECT_THAT(findings, Contains("gave a wrong result in a graph"));
}

}  // namespace
}  // namespace gapless::test
