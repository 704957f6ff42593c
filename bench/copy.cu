// Measures copies, the pinned pool, the mailbox and the trace, each beside its baseline. With
// --sweep it times every route around each of the thresholds that choose among them.
//
// Times are by the wall clock, from the call until the stream has passed it: warm, the median.

#include <cub/device/device_memcpy.cuh>
#include <cuda/atomic>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>

#include "core/cuda.hpp"
#include "core/tracing.hpp"
#include "gapless/gapless.hpp"
#include "gapless/memcpy_async.hpp"

namespace {

using namespace gapless;
using steady = std::chrono::steady_clock;

constexpr std::size_t mib = 1 << 20;
constexpr std::size_t large = 256 * mib;

void check(cudaError_t status) { detail::check_cuda(status, "measuring"); }

template <class Call>
double microseconds(Call const& call) {
  auto const start = steady::now();
  call();
  return std::chrono::duration<double, std::micro>{steady::now() - start}.count();
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

template <class Call>
double timed(cudaStream_t stream, int repeats, Call const& call) {
  std::vector<double> times(repeats + 2);
  for (double& time : times) {
    time = microseconds([&] {
      call();
      check(cudaStreamSynchronize(stream));
    });
  }
  std::sort(times.begin() + 2, times.end());
  return times[2 + repeats / 2];
}

memory_span memory_of(memory_kind kind) {
  void* data = nullptr;
  if (kind == memory_kind::pageable) data = std::memset(new char[large], 1, large);
  if (kind == memory_kind::pinned) check(cudaMallocHost(&data, large));
  if (kind == memory_kind::device) check(cudaMalloc(&data, large));
  return {data, large, kind};
}

struct direction {
  char const* name;
  memory_span to;
  memory_span from;
};

/// Copies of one size, each in a random slot on either side.
struct scattered {
  scattered(direction const& way, std::size_t count, std::size_t bytes, unsigned seed = 1)
      : sizes(count, bytes) {
    std::mt19937 random{seed};
    std::size_t const pitch = std::max<std::size_t>(bytes, 8192);
    std::vector<std::size_t> slots(large / pitch);
    std::iota(slots.begin(), slots.end(), 0);
    std::shuffle(slots.begin(), slots.end(), random);
    for (std::size_t i = 0; i < count; ++i) {
      targets.push_back(static_cast<char*>(way.to.data) + slots[i] * pitch);
      sources.push_back(static_cast<char*>(way.from.data) + slots[slots.size() - 1 - i] * pitch);
      to.emplace_back(targets.back(), bytes, way.to.kind);
      from.emplace_back(sources.back(), bytes, way.from.kind);
    }
  }

  std::vector<void*> targets;
  std::vector<void const*> sources;
  std::vector<std::size_t> sizes;
  std::vector<memory_span> to;
  std::vector<const_memory_span> from;
};

template <class T>
T* uploaded(std::vector<T> const& items) {
  T* copy = nullptr;
  check(cudaMalloc(&copy, items.size() * sizeof(T)));
  check(cudaMemcpy(static_cast<void*>(copy), std::as_bytes(std::span{items}).data(),
                   items.size() * sizeof(T), cudaMemcpyDefault));
  return copy;
}

/// With its lists already on the device.
double time_cub(scattered const& batch, cudaStream_t stream) {
  auto* const sources = uploaded(batch.sources);
  auto* const targets = uploaded(batch.targets);
  auto* const sizes = uploaded(batch.sizes);
  auto const count = static_cast<unsigned>(batch.sizes.size());
  void* scratch = nullptr;
  std::size_t bytes = 0;
  auto const call = [&] {
    check(cub::DeviceMemcpy::Batched(scratch, bytes, sources, targets, sizes, count, stream));
  };
  call();
  check(cudaMalloc(&scratch, bytes));
  return timed(stream, 21, call);
}

void bulk(std::span<direction const> ways, cudaStream_t stream) {
  std::puts("\n256 MiB, GB/s: cudaMemcpyAsync, gapless");
  for (auto const& [name, to, from] : ways) {
    double const driver = timed(stream, 5, [&] {
      check(cudaMemcpyAsync(to.data, from.data, large, cudaMemcpyDefault, stream));
    });
    double const ours = timed(stream, 11, [&] { copy(to, from, stream); });
    std::printf("%-18s %7.1f %7.1f\n", name, large / driver / 1e3, large / ours / 1e3);
  }
}

void single(std::span<direction const> ways, cudaStream_t stream) {
  std::puts(
      "\nOne copy, us: cudaMemcpyAsync, batch call, kernel or staging; gapless, without a ticket");
  for (direction const& way : ways) {
    for (std::size_t const bytes : {8, 512, 4096, 16384, 65536}) {
      memory_span const to{way.to.data, bytes};
      memory_span const from{way.from.data, bytes};
      bool const is_staged =
          way.to.kind == memory_kind::pageable || way.from.kind == memory_kind::pageable;
      auto const raw = [&](batch_call use) {
        return timed(stream, 301,
                     [&] { check(memcpy_async(to.data, from.data, bytes, stream, use)); });
      };
      auto const ours = [&](copy_options const& how) {
        return timed(stream, 301, [&] { copy(to, from, stream, how); });
      };
      std::printf("%-18s %6zu %6.1f %6.1f %6.1f  %6.1f %6.1f\n", way.name, bytes,
                  raw(batch_call::never), raw(batch_call::where_allowed),
                  ours({is_staged ? route::staging : route::gather, false, false}), ours({}),
                  ours({.ticket = false}));
    }
  }
}

void batches(direction const& way, std::size_t bytes, cudaStream_t stream) {
  scattered const batch{way, 10'000, bytes};
  double const driver = timed(stream, 5, [&] {
    check(memcpy_batch_async(batch.targets.data(), batch.sources.data(), batch.sizes.data(),
                             batch.sizes.size(), stream));
  });
  std::printf("%-18s %6zu %8.0f %7.0f %7.0f\n", way.name, bytes, driver, time_cub(batch, stream),
              timed(stream, 21, [&] { copy_many(batch.to, batch.from, stream); }));
}

void many_threads(direction const& way) {
  constexpr unsigned threads = 16;
  constexpr int calls = 2000;
  std::barrier ready{threads + 1};
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (unsigned t = 0; t < threads; ++t) {
    workers.emplace_back([&, t] {
      scattered const batch{way, 64, 256, t};
      cudaStream_t stream = new_stream();
      ready.arrive_and_wait();
      for (int i = 0; i < calls; ++i) copy_many(batch.to, batch.from, stream);
      check(cudaStreamSynchronize(stream));
    });
  }
  ready.arrive_and_wait();
  double const time = microseconds([&] { workers.clear(); });
  std::printf("\n16 threads, batches of 64 x 256 B, %s: %.1f million copies a second\n", way.name,
              threads * calls * 64 / time);
}

/// With `Fenced` the flags could publish a message, as a mailbox's memory order describes.
template <bool Fenced = false>
__global__ void echo(unsigned* words, unsigned rounds) {
  using flag = cuda::atomic_ref<unsigned, cuda::thread_scope_system>;
  for (unsigned round = 1; round <= rounds; ++round) {
    while (flag{words[0]}.load(Fenced ? cuda::memory_order_acquire : cuda::memory_order_relaxed) !=
           round)
      continue;
    flag{words[32]}.store(round, Fenced ? cuda::memory_order_release : cuda::memory_order_relaxed);
  }
}

template <bool Fenced>
void round_trips(cudaStream_t stream) {
  constexpr unsigned rounds = 20'000;
  mailbox const box{256};
  echo<Fenced><<<1, 1, 0, stream>>>(static_cast<unsigned*>(box.data()), rounds + 1);
  check(cudaGetLastError());
  auto const trip = [&](unsigned round) {
    box.store(0, round);
    while (box.load<unsigned>(128) != round) continue;
  };
  trip(1);
  double const time = microseconds([&] {
    for (unsigned round = 2; round <= rounds + 1; ++round) trip(round);
  });
  check(cudaStreamSynchronize(stream));
  std::printf("Mailbox round trip (%s, %s): %.2f us\n", std::string{box.route()}.c_str(),
              Fenced ? "acquire and release" : "one word", time / rounds);
}

void pool_calls(cudaStream_t stream) {
  std::puts(
      "\nPinned pool, ns: live blocks; allocate, free, free on a stream, the same 100 at a time");
  for (std::size_t const live : {1000, 100'000}) {
    pinned_pool pool{4096 * mib};
    std::mt19937 random{1};
    std::vector<std::span<std::byte>> blocks(live);
    for (auto& block : blocks) block = {static_cast<std::byte*>(nullptr), 64 + random() % 16384};
    auto const each = [&](auto const& call) {
      return 1e3 * microseconds([&] { std::ranges::for_each(blocks, call); }) /
             static_cast<double>(live);
    };
    auto const refill = [&] {
      check(cudaStreamSynchronize(stream));
      std::ignore = pool.usage();
      std::shuffle(blocks.begin(), blocks.end(), random);
      double const time = each([&](auto& block) {
        block = {static_cast<std::byte*>(pool.allocate(block.size())), block.size()};
      });
      std::shuffle(blocks.begin(), blocks.end(), random);
      return time;
    };
    double times[4];
    refill();
    for (int round = 0; round < 2; ++round) {
      times[1] = each([&](auto& block) { pool.deallocate(block.data(), block.size()); });
      times[0] = refill();
      times[2] = each([&](auto& block) { pool.deallocate(block.data(), block.size(), stream); });
      refill();
      times[3] = each([&](auto& block) {
        if ((&block - blocks.data()) % 100 == 0) pool.deallocate_many({&block, 100}, stream);
      });
      refill();
    }
    std::printf("%7zu %7.0f %7.0f %7.0f %7.0f\n", live, times[0], times[1], times[2], times[3]);
  }
}

/// The longest that another thread's launch takes while `grow` runs, in ms.
template <class Grow>
double worst_launch(Grow const& grow) {
  double worst = 0;
  std::barrier ready{2};
  {
    std::jthread const launcher{[&](std::stop_token const& stop) {
      cudaStream_t stream = new_stream();
      ready.arrive_and_wait();
      while (!stop.stop_requested()) {
        worst = std::max(worst, microseconds([&] { echo<<<1, 1, 0, stream>>>(nullptr, 0); }));
        check(cudaStreamSynchronize(stream));
      }
    }};
    ready.arrive_and_wait();
    grow();
  }
  return worst / 1e3;
}

void growth() {
  pinned_pool pool{2 * large};
  std::printf("\nAnother thread's worst launch while 256 MiB are pinned, ms: cudaMallocHost %.2f",
              worst_launch([] { memory_of(memory_kind::pinned); }));
  std::printf(", the pool %.2f", worst_launch([&] { pool.reserve(large); }));
  std::printf(", as one block %.2f\n", worst_launch([&] { std::ignore = pool.allocate(large); }));
}

void trace_off() {
  constexpr int calls = 100'000'000;
  double const time = microseconds([] {
    for (int i = 0; i < calls; ++i) detail::traced const event{"copy", "engine", 8};
  });
  std::printf("The trace, off: %.2f ns a call\n", 1e3 * time / calls);
}

void sweep(std::span<direction const> direct, std::span<direction const> staged,
           cudaStream_t stream) {
  std::puts("Count x bytes, us: engine, batch, gather");
  for (direction const& way : direct) {
    for (std::size_t const count : {2, 3, 8, 32}) {
      for (std::size_t const bytes : {std::size_t{256}, mib / 16, mib / 4, mib, 4 * mib}) {
        scattered const batch{way, count, bytes};
        std::printf("%-18s %2zu x %7zu", way.name, count, bytes);
        for (route const forced : {route::engine, route::batch, route::gather}) {
          std::printf(" %7.1f", timed(stream, 31,
                                      [&] { copy_many(batch.to, batch.from, stream, {forced}); }));
        }
        std::puts("");
      }
    }
  }
  std::puts("\nBytes, us: engine; staging on 4, 8, 12 and 16 threads");
  for (direction const& way : staged) {
    for (std::size_t const bytes : {mib / 4, mib, 4 * mib, 32 * mib, large}) {
      auto const time = [&](route forced) {
        return timed(stream, 5,
                     [&] { copy({way.to.data, bytes}, {way.from.data, bytes}, stream, {forced}); });
      };
      std::printf("%-18s %9zu %7.0f", way.name, bytes, time(route::engine));
      for (std::size_t const threads : {4, 8, 12, 16}) {
        set_copy_thresholds({.staging_threads = threads});
        std::printf(" %7.0f", time(route::staging));
      }
      std::puts("");
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0));
  std::puts(gpu.name);
  cudaStream_t stream = new_stream();
  memory_span const on_gpu = memory_of(memory_kind::device);
  memory_span const pinned = memory_of(memory_kind::pinned);
  memory_span const pageable = memory_of(memory_kind::pageable);
  std::vector<direction> const ways{{"pinned to GPU", on_gpu, pinned},
                                    {"GPU to pinned", pinned, on_gpu},
                                    {"GPU to GPU", memory_of(memory_kind::device), on_gpu},
                                    {"pageable to GPU", on_gpu, pageable},
                                    {"GPU to pageable", pageable, on_gpu}};
  if (count > 1 && std::string_view{arguments[1]} == "--sweep") {
    sweep(std::span{ways}.first(3), std::span{ways}.subspan(3), stream);
    return 0;
  }
  bulk(ways, stream);
  single(ways, stream);
  std::puts("\n10,000 scattered copies, us: batch call, CUB, gapless");
  batches(ways[0], 256, stream);
  for (direction const& way : std::span{ways}.first(3)) batches(way, 4096, stream);
  many_threads(ways[0]);
  round_trips<false>(stream);
  round_trips<true>(stream);
  trace_off();
  pool_calls(stream);
  growth();
} catch (error const& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
