// The kernels as plain loops on one thread.
#include <chrono>
#include <cstring>
#include <new>

#include "backend.hpp"

namespace fwi {
namespace {

template <int Rank, bool Images>
void step_grid(step_args const& args) {
  constexpr int depth = 4;  // few enough planes that their rows stay in the first-level cache
  for (int top = radius; top < args.size.nz - radius; top += depth) {
    for (int y = 0; y < args.size.ny; ++y) {
      for (int x = 0; x < args.size.nx; x += lanes)
        step_column<Rank, Images>(args, top, depth, y, x);
    }
  }
}

class cpu_backend final : public backend {
 public:
  gapless::device device() const override { return gapless::device::cpu(); }
  gapless::stream_ref stream() const override { return {}; }

  void step(step_args const& args) override {
    bool const images = args.image.snapshot != nullptr;
    if (args.size.is_3d()) {
      images ? step_grid<3, true>(args) : step_grid<3, false>(args);
    } else {
      images ? step_grid<2, true>(args) : step_grid<2, false>(args);
    }
  }

  void inject(inject_args const& args) override {
    for (int point = 0; point < args.count; ++point) inject_point(args, point);
  }

  void record(record_args const& args) override {
    for (int point = 0; point < args.count; ++point) record_point(args, point);
  }

  void zero(void* to, std::size_t bytes) override { std::memset(to, 0, bytes); }
  void copy(void* to, void const* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void wait() override {}
  void mark() override { marks_.push_back(std::chrono::steady_clock::now()); }

  std::vector<double> take_marks() override {
    std::vector<double> seconds;
    seconds.reserve(marks_.size());
    for (auto const time : marks_) {
      seconds.push_back(std::chrono::duration<double>(time - marks_.front()).count());
    }
    marks_.clear();
    return seconds;
  }

 private:
  device_array<std::byte> allocate_bytes(std::size_t bytes) override {
    return {static_cast<std::byte*>(::operator new(bytes)), ::operator delete};
  }

  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace

std::unique_ptr<backend> make_cpu_backend() { return std::make_unique<cpu_backend>(); }

}  // namespace fwi
