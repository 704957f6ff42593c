// Frames across streams, graphs and threads: who waits for whom, and how long memory lasts.

#include <thread>

#include "support/rig.hpp"
#include "support/stream_gate.hpp"

namespace gapless::test {
namespace {

class Lifetime : public OnGpu {
 protected:
  /// A frame in memory of the test's own; `alive` tells whether gapless still holds it.
  compressed_array watched_frame(std::weak_ptr<void>& alive) {
    auto const memory =
        std::make_shared<buffer>(ctx().allocate(max_frame_bytes(of_bytes(data.size())), stream()));
    alive = memory;
    compressed_array frame{of_bytes(data.size()),
                           {memory->bytes(), ctx().device(), stream(), memory}};
    ctx().compress_into(put(data).view(), frame, stream());
    return frame;
  }

  compressed_array damaged_frame() {
    compressed_array frame = ctx().compress(put(data).view(), {}, stream());
    cudaMemsetAsync(const_cast<std::byte*>(frame.frame().data()) + 200, 0xFF, 8, stream().get());
    return frame;
  }

  bytes const data = sample("mixture", 30 * tile);
};

TEST_F(Lifetime, ASideStreamCompletesWhileTheDefaultStreamIsBlocked) {
  fenced const input = put(data);
  stream_gate const gate{stream_ref{}};
  compressed_array const frame =
      ctx().compact(ctx().compress(input.view(), {}, stream()), stream());
  EXPECT_TRUE(same_bytes(decoded(frame), data));
  EXPECT_TRUE(same_bytes(frame.to_bytes(), reference_frame(data)));
  EXPECT_TRUE(gate.is_shut());
}

TEST_F(Lifetime, WaitingForAFrameDoesNotWaitForLaterWork) {
  compressed_array const frame = ctx().compress(put(data).view(), {}, stream());
  stream_gate const gate{stream()};
  EXPECT_TRUE(same_bytes(frame.to_bytes(), reference_frame(data)));
  frame.wait();
  EXPECT_TRUE(gate.is_shut());
}

TEST_F(Lifetime, ADecodeOnAnotherStreamFollowsTheWriteAndTheNextWriteFollowsIt) {
  owned_stream const other{ctx().device()};
  fenced const input = put(data);
  fenced const next = put(sample("noise", data.size()));
  fenced const out{ctx(), other.get(), bytes(data.size()), 0};

  stream_gate before_write{stream()};
  compressed_array const frame = ctx().compress(input.view(), {}, stream());
  stream_gate before_read{other.get()};
  ctx().decompress(frame, out.view(), other.get());
  ctx().compress_into(next.view(), frame, stream());
  before_write.open();
  std::this_thread::sleep_for(std::chrono::milliseconds{20});
  EXPECT_FALSE(frame.ready());
  before_read.open();
  EXPECT_TRUE(same_bytes(out.read(), data));
  EXPECT_TRUE(same_bytes(decoded(frame), next.read()));
}

TEST_F(Lifetime, AReadFollowsAWriteWhoseStreamWasDestroyed) {
  fenced const input = put(data);
  compressed_array const frame = ctx().compress(put(bytes(data.size())).view(), {}, stream());
  fenced const out = garbage(data.size());
  store parked{ctx().device(), {.gpu_bytes = 16 * mib}};
  for (bool const through_store : {false, true}) {
    out.write(bytes(data.size()));
    std::optional<owned_stream> side{ctx().device()};
    stream_gate const gate{side->get(), std::chrono::milliseconds{200}};
    through_store ? parked.put(0, input.view(), side->get())
                  : ctx().compress_into(input.view(), frame, side->get());
    side.emplace(ctx().device());  // as a rule it gets the same handle
    through_store ? parked.read(0, out.view(), side->get())
                  : ctx().decompress(frame, out.view(), side->get());
    ctx().check(side->get());
    EXPECT_TRUE(same_bytes(out.read(), data));
  }
}

TEST_F(Lifetime, ADroppedFrameIsHeldWhileAnotherStreamReadsIt) {
  owned_stream const other{ctx().device()};
  fenced const out{ctx(), other.get(), bytes(data.size()), 0};
  std::weak_ptr<void> alive;
  stream_gate gate{other.get()};
  ctx().decompress(watched_frame(alive), out.view(), other.get());
  ctx().check(stream());
  EXPECT_FALSE(alive.expired());

  gate.open();
  ctx().check(other.get());
  EXPECT_TRUE(alive.expired());
  EXPECT_TRUE(same_bytes(out.read(), data));
}

TEST_F(Lifetime, ADroppedFrameGoesBackAtOnceIfOnlyItsOwnStreamUsesIt) {
  std::weak_ptr<void> alive;
  fenced const out = garbage(data.size());
  {
    compressed_array const frame = watched_frame(alive);
    stream_gate const gate{stream()};
    ctx().decompress(frame, out.view(), stream());
  }
  EXPECT_TRUE(alive.expired());
  EXPECT_TRUE(same_bytes(out.read(), data));
}

TEST_F(Lifetime, AGraphKeepsItsFrameAndThenLetsItGo) {
  std::weak_ptr<void> alive;
  fenced const out = garbage(data.size());
  {
    auto frame = std::make_unique<compressed_array>(watched_frame(alive));
    captured_graph const graph{stream(), [&] { ctx().decompress(*frame, out.view(), stream()); }};
    frame.reset();
    ctx().check(stream());
    EXPECT_FALSE(alive.expired());
    graph.launch(stream());
    EXPECT_TRUE(same_bytes(out.read(), data));
  }
  for (int tries = 0; tries < 2000 && !alive.expired(); ++tries) {  // CUDA tells us when it likes
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
    ctx().check(stream());
  }
  EXPECT_TRUE(alive.expired());
}

TEST_F(Lifetime, ACaptureSurvivesOtherThreadsWorkAndAFrameDroppedInIt) {
  fenced const input = put(data);
  fenced const out = garbage(data.size());
  auto dropped = std::make_unique<compressed_array>(ctx().compress(input.view(), {}, stream()));
  owned_stream const other{ctx().device()};
  bytes made_meanwhile;
  captured_graph const graph{stream(), [&] {
                               ctx().decompress(*dropped, out.view(), stream());
                               dropped.reset();
                               std::jthread{[&] {
                                 compressed_array const frame =
                                     ctx().compress(input.view(), {}, other.get());
                                 made_meanwhile = ctx().compact(frame, other.get()).to_bytes();
                               }}.join();
                             }};
  graph.launch(stream());
  EXPECT_TRUE(same_bytes(out.read(), data));
  EXPECT_TRUE(same_bytes(made_meanwhile, reference_frame(data)));
}

TEST_F(Lifetime, TheLengthIsThatOfTheLastWriteWhetherByGraphOrByCopy) {
  fenced const input = put(data);
  compressed_array const zeros = ctx().compress(put(bytes(data.size())).view(), {}, stream());
  compressed_array const frame = ctx().compress(input.view(), {}, stream());
  ctx().assign(frame, zeros, stream());
  captured_graph const graph{stream(), [&] { ctx().compress_into(input.view(), frame, stream()); }};
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(same_bytes(frame.to_bytes(), zeros.to_bytes()));
    graph.launch(stream());
    EXPECT_TRUE(same_bytes(frame.to_bytes(), reference_frame(data)));
    ctx().assign(frame, zeros, stream());
  }
}

TEST_F(Lifetime, AFaultBelongsToItsFrameAndIsRaisedOnce) {
  compressed_array const frames[] = {ctx().compress(put(data).view(), {}, stream()),
                                     damaged_frame()};
  fenced const out[] = {garbage(data.size()), garbage(data.size())};
  mutable_array_view const outs[] = {out[0].view(), out[1].view()};
  ctx().decompress_many(frames, outs, stream());

  EXPECT_NO_THROW(frames[0].wait());
  EXPECT_THAT([&] { frames[1].wait(); }, Fails(errc::corrupt));
  EXPECT_NO_THROW(frames[1].wait());
  EXPECT_NO_THROW(ctx().check(stream()));
  EXPECT_TRUE(same_bytes(out[0].read(), data));
}

TEST_F(Lifetime, AFaultIsRaisedOnItsOwnStreamOrWhereverItsGraphRuns) {
  owned_stream const other{ctx().device()};
  compressed_array const frame = damaged_frame();
  ctx().verify(frame, stream());
  cudaStreamSynchronize(stream().get());
  EXPECT_NO_THROW(ctx().check(other.get()));
  EXPECT_THAT([&] { ctx().check(stream()); }, Fails(errc::checksum_mismatch));
  EXPECT_NO_THROW(frame.wait());

  captured_graph const graph{stream(), [&] { ctx().verify(frame, stream()); }};
  graph.launch(other.get());
  EXPECT_THAT([&] { ctx().check(other.get()); }, Fails(errc::checksum_mismatch));
}

TEST_F(Lifetime, TenThousandRoundTripsOnTwoStreamsTakeNoMoreGpuMemory) {
  owned_stream const other{ctx().device()};
  fenced const input = put(data);
  fenced const out{ctx(), other.get(), bytes(data.size()), 0};
  auto const free_after = [&](int trips) {
    for (int i = 1; i <= trips; ++i) {
      ctx().decompress(ctx().compress(input.view(), {}, stream()), out.view(), other.get());
      if (i % 20 == 0) ctx().check(other.get());
    }
    cudaDeviceSynchronize();
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return free;
  };
  std::size_t const warm = free_after(200);
  EXPECT_GE(free_after(10'000), warm);
  EXPECT_TRUE(same_bytes(out.read(), data));
}

TEST_F(Lifetime, MemoryOrACallInTheWrongPlaceIsNamed) {
  fenced const input = put(data);
  compressed_array const frame = ctx().compress(input.view(), {}, stream());
  context const host{device::cpu()};
  EXPECT_THAT([&] { return host.compress(input.view(), {}, {}); },
              Fails(errc::invalid_argument, "is in GPU memory"));
  EXPECT_THAT([&] { host.verify(frame, {}); }, Fails(errc::invalid_argument, "frame is on cuda:0"));
  EXPECT_THAT([&] { return ctx().allocate(std::size_t{1} << 42, stream()); },
              Fails(errc::out_of_memory, "no room"));
  auto const capture_a_wait = [&] {
    captured_graph const graph{stream(), [&] { std::ignore = ctx().compact(frame, stream()); }};
  };
  EXPECT_THAT(capture_a_wait, Fails(errc::invalid_argument, "a graph cannot capture it"));
}

}  // namespace
}  // namespace gapless::test
