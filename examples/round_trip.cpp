// Compresses a column on the CPU, moves the frame to a GPU if there is one, and decodes it there.

#include <cstdint>
#include <gapless/gapless.hpp>
#include <iostream>
#include <numeric>
#include <vector>

int main() try {
  std::vector<std::int64_t> column(1'000'000);
  std::iota(column.begin(), column.end(), 1'700'000'000);
  gapless::array_view const input{column.data(), gapless::dtype::int64, {column.size()}};

  gapless::context const host{gapless::device::cpu()};
  gapless::context const best{gapless::gpu_count() > 0 ? gapless::device::cuda() : host.device()};
  gapless::stream_ref const stream;  // or any cudaStream_t

  // compress() takes room for the worst case; compact() keeps only what the frame needs.
  gapless::compressed_array const frame = best.compact(host.compress(input, {}, stream), stream);

  // None of these three waits for the GPU.
  gapless::buffer const values = best.allocate(array_bytes(frame.descriptor()), stream);
  gapless::mutable_array_view const out{values.data(), input.dtype, input.shape};
  best.decompress(frame, out, stream);
  gapless::compressed_array const again = best.compress(out, {}, stream);

  // Every device writes the same bytes, so equal frames mean equal values.
  best.check(stream);
  bool const same = again.to_bytes() == frame.to_bytes();
  std::cout << values.size() << " bytes are held in " << frame.capacity() << " on "
            << to_string(best.device()) << (same ? " and came back exactly\n" : " and differ\n");
  return same ? 0 : 1;
} catch (gapless::error const& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
