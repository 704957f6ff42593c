// The kernels on a GPU.
//
// One thread steps one quad down a run of planes, so a warp reads 512 contiguous bytes at a time.
// Neighbours along z stay in registers, and those along x and y come from the caches.
//
// Memory traffic sets the speed: 16 bytes a cell, and 12 more on a step that images.
#include <algorithm>

#include "backend.hpp"
#include "cuda_handles.hpp"

namespace fwi {
namespace {

constexpr int block_threads = 256;
constexpr int warp_threads = 32;

unsigned blocks_for(int count, unsigned per_block) { return (count + per_block - 1) / per_block; }

template <int Rank, bool Images>
__global__ void __launch_bounds__(block_threads, 2) step_kernel(step_args args, int depth) {
  auto const x = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * lanes;
  auto const y = static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y);
  step_column<Rank, Images>(args, radius + static_cast<int>(blockIdx.z) * depth, depth, y, x);
}

__global__ void inject_kernel(inject_args args) {
  auto const point = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (point < args.count) inject_point(args, point);
}

__global__ void record_kernel(record_args args) {
  auto const point = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (point < args.count) record_point(args, point);
}

template <int Rank>
void launch_step(step_args const& args, cudaStream_t stream) {
  // A long run spreads the cost of filling the queue; a short one gives a small grid enough blocks.
  int const depth = Rank == 3 ? std::clamp(args.size.nz / 16, 4, 32) : 1;
  dim3 const block = Rank == 3 ? dim3(warp_threads, block_threads / warp_threads) : block_threads;
  dim3 const blocks(blocks_for(args.size.nx / lanes, block.x), blocks_for(args.size.ny, block.y),
                    blocks_for(args.size.nz - 2 * radius, depth));
  bool const images = args.image.snapshot != nullptr;
  auto* const kernel = images ? step_kernel<Rank, true> : step_kernel<Rank, false>;
  kernel<<<blocks, block, 0, stream>>>(args, depth);
  cuda_check(cudaGetLastError());
}

class cuda_backend final : public backend {
 public:
  gapless::device device() const override { return gapless::device::cuda(); }
  gapless::stream_ref stream() const override { return stream_.get(); }

  void step(step_args const& args) override {
    args.size.is_3d() ? launch_step<3>(args, stream_.get()) : launch_step<2>(args, stream_.get());
  }

  void inject(inject_args const& args) override {
    inject_kernel<<<blocks_for(args.count, block_threads), block_threads, 0, stream_.get()>>>(args);
    cuda_check(cudaGetLastError());
  }

  void record(record_args const& args) override {
    record_kernel<<<blocks_for(args.count, block_threads), block_threads, 0, stream_.get()>>>(args);
    cuda_check(cudaGetLastError());
  }

  void zero(void* to, std::size_t bytes) override {
    cuda_check(cudaMemsetAsync(to, 0, bytes, stream_.get()));
  }

  void copy(void* to, void const* from, std::size_t bytes) override {
    cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
  }

  void wait() override { cuda_check(cudaStreamSynchronize(stream_.get())); }

  void mark() override {
    if (marked_ == events_.size()) events_.push_back(make_event(cudaEventDefault));
    cuda_check(cudaEventRecord(events_[marked_++].get(), stream_.get()));
  }

  std::vector<double> take_marks() override {
    wait();
    std::vector<double> seconds(marked_);
    for (std::size_t i = 1; i < marked_; ++i) {
      float milliseconds = 0;
      cuda_check(cudaEventElapsedTime(&milliseconds, events_.front().get(), events_[i].get()));
      seconds[i] = milliseconds / 1e3;
    }
    marked_ = 0;
    return seconds;
  }

 private:
  device_array<std::byte> allocate_bytes(std::size_t bytes) override {
    void* memory = nullptr;
    cuda_check(cudaMalloc(&memory, bytes));
    return {static_cast<std::byte*>(memory), [](void* owned) { cudaFree(owned); }};
  }

  cuda_stream stream_ = make_stream();
  std::vector<cuda_event> events_;
  std::size_t marked_ = 0;
};

}  // namespace

std::unique_ptr<backend> make_cuda_backend() { return std::make_unique<cuda_backend>(); }

}  // namespace fwi
