// The GPU driver, which launches each pass (passes.hpp) as a kernel. Two templates serve them all.
// `warp_pass` is a persistent kernel in which each warp takes one work item at a time
// (common/tile_scheduler.cuh). `block_pass` gives each block one window of a level (lifting.hpp).
//
// Encoding a batch of bricks takes about 25 launches, and decoding one takes 9. The arrays of a
// call are coded one after another, in the same scratch.
//
// The kernels use programmatic dependent launch where the GPU has it, and touch no data of an
// earlier pass before `pdl_wait`. None calls `pdl_trigger`, which measured slower at every size.

#include <algorithm>
#include <tuple>
#include <vector>

#include "codec/common/tile_scheduler.cuh"
#include "codec/wavelet/decode.hpp"
#include "codec/wavelet/drivers.hpp"
#include "codec/wavelet/encode.hpp"
#include "core/per_gpu.hpp"
#include "frame/fault.cuh"

namespace gapless::detail::wavelet {
namespace {

struct gpu_lifting_block {
  template <class T>
  using lanes = gpu_warp::lanes<T>;

  template <class Body>
  static GAPLESS_INLINE void each(Body const& body) {
    body(threadIdx.x);
    __syncthreads();
  }
  template <class Body>
  static GAPLESS_INLINE void each_nosync(Body const& body) {
    body(threadIdx.x);
  }
  static GAPLESS_INLINE void prefetch_l2(u8 const* address) { gpu_warp::prefetch_l2(address); }
};

struct fault_owner {
  fault_sink sink;
  u32 frame;
};

template <class Memory>
GAPLESS_INLINE Memory* shared_memory() {
  extern __shared__ vec16 pass_memory[];
  return reinterpret_cast<Memory*>(pass_memory);
}

template <class Pass>
GAPLESS_INLINE decltype(auto) coders_in_shared(common::fixed_tables const& tables) {
  if constexpr (has_coder<Pass>) {
    return common::copy_tables(coders_for<Pass>(tables));
  } else {
    return no_memory{};
  }
}

template <class Pass>
__global__ void __launch_bounds__(common::tuning::block_warps* warp_lanes)
    warp_pass(__grid_constant__ Pass const pass, u32 work_items, common::fixed_tables const* tables,
              fault_owner faults) {
  __shared__ u32 work_counter;
  if (threadIdx.x == 0) work_counter = 0;
  auto const& coders = coders_in_shared<Pass>(*tables);
  __syncthreads();
  pdl_wait();

  auto& memory = shared_memory<typename Pass::memory>()[gpu_warp::index()];
  errc fault = errc::ok;  // Later passes run regardless, and rely on every item of this one.
  for (u32 work_index = common::next_work_index(work_counter); work_index < work_items;
       work_index = common::next_work_index(work_counter)) {
    errc const found = run_item(pass, gpu_warp{}, memory, coders, tables->cosines, work_index);
    if (found == errc::ok) continue;
    fault = found;
    gpu_warp::barrier();
  }
  if (fault != errc::ok && gpu_warp::lane() == 0) report(faults.sink, faults.frame, fault);
}

template <class Pass>
__global__ void __launch_bounds__(block_threads, 2) block_pass(__grid_constant__ Pass const pass) {
  pdl_wait();
  pass(gpu_lifting_block{}, *shared_memory<typename Pass::memory>(), blockIdx.x);
}

template <class Pass>
common::tile_launch load_pass(int ordinal) {
  using memory = typename Pass::memory;
  if constexpr (requires(Pass pass) { pass.level; }) {
    load_kernel(block_pass<Pass>);
    allow_shared_bytes(block_pass<Pass>, sizeof(memory));
    return {.workspace_bytes = sizeof(memory),
            .resident_blocks = resident_blocks(block_pass<Pass>, block_threads, sizeof(memory)),
            .use_pdl = supports_pdl(block_pass<Pass>)};
  } else {
    return common::fit_tile_kernel<memory>(warp_pass<Pass>, ordinal);
  }
}

template <class... Passes>
struct pass_list {
  static std::vector<common::tile_launch> load(int ordinal) {
    return {load_pass<Passes>(ordinal)...};
  }

  template <class Pass>
  static consteval std::size_t index_of() {
    constexpr bool matches[] = {std::is_same_v<Pass, Passes>...};
    static_assert((std::is_same_v<Pass, Passes> || ...), "a pass must be listed to be loaded");
    return std::ranges::find(matches, true) - matches;
  }
};

using passes =
    pass_list<start_bricks, gather_brick_stats, inpaint_bricks, analyse_level<float>,
              analyse_level<double>, sample_energy, choose_brick_scaling, encode_bands,
              check_values<float>, check_values<double>, measure_fixups, size_pages, place_pages,
              fill_pages, return_pages, checksum_frame, finalize_pass, open_bricks, decode_bands,
              synthesise_level<float>, synthesise_level<double>, emit_preview, apply_fixups>;

/// The kernels of one GPU.
struct loaded_passes {
  explicit loaded_passes(int ordinal)
      : tables{per_gpu<common::gpu_tables>::of(ordinal).get()},
        ranges{per_gpu<common::gpu_range_finder>::of(ordinal)},
        shapes{passes::load(ordinal)} {}

  common::fixed_tables const* tables;
  common::gpu_range_finder const& ranges;
  std::vector<common::tile_launch> shapes;
};

class gpu_runner {
 public:
  explicit gpu_runner(codec_call const& call, u32 frame = 0)
      : loaded_{per_gpu<loaded_passes>::of(call.ordinal)},
        memory_{call.memory},
        stream_{call.stream},
        faults_{call.faults, frame} {}

  [[nodiscard]] u32 concurrent_blocks() const {
    return shape_of<synthesise_level<float>>().resident_blocks;
  }

  void clear(void* data, u64 bytes) const {
    check_cuda(cudaMemsetAsync(data, 0, bytes, stream_.get()), "clearing scratch");
  }

  void find_range(common::encode_job const& job, value_range* range) const {
    loaded_.ranges.enqueue({{job, range}}, memory_, stream_);
  }

  template <class Pass>
  void by_warps(Pass const& pass, u32 work_items) const {
    launch(warp_pass<Pass>, common::shape_for(shape_of<Pass>(), work_items), stream_, pass,
           work_items, loaded_.tables, faults_);
  }

  template <class Pass>
  void by_blocks(Pass const& pass, u32 work_items) const {
    common::tile_launch const& fit = shape_of<Pass>();
    launch(block_pass<Pass>, {work_items, block_threads, fit.workspace_bytes, fit.use_pdl}, stream_,
           pass);
  }

 private:
  template <class Pass>
  [[nodiscard]] common::tile_launch const& shape_of() const {
    return loaded_.shapes[passes::index_of<Pass>()];
  }

  loaded_passes const& loaded_;
  call_memory& memory_;
  stream_ref stream_;
  fault_owner faults_;
};

void load_on_gpu(int ordinal) { std::ignore = per_gpu<loaded_passes>::of(ordinal); }

void encode_on_gpu(std::span<encode_request const> requests, codec_call const& call) {
  u8* const scratch = scratch_for(requests, &codec_sizes::encoder_scratch_bytes, call.memory);
  gpu_runner run{call};
  for (encode_request const& request : requests)
    encode_frame(run, common::job_for(request), scratch);
}

void decode_on_gpu(std::span<decode_request const> requests, codec_call const& call) {
  u8* const scratch = scratch_for(requests, &codec_sizes::decoder_scratch_bytes, call.memory);
  for (decode_request const& request : requests) {
    gpu_runner run{call, request.frame.owner};
    decode_frame(run, common::job_for(request), common::cells_of(request), request.level, scratch);
  }
}

}  // namespace

constinit codec_driver const gpu_driver{.load = load_on_gpu,
                                        .encode = encode_on_gpu,
                                        .decode = decode_on_gpu,
                                        .find_range = common::find_range_on_gpu};

}  // namespace gapless::detail::wavelet
