// Mixed work from many threads, for as long as GAPLESS_SOAK_SECONDS says. It watches the GPU's free
// memory, so it needs the card to itself.

#include <unistd.h>

#include <atomic>
#include <deque>
#include <fstream>
#include <thread>

#include "support/weights.hpp"
#if GAPLESS_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace gapless::test {
namespace {

using steady = std::chrono::steady_clock;

struct memory_use {
  std::int64_t host = 0;  ///< Resident, pinned memory included.
  std::int64_t gpu = 0;
};

memory_use memory_in_use([[maybe_unused]] device where) {
  memory_use now;
  std::ifstream{"/proc/self/statm"} >> now.host >> now.host;
  now.host *= sysconf(_SC_PAGESIZE);
#if GAPLESS_WITH_CUDA
  std::size_t free = 0;
  std::size_t total = 0;
  if (where.is_cuda() && cudaDeviceSynchronize() == cudaSuccess) cudaMemGetInfo(&free, &total);
  now.gpu = static_cast<std::int64_t>(total - free);
#endif
  return now;
}

/// One thread's compressed weights: two experts that are each a matrix of `rows` by `columns`.
class weights_user {
 public:
  weights_user(context const& where, stream_ref stream, int number)
      : where_{where},
        stream_{stream},
        weights_{make_weights("trained", {2, rows, columns}, matrix_codecs[number % 2], number)},
        values_{where, stream, weights_.values, 0},
        index_{where, stream, bytes{std::byte{1}, {}, {}, {}}, 0} {}

  /// The second expert is gathered and compressed again, and must give the same product each time.
  void step() {
    options const& opts = weights_.desc.options;
    bytes const second{weights_.values.begin() + 2 * rows * columns, weights_.values.end()};
    fenced const gathered{where_, stream_, bytes(second.size()), 0};
    fenced const y{where_, stream_, bytes(4 * rows), 0};
    array_view const index{index_.span().data(), dtype::int32, {}};
    array_view const x{values_.span().data(), dtype::bfloat16, {columns}};
    mutable_array_view const matrix{gathered.span().data(), dtype::bfloat16, {rows, columns}};

    compressed_array const stack = where_.compress(weights_.in(values_), opts, stream_);
    where_.gather(stack, index, matrix, stream_);
    where_.linear_experts(x, stack, index, {y.span().data(), dtype::bfloat16, {rows}}, stream_);
    where_.linear(x, where_.compress(matrix, opts, stream_), {},
                  {y.span().data() + 2 * rows, dtype::bfloat16, {rows}}, stream_);
    if (first_products_.empty()) first_products_ = y.read();
    ASSERT_TRUE(same_bytes(gathered.read(), second));
    ASSERT_TRUE(same_bytes(y.read(), first_products_));
  }

 private:
  static constexpr std::uint64_t rows = 100;
  static constexpr std::uint64_t columns = 330;

  context const& where_;
  stream_ref stream_;
  field weights_;
  fenced values_;
  fenced index_;
  bytes first_products_;
};

/// One thread's stream and arrays. Each step takes its array by another way to `out_`.
class worker {
 public:
  worker(context const& where, store& parked, int number)
      : where_{where},
        parked_{parked},
        random_(number),
        first_key_{100 * number},
        original_{make_field(
            "smooth", {dtype::float32, {20 + 9U * number, 50, 60}, options_for(number)}, number)},
        expected_{reference_values(reference_frame(original_), original_.desc)},
        stream_{where.device()},
        input_{where, stream_.get(), original_.values, 0},
        out_{where, stream_.get(), original_.values, 0},
        weights_{where, stream_.get(), number} {}

  void step() {
    out_.write(bytes(expected_.size()));
    bytes const* wanted = &expected_;
    switch (random_() % 4) {
      case 0: through_a_frame(); break;
      case 1:
        through_the_store();
        wanted = nullptr;  // It goes in slabs, which round otherwise.
        break;
      case 2:
        through_a_difference();
        wanted = &original_.values;
        break;
      default: through_the_host(); wanted = &original_.values;
    }
    if (random_() % 4 == 0) weights_.step();
    where_.check(stream_.get());
    ASSERT_TRUE(wanted != nullptr ? same_bytes(out_.read(), *wanted)
                                  : keeps_its_bound(original_, out_.read()));
  }

 private:
  static options options_for(int number) {
    if (number % 4 == 0) return {number == 0 ? codec::lossless : codec::lorenzo};
    codec const method = bounded_codecs[number % 4 - 1];
    return number < 4 ? options{method, 1e-4} : options{.codec = method, .pointwise_error = 1e-2};
  }

  void through_a_frame() {
    compressed_array frame =
        where_.compress(original_.in(input_), original_.desc.options, stream_.get());
    if (random_() % 2 == 0) frame = where_.compact(frame, stream_.get());
    where_.decompress(frame, original_.in(out_), stream_.get());
  }

  /// The reference is the array within its bound, and is updated in place.
  void through_a_difference() {
    through_a_frame();
    mutable_array_view const out = original_.in(out_);
    compressed_array const changes =
        where_.compress(original_.in(input_), {codec::difference}, stream_.get(), out);
    where_.decompress(changes, out, stream_.get(), {}, 0, out);
  }

  void through_the_store() {
    auto const any_key = [&] { return first_key_ + static_cast<std::int64_t>(random_() % 16); };
    std::int64_t const key = any_key();
    parked_.put(key, original_.in(input_), original_.desc.options, stream_.get());
    std::int64_t const older = any_key();
    parked_.read(parked_.contains(older) ? older : key, original_.in(out_), stream_.get());
  }

  void through_the_host() {
    bytes pageable(expected_.size());
    copy(pageable, input_.span(), stream_.get()).wait();
    std::size_t const piece = 1000 + random_() % 50'000;
    std::vector<memory_span> to;
    std::vector<const_memory_span> from;
    for (std::size_t at = 0; at < pageable.size(); at += piece) {
      std::size_t const size = std::min(piece, pageable.size() - at);
      to.emplace_back(out_.span().data() + at, size);
      from.emplace_back(pageable.data() + at, size);
    }
    copy_many(to, from, stream_.get());
  }

  context const& where_;
  store& parked_;
  std::mt19937_64 random_;
  std::int64_t first_key_;
  field original_;
  bytes expected_;
  owned_stream stream_;
  fenced input_;
  fenced out_;
  weights_user weights_;
};

class Soak : public OnEveryDevice {};
GAPLESS_ON_EVERY_DEVICE(Soak);

TEST_P(Soak, EightThreadsOfMixedWorkGetTheirDataBackInFlatMemory) {
  store parked{ctx().device(),
               {.gpu_bytes = 8 << 20, .host_bytes = 12 << 20, .disk_folder = testing::TempDir()}};
  std::deque<worker> workers;
  for (int number = 0; number < 8; ++number) workers.emplace_back(ctx(), parked, number);

  std::atomic<std::uint64_t> steps{0};
  auto const work_for = [&](std::chrono::milliseconds time) {
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (worker& own : workers) {
      threads.emplace_back([&steps, &own, end = steady::now() + time] {
        for (int i = 0; (i < 10 || steady::now() < end) && !HasFailure(); ++i, ++steps) own.step();
      });
    }
    threads.clear();
    parked.flush();
    return memory_in_use(ctx().device());
  };
  std::chrono::milliseconds const quarter{250 * effort("GAPLESS_SOAK_SECONDS", 2)};
  memory_use const warm = work_for(quarter);
  memory_use const last = work_for(3 * quarter);

  std::cout << steps << " steps; the host grew by " << (last.host - warm.host) / 1024
            << " KiB and the GPU by " << (last.gpu - warm.gpu) / 1024 << '\n';
  constexpr std::int64_t slack = 64 << 20;  // the pools keep this much
  EXPECT_LE(last.host - warm.host, slack);
  EXPECT_LE(last.gpu - warm.gpu, slack);
}

}  // namespace
}  // namespace gapless::test
