#include "support/stall_watch.hpp"

#include <cupti.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <string_view>

#include "core/cuda.hpp"

namespace gapless::test {
namespace {

constexpr std::size_t activity_buffer_bytes = 1 << 20;
constexpr CUpti_ActivityKind activities[] = {CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                                             CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
constexpr CUpti_CallbackDomain domains[] = {CUPTI_CB_DOMAIN_DRIVER_API,
                                            CUPTI_CB_DOMAIN_RUNTIME_API};

std::mutex record_mutex;
call_record record;  // CUPTI's buffer callbacks take no argument of ours

void check_cupti(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return;
  char const* text = nullptr;
  cuptiGetResultString(status, &text);
  throw std::runtime_error{std::string{"CUPTI failed: "} + text};
}

bool can_stall(std::string_view call) {
  constexpr std::string_view blocking[] = {"cuMemcpy",  "cuMemAlloc",   "cuMemFree",
                                           "cuMemHost", "cuModuleLoad", "cuLibraryLoad"};
  auto const has = [&](std::string_view part) { return call.find(part) != std::string_view::npos; };
  return has("Synchronize") || (!has("Async") && std::ranges::any_of(blocking, has));
}

/// These read only the thread's own state, or that of the process.
bool needs_no_context(std::string_view call) {
  return call == "cudaGetLastError" || call == "cudaGetDeviceCount";
}

void on_call(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId /*id*/,
             void const* details) {
  auto const& call = *static_cast<CUpti_CallbackData const*>(details);
  if (call.callbackSite != CUPTI_API_ENTER) return;
  std::scoped_lock const lock{record_mutex};
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    if (can_stall(call.functionName)) record.stalling_calls.emplace_back(call.functionName);
  } else if (call.context == nullptr && !needs_no_context(call.functionName)) {
    record.calls_without_context.emplace_back(call.functionName);
  }
}

void lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = new std::uint8_t[activity_buffer_bytes];
  *size = activity_buffer_bytes;
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*size*/, std::size_t filled) {
  std::scoped_lock const lock{record_mutex};
  CUpti_Activity* next = nullptr;
  while (cuptiActivityGetNextRecord(buffer, filled, &next) == CUPTI_SUCCESS) {
    if (next->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      ++record.kernels;
    } else if (next->kind == CUPTI_ACTIVITY_KIND_MEMCPY &&
               reinterpret_cast<CUpti_ActivityMemcpy5*>(next)->copyKind ==
                   CUPTI_ACTIVITY_MEMCPY_KIND_DTOH) {
      ++record.copies_to_host;
    } else {
      ++record.other_operations;
    }
  }
  delete[] buffer;
}

}  // namespace

call_record watch(stream_ref stream, std::function<void()> const& call) {
  static auto* const subscriber = [] {
    CUpti_SubscriberHandle made = nullptr;
    check_cupti(cuptiSubscribe(&made, on_call, nullptr));
    check_cupti(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
    return made;
  }();

  detail::check_cuda(cudaStreamSynchronize(stream.get()), "waiting");
  record = {};
  for (auto const kind : activities) check_cupti(cuptiActivityEnable(kind));
  for (auto const domain : domains) check_cupti(cuptiEnableDomain(1, subscriber, domain));
  call();
  for (auto const domain : domains) check_cupti(cuptiEnableDomain(0, subscriber, domain));
  detail::check_cuda(cudaStreamSynchronize(stream.get()), "waiting");
  check_cupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  for (auto const kind : activities) check_cupti(cuptiActivityDisable(kind));
  return record;
}

}  // namespace gapless::test
