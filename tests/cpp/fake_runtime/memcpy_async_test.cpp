// The standalone header on machines that are not at hand. This program defines the CUDA runtime's
// functions itself, and links no CUDA library.

#include "gapless/memcpy_async.hpp"

#include <gmock/gmock.h>

#include <string>
#include <vector>

namespace {

struct fake_machine {
  int takes_host_pointers = 1;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  char on_gpu[2] = {};  ///< One byte of each GPU's memory. All else is the host's.
  std::vector<std::string> calls;
} machine;

cudaError_t note_call(std::string const& call) {
  machine.calls.push_back(call);
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* result, T value) {
  *result = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 2); }
cudaError_t cudaGetDevice(int* ordinal) { return answer(ordinal, 1); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*ordinal*/) {
  EXPECT_EQ(which, cudaDevAttrCanUseHostPointerForRegisteredMem);
  return answer(value, machine.takes_host_pointers);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  return answer(status, machine.capture);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, void const* address) {
  *found = {};
  for (int const ordinal : {0, 1}) {
    if (address != &machine.on_gpu[ordinal]) continue;
    found->type = cudaMemoryTypeDevice;
    found->device = ordinal;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void*, void const*, std::size_t, cudaMemcpyKind, cudaStream_t) {
  return note_call("plain");
}

cudaError_t cudaMemcpyPeerAsync(void*, int to, void const*, int from, std::size_t, cudaStream_t) {
  return note_call("peer " + std::to_string(from) + " to " + std::to_string(to));
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemcpyBatchAsync(void* const*, void const* const*, std::size_t const*, std::size_t,
                                 cudaMemcpyAttributes*, std::size_t*, std::size_t, cudaStream_t) {
  return note_call("batch");
}
#elif CUDART_VERSION >= 12080
cudaError_t cudaMemcpyBatchAsync(void**, void**, std::size_t*, std::size_t, cudaMemcpyAttributes*,
                                 std::size_t*, std::size_t, std::size_t*, cudaStream_t) {
  return note_call("batch");
}
#endif
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace {

using gapless::batch_call;

std::string call_for(void* to, void const* from, batch_call use) {
  EXPECT_EQ(gapless::memcpy_async(to, from, 1, cudaStreamPerThread, use), cudaSuccess);
  return machine.calls.back();
}

TEST(FakeRuntime, ACopyBetweenGpusTakesThePeerCallUnlessItIsCaptured) {
  machine = {};
  char on_host = 0;
  EXPECT_EQ(call_for(&machine.on_gpu[1], &machine.on_gpu[0], batch_call::never), "peer 0 to 1");
  EXPECT_EQ(call_for(&machine.on_gpu[1], &machine.on_gpu[1], batch_call::never), "plain");
  EXPECT_EQ(call_for(&machine.on_gpu[1], &on_host, batch_call::never), "plain");
  machine.capture = cudaStreamCaptureStatusActive;
  EXPECT_EQ(call_for(&machine.on_gpu[1], &machine.on_gpu[0], batch_call::never), "plain");
}

TEST(FakeRuntime, TheBatchCallIsNotUsedWhereRegisteredMemoryHasAnotherAddress) {
  machine = {};
  char on_host = 0;
  EXPECT_EQ(call_for(&on_host, &machine.on_gpu[1], batch_call::where_allowed),
            CUDART_VERSION >= 12080 ? "batch" : "plain");
  machine.takes_host_pointers = 0;
  EXPECT_EQ(call_for(&on_host, &machine.on_gpu[1], batch_call::where_allowed), "plain");
}

}  // namespace
