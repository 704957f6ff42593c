// `fwi compare`: every way of keeping snapshots on one shot, and what a bound costs the gradient.
//
// Each way runs once untimed and once timed. Memory is what it takes beyond the solver's own. The
// gradient is largest by the source and receivers, so its error is also given for the deep part
// alone: from a third of the way down.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "benchmark.hpp"
#include "commands.hpp"

namespace fwi {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double warm_seconds(solver& shot, snapshots& keeper) {
  (void)time_shot(shot, keeper);
  return time_shot(shot, keeper).total;
}

struct store_result {
  double seconds;
  gapless::store_stats full;
  std::vector<double> psnr;
};

class comparison {
 public:
  comparison(solver& shot, gapless::codec method, std::size_t gpu_bytes, std::size_t host_bytes)
      : shot_{shot},
        method_{method},
        size_{shot.plan().size},
        on_gpu_{shot.device().device().is_cuda()},
        gpu_bytes_{gpu_bytes},
        host_bytes_{host_bytes},
        context_{shot.device().device()},
        exact_{shot},
        exact_seconds_{warm_seconds(shot, exact_)},
        reference_{shot.gradient()} {}

  void print_methods(double bound) {
    std::size_t const count = shot_.plan().snapshot_count();
    std::size_t const raw_bytes = count * size_.bytes();
    store_result const stored = run_store({.codec = method_, .rel_error = bound});
    auto const print_row = [&](char const* name, double seconds, std::size_t device_bytes,
                               std::size_t host_bytes) {
      std::printf("%-12s %8.3f %9.2f %9.0f %9.0f", name, seconds, seconds / stored.seconds,
                  to_mib(on_gpu_ ? device_bytes : 0),
                  to_mib(host_bytes + (on_gpu_ ? 0 : device_bytes)));
    };

    std::printf("The store uses %s with rel_error %g.\n", std::string{name_of(method_)}.c_str(),
                bound);
    std::printf("%-12s %8s %9s %9s %9s %10s %10s\n", "snapshots", "seconds", "vs store", "GPU MiB",
                "host MiB", "grad error", "deep error");
    print_row("store", stored.seconds, on_gpu_ ? gpu_bytes_ : 0, stored.full.host_bytes);
    print_gradient_error();

    no_snapshots none{shot_};
    print_row("none", warm_seconds(shot_, none), 0, 0);
    std::printf(" %10s %10s\n", "-", "-");
    print_row("exact", exact_seconds_, raw_bytes, 0);
    std::printf(" %10s %10s\n", "reference", "reference");

    std::size_t const checkpoint_bytes = 2 * size_.bytes();
    print_row("checkpoints", warm_seconds(shot_, *make_checkpoints(shot_, gpu_bytes_)),
              std::min(gpu_bytes_ / checkpoint_bytes, count) * checkpoint_bytes, 0);
    print_gradient_error();
#if FWI_WITH_CUDA
    if (on_gpu_) {
      print_row("pinned", warm_seconds(shot_, *make_pinned_snapshots(shot_)), 2 * size_.bytes(),
                raw_bytes);
      print_gradient_error();
    }
#endif
  }

  /// The absolute bound is a share of the median range, since the largest is that of the source
  /// cell as it fires, and dwarfs the waves. An inversion would take it from the last iteration.
  void print_bounds() {
    std::vector<double> ranges;
    for (int index = 1; index <= shot_.plan().snapshot_count(); ++index) {
      ranges.push_back(measure(index, exact_.at(index)).range);
    }
    double const range = median(ranges);

    std::printf("\nrel: a share of each snapshot's range. abs: of their median range, %.3g.\n",
                range);
    std::printf(
        "PSNR is in dB, the median and the least over snapshots. MiB are those of frames.\n");
    std::printf("%-9s %8s %7s %8s %8s %6s %6s %10s %10s\n", "bound", "seconds", "ratio", "GPU MiB",
                "host MiB", "PSNR", "least", "grad error", "deep error");
    for (bool const relative : {true, false}) {
      for (double const share : {1e-2, 1e-3, 1e-4}) {
        gapless::options codec{.codec = method_};
        (relative ? codec.rel_error : codec.abs_error) = relative ? share : share * range;
        auto const [seconds, full, psnr] = run_store(codec);
        std::printf("%s %.0e %8.3f %7.1f %8.1f %8.1f %6.1f %6.1f", relative ? "rel" : "abs", share,
                    seconds, full.ratio, to_mib(full.gpu_bytes), to_mib(full.host_bytes),
                    median(psnr), std::ranges::min(psnr));
        print_gradient_error();
      }
    }
  }

 private:
  gapless::error_stats measure(int index, float const* restored) {
    gapless::array_view const original = view_of(exact_.at(index), size_);
    return context_
        .measure(original, {restored, original.dtype, original.shape}, shot_.device().stream())
        .wait();
  }

  store_result run_store(gapless::options const& codec) {
    stored_snapshots keeper{shot_, codec, gpu_bytes_, host_bytes_};
    gapless::store_stats const full = fill(shot_, keeper);
    std::vector<double> psnr;
    for (int index = shot_.plan().snapshot_count(); index > 0; --index) {
      psnr.push_back(measure(index, keeper.load(index)).psnr);
    }
    return {time_shot(shot_, keeper).total, full, psnr};
  }

  /// Of the last shot. Ends the row.
  void print_gradient_error() const {
    field const gradient = shot_.gradient();
    std::printf(" %9.4f%% %9.4f%%\n", 100 * relative_error(gradient, reference_),
                100 * relative_error(gradient, reference_, size_.at(size_.nz / 3, 0, 0)));
  }

  solver& shot_;
  gapless::codec method_;
  grid size_;
  bool on_gpu_;
  std::size_t gpu_bytes_;
  std::size_t host_bytes_;
  gapless::context context_;
  exact_snapshots exact_;
  double exact_seconds_;
  field reference_;
};

}  // namespace

int compare(backend& device, flags& given) {
  survey const plan = read_cube(device, given, 256, 1000);
  double const bound = given.number("--rel-error", 1e-3, 0, 1);
  std::size_t const gpu_bytes = given.memory("--gpu-mib", device.device().is_cuda() ? 1024 : 16);
  std::size_t const host_bytes = given.memory("--host-mib", 16384);
  gapless::codec const method = given.codec();
  given.finish();

  solver shot{device, plan};
  prepare(shot);
  comparison tables{shot, method, gpu_bytes, host_bytes};
  tables.print_methods(bound);
  tables.print_bounds();
  return 0;
}

}  // namespace fwi
