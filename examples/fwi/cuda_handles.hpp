// Owners for CUDA's streams and events, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace fwi {

inline void cuda_check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error{std::string{"CUDA: "} + cudaGetErrorString(status)};
  }
}

using cuda_stream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;
using cuda_event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

[[nodiscard]] inline cuda_stream make_stream() {
  cudaStream_t stream = nullptr;
  cuda_check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

[[nodiscard]] inline cuda_event make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  cuda_check(cudaEventCreateWithFlags(&event, flags));
  return {event, cudaEventDestroy};
}

}  // namespace fwi
