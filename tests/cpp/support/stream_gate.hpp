// The no-stall harness, part 1: a stream held shut, and a call replayed from a graph.
#pragma once

#include <chrono>
#include <functional>

#include "core/cuda.hpp"

namespace gapless::test {

/// Holds a stream with a spinning kernel until it is opened or times out. A call that waited for
/// the stream would return only after the timeout, with the gate open. No timing threshold is used.
class stream_gate {
 public:
  explicit stream_gate(stream_ref stream,
                       std::chrono::milliseconds timeout = std::chrono::seconds{20});
  stream_gate(stream_gate const&) = delete;
  stream_gate& operator=(stream_gate const&) = delete;
  ~stream_gate() { open(); }

  [[nodiscard]] bool is_shut() const;
  void open();

 private:
  int volatile* state_;
};

/// What `call` enqueues on `stream`, captured in the strictest mode.
class captured_graph {
 public:
  captured_graph(stream_ref stream, std::function<void()> const& call);
  captured_graph(captured_graph const&) = delete;
  captured_graph& operator=(captured_graph const&) = delete;
  ~captured_graph() { cudaGraphExecDestroy(graph_); }

  void launch(stream_ref stream) const;

 private:
  cudaGraphExec_t graph_ = nullptr;
};

}  // namespace gapless::test
