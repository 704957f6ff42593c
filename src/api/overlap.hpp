// The items of a batch run in any order, so none may write where another reads or writes.
#pragma once

#include <span>
#include <vector>

#include "gapless/compressed_array.hpp"
#include "gapless/context.hpp"

namespace gapless::detail {

/// Item i reads `inputs[i]` and writes `outputs[i]`, which have been checked. Throws if two items
/// conflict. Among dense arrays it finds every conflict; among strided views that interleave, such
/// as the columns of one matrix, it compares each with its nearest neighbours.
void require_independent_arrays(std::span<array_view const> inputs,
                                std::span<array_view const> outputs);

// The memory that an argument stands for.
inline array_view as_array(array_view const& array) { return array; }
inline array_view as_array(const_memory_span span) {
  return {span.data, dtype::uint8, {span.size}};
}
inline array_view as_array(compressed_array const& frame) {
  return as_array(const_memory_span{frame.frame()});
}
inline array_view as_array(frame_view const& frame) {
  return as_array(const_memory_span{frame.bytes});
}

template <class Input, class Output>
void require_independent(std::span<Input const> inputs, std::span<Output const> outputs) {
  if (inputs.size() < 2) return;
  std::vector<array_view> arrays;
  arrays.reserve(inputs.size() + outputs.size());
  for (Input const& input : inputs) arrays.push_back(as_array(input));
  for (Output const& output : outputs) arrays.push_back(as_array(output));
  require_independent_arrays(std::span{arrays}.first(inputs.size()),
                             std::span{arrays}.subspan(inputs.size()));
}

}  // namespace gapless::detail
