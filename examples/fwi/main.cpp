// Full-waveform inversion that keeps its snapshots in a gapless::store.
//
// `stored_snapshots`, in snapshots.cpp, is all that the solver needs of gapless. The rest is the
// solver itself, the alternatives to a store, and the measurements that compare them.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "commands.hpp"

namespace {

constexpr char const* usage = R"(usage: fwi COMMAND [--device cpu|cuda] [FLAG VALUE]...

  check     Tests the gradient against finite differences, and each way of keeping snapshots.
            --edge 40  --steps 320

  large     Times a 3D shot whose snapshots fit only in a store, under two GPU budgets.
            --edge 512 (64)  --steps 2000 (400)  --every 4  --rel-error 1e-3
            --gpu-mib 4096  --tight-mib 512  --host-mib 16384

  compare   Times every way of keeping the snapshots of a 3D shot, then a range of bounds.
            --edge 256 (64)  --steps 1000 (400)  --every 4  --rel-error 1e-3
            --gpu-mib 1024 (16)  --host-mib 16384

  invert    Recovers a 2D model twice: with exact snapshots, and with a store.
            --model FILE.npy   float32 (x, depth) in m/s; built-in layers if left out
            -o DIR             where to write the models and misfits, for plot.py
            --spacing 20  --hz 100/spacing  --steps 12*depth  --every 4  --smooth 8
            --shots 10 (3)  --iterations 15 (8)  --rel-error 1e-3
            --gpu-mib 1024  --host-mib 4096

The values are the defaults, with those for the CPU in brackets. The default device is the GPU if
there is one. large, compare and invert take --codec: lorenzo, cosine (the default) or wavelet.
--every is the number of steps between snapshots, and --smooth is in cells.
)";

std::unique_ptr<fwi::backend> make_backend(fwi::flags& given) {
  std::string const name = given.text("--device", gapless::gpu_count() > 0 ? "cuda" : "cpu");
  if (name == "cpu") return fwi::make_cpu_backend();
  if (name != "cuda") throw std::invalid_argument{"--device is cpu or cuda, not '" + name + "'"};
#if FWI_WITH_CUDA
  if (gapless::gpu_count() > 0) return fwi::make_cuda_backend();
#endif
  throw std::runtime_error{"no GPU is usable here; run with --device cpu"};
}

int run(std::span<char* const> words) {
  auto const asks_for_help = [](std::string_view word) { return word == "-h" || word == "--help"; };
  if (words.empty() || std::ranges::any_of(words, asks_for_help)) {
    std::fputs(usage, words.empty() ? stderr : stdout);
    return words.empty() ? 2 : 0;
  }
  std::map<std::string, int (*)(fwi::backend&, fwi::flags&)> const commands{
      {"check", fwi::check},
      {"large", fwi::large},
      {"compare", fwi::compare},
      {"invert", fwi::invert}};
  std::string const name = words.front();
  if (!commands.contains(name)) {
    throw std::invalid_argument{"unknown command '" + name + "'; see fwi --help"};
  }
  fwi::flags given{words.subspan(1)};
  return commands.at(name)(*make_backend(given), given);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  try {
    return run({argv + 1, argv + argc});
  } catch (std::exception const& failure) {
    std::fprintf(stderr, "fwi: %s\n", failure.what());
    return 2;
  }
}
