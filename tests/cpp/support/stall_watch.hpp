// The no-stall harness, part 2: what CUPTI sees a call do.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gapless/device.hpp"

namespace gapless::test {

struct call_record {
  std::vector<std::string> stalling_calls;  ///< Driver calls that wait, or allocate and so may.
  std::vector<std::string> calls_without_context;  ///< Runtime calls that would make one.
  int copies_to_host = 0;
  int kernels = 0;
  int other_operations = 0;  ///< Fills, and copies that stay on or go to the device.
};

/// Runs `call`, waits for `stream`, and reports what the call did. CUPTI serves one client, so
/// this cannot run under a profiler or compute-sanitizer.
[[nodiscard]] call_record watch(stream_ref stream, std::function<void()> const& call);

}  // namespace gapless::test
