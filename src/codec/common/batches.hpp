// What drivers do with a batch of requests.
#pragma once

#include <span>
#include <vector>

#include "codec/codec.hpp"
#include "core/thread_pool.hpp"

namespace gapless::detail::common {

/// For a GPU, which takes many jobs in one launch.
template <class Request, class Job>
std::vector<Job> jobs_for(std::span<Request const> requests, Job (*job_for)(Request const&)) {
  std::vector<Job> jobs;
  jobs.reserve(requests.size());
  for (Request const& request : requests) jobs.push_back(job_for(request));
  return jobs;
}

/// For the CPU: calls run(request, threads) for each request. Small arrays get a thread each, side
/// by side, and large ones get all threads, one after another.
template <class Request, class Run>
void run_each(std::span<Request const> requests, unsigned threads, Run const& run) {
  if (requests.size() == 1) return run(requests.front(), threads);
  auto const is_large = [](Request const& request) { return array_bytes(request.desc) >= 4 << 20; };
  parallel_for(requests.size(), threads, [&](std::size_t i) {
    if (!is_large(requests[i])) run(requests[i], 1);
  });
  for (Request const& request : requests) {
    if (is_large(request)) run(request, threads);
  }
}

}  // namespace gapless::detail::common
