// `fwi large`: what a store adds to a shot whose snapshots would fit nowhere else.
//
// The GPU counts as idle whenever it is neither stepping nor running the codec:
//   - in the solver's spans, for as long as the host may have been late (timing.hpp);
//   - in `put` and `take`, for all that they take beyond the bare codec on the same snapshots, or
//     for as long as the host may have been late, if that is more. This covers waits for frames
//     on their way from the host, and charges the store's own copies as idle too.
// The microseconds between kernels that are already queued are not counted.
#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "benchmark.hpp"
#include "commands.hpp"

namespace fwi {
namespace {

void report_store(solver& shot, stored_snapshots& keeper, double baseline, double codec_seconds) {
  gapless::store& store = keeper.store();
  gapless::store_stats const full = fill(shot, keeper);
  for (int index = shot.plan().snapshot_count(); index > 0; --index) (void)keeper.load(index);
  store.flush();
  store.clear();

  gapless::store_stats const before = store.stats();
  shot_time const time = time_shot(shot, keeper);
  gapless::store_stats const after = store.stats();

  std::printf("  time             %.3f s, %.3f times the baseline\n", time.total,
              time.total / baseline);
  std::printf("  in put and take  %.3f s\n", time.in_keeper);
  if (shot.device().device().is_cuda()) {
    double const late = time.late_in_solver + time.late_in_keeper;
    double const idle =
        time.late_in_solver + std::max(time.in_keeper - codec_seconds, time.late_in_keeper);
    std::printf("  GPU idle         %.2f%% (waiting for the host: at most %.2f%%)\n",
                100 * idle / time.total, 100 * late / time.total);
  }
  std::printf("  ratio            %.1f\n", full.ratio);
  std::printf("  frames           %.1f MiB on the GPU, %.1f MiB on the host\n",
              to_mib(full.gpu_bytes), to_mib(full.host_bytes));
  std::printf("  reads            %" PRIu64 " hits, %" PRIu64 " misses\n", after.hits - before.hits,
              after.misses - before.misses);
  std::printf("  host stalls      %" PRIu64 ", %.3f s in all\n", after.stalls - before.stalls,
              after.stall_seconds - before.stall_seconds);
}

}  // namespace

int large(backend& device, flags& given) {
  survey const plan = read_cube(device, given, 512, 2000);
  double const bound = given.number("--rel-error", 1e-3, 0, 1);
  std::size_t const roomy_bytes = given.memory("--gpu-mib", 4096);
  std::size_t const tight_bytes = given.memory("--tight-mib", 512);
  std::size_t const host_bytes = given.memory("--host-mib", 16384);
  gapless::codec const method = given.codec();
  given.finish();

  gapless::options const codec{.codec = method, .rel_error = bound};
  gapless::context const context{device.device()};
  solver shot{device, plan};
  prepare(shot);

  no_snapshots none{shot};
  double const baseline = time_shot(shot, none).total;
  double const updates = 2.0 * plan.steps * static_cast<double>(plan.size.cells());
  std::printf("no saving          %.3f s, %.2f billion cells a second\n", baseline,
              updates / baseline / 1e9);

  bool const on_gpu = device.device().is_cuda();
  double const codec_seconds = on_gpu ? time_codec(shot, context, codec) : 0;
  if (on_gpu) std::printf("the codec alone    %.3f s\n", codec_seconds);

  for (std::size_t const gpu_bytes : {roomy_bytes, tight_bytes}) {
    std::printf("\nstore: %s, rel_error %g, within %.0f MiB of GPU and %.0f MiB of host memory\n",
                std::string{name_of(method)}.c_str(), bound, on_gpu ? to_mib(gpu_bytes) : 0,
                to_mib(host_bytes));
    stored_snapshots keeper{shot, codec, gpu_bytes, host_bytes};
    report_store(shot, keeper, baseline, codec_seconds);
    if (!on_gpu) break;
  }
  return 0;
}

}  // namespace fwi
