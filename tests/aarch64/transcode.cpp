// Decodes a frame, or compresses other values with that frame's options, to standard output:
//
//   transcode decompress FRAME [REFERENCE]
//   transcode compress FRAME VALUES [REFERENCE]

#include <fstream>
#include <gapless/gapless.hpp>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  std::vector<std::string> files;
  for (int i = 2; i < argc; ++i) {
    std::ifstream file{argv[i], std::ios::binary};
    files.emplace_back(std::istreambuf_iterator{file}, std::istreambuf_iterator<char>{});
  }
  gapless::context const cpu{gapless::device::cpu()};
  gapless::compressed_array const frame = cpu.from_bytes(std::as_bytes(std::span{files.at(0)}), {});
  gapless::descriptor const& desc = frame.descriptor();
  auto const array_in = [&](std::string& bytes) {
    return gapless::mutable_array_view{bytes.data(), desc.dtype, desc.shape};
  };
  gapless::optional_reference reference;
  if (desc.options.codec == gapless::codec::difference) reference = array_in(files.back());

  if (std::string_view{argv[1]} == "compress") {
    auto const bytes = cpu.compress(array_in(files.at(1)), desc.options, {}, reference).to_bytes();
    std::cout << std::string_view{reinterpret_cast<char const*>(bytes.data()), bytes.size()};
  } else {
    std::string values(array_bytes(desc), '\0');
    cpu.decompress(frame, array_in(values), {}, {}, 0, reference);
    std::cout << values;
  }
  return 0;
} catch (std::exception const& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
