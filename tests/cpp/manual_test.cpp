// The C++ examples of the manual. tests/python/test_docs.py checks that each is here, word for
// word.

#include <cmath>

#include "support/rig.hpp"

extern "C" int put_from_openmp(int device, float* u, std::uint64_t const* shape, std::int64_t step);

namespace gapless::test {
namespace {

class Manual : public OnEveryDevice {
 protected:
  gapless::device device = gapless::device::cpu();

  void SetUp() override {
    OnEveryDevice::SetUp();
    if (!IsSkipped()) device = ctx().device();
  }
};
GAPLESS_ON_EVERY_DEVICE(Manual);

bytes smooth_floats(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i) / 999);
  auto const raw = std::as_bytes(std::span{values});
  return {raw.begin(), raw.end()};
}

TEST_P(Manual, FramesThatGaplessOwnsAndFramesThatYouOwn) {
  bytes const values = smooth_floats(1024 * 512);
  fenced const input = put(values);
  fenced const output = garbage(values.size());
  void const* const pointer = input.span().data();
  void* const layer = output.span().data();
  stream_ref const stream = this->stream();

  gapless::context const gpu{device};

  gapless::array_view const weights{pointer, gapless::dtype::bfloat16, {1024, 1024}};
  auto const kept = gpu.compact(gpu.compress(weights, {}, stream), stream);

  gpu.decompress(kept, {layer, weights.dtype, weights.shape}, stream);
  EXPECT_TRUE(same_bytes(output.read(), values));

  output.write(bytes(values.size()));
  fenced const room = garbage(max_frame_bytes(kept.descriptor()));
  fenced const length = garbage(8);
  std::byte* const device_bytes = room.span().data();
  auto* const device_length = reinterpret_cast<std::uint64_t*>(length.span().data());

  gapless::descriptor const what = gapless::describe(weights);
  std::span<std::byte> const frame{device_bytes, gapless::max_frame_bytes(what)};

  gpu.compress(weights, {}, {frame, device_length}, stream);
  gpu.decompress({frame, what}, {layer, what.dtype, what.shape}, stream);
  gpu.check(stream);
  EXPECT_TRUE(same_bytes(output.read(), values));
}

TEST_P(Manual, BoundsAndPitchedArrays) {
  constexpr std::int64_t nz = 30, ny = 40, nx = 50;
  fenced const input = put(smooth_floats(nz * ny * nx));
  fenced const output = garbage(input.span().size());
  auto const* const grid = reinterpret_cast<float const*>(input.span().data());
  mutable_array_view const restored{output.span().data(), dtype::float32, {nz - 8, ny - 8, nx - 8}};
  context const& gpu = ctx();
  stream_ref const stream = this->stream();

  std::int64_t const strides[] = {ny * nx, nx, 1};
  gapless::array_view const interior{
      grid + 4 * (ny * nx + nx + 1), gapless::dtype::float32, {nz - 8, ny - 8, nx - 8}, strides};
  auto const frame =
      gpu.compress(interior, {.codec = gapless::codec::cosine, .abs_error = 1e-6}, stream);

  gpu.decompress(frame, restored, stream);
  gapless::measurement const errors = gpu.measure(interior, restored, stream);
  EXPECT_LE(errors.wait().max_error, 1e-6);
}

TEST_P(Manual, Allocators) {
  auto const mine = std::make_shared<pinned_pool>(std::size_t{16} << 20);
  gapless::context const gpu{device, {.allocator = mine}};

  buffer const memory = gpu.allocate(4096, stream());
  EXPECT_EQ(mine->usage().in_use, memory.size());
}

TEST_P(Manual, Copies) {
  bytes const vector = smooth_floats(1000);
  fenced const first = garbage(vector.size());
  fenced const second = garbage(vector.size());
  void* const device_pointer = first.span().data();
  std::size_t const bytes = vector.size();
  memory_span const destinations[] = {second.span()};
  const_memory_span const sources[] = {vector};
  stream_ref const stream = this->stream();

  gapless::copy({device_pointer, bytes}, vector, stream);
  gapless::copy_many(destinations, sources, stream);
  EXPECT_TRUE(same_bytes(first.read(), vector));
  EXPECT_TRUE(same_bytes(second.read(), vector));
}

TEST_P(Manual, AStoreForASolverWithNoStream) {
  std::uint64_t const extents[] = {10, 20, 30};
  fenced const field = put(smooth_floats(6000));
  EXPECT_EQ(put_from_openmp(device.is_cuda() ? 0 : -1,
                            reinterpret_cast<float*>(field.span().data()), extents, 7),
            0);
}

}  // namespace
}  // namespace gapless::test
