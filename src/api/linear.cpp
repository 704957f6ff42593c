// `context::linear` and `linear_experts`: their checks, and the choice between a fused product and
// decoding first.

#include <algorithm>
#include <optional>
#include <vector>

#include "api/calls.hpp"
#include "api/indices.hpp"
#include "core/fail.hpp"
#include "core/tracing.hpp"

namespace gapless {

namespace detail {
namespace {

struct linear_arguments {
  array_view const& x;
  frame_view const& weights;
  u32 owner;
  std::optional<array_view> const& bias;
  mutable_array_view const& out;
  array_view const* experts = nullptr;

  // The extents of the matrix of weights, or of each expert's matrix.
  [[nodiscard]] u64 rows() const { return weights.descriptor.shape[experts != nullptr ? 1 : 0]; }
  [[nodiscard]] u64 columns() const { return weights.descriptor.shape.extents().back(); }
};

void check_experts(descriptor const& desc, array_view const& x, array_view const& experts) {
  if (desc.shape.rank() != 3) {
    fail(errc::invalid_argument, "with experts, the weights are a stack of matrices, not shape ",
         to_string(desc.shape));
  }
  check_indexing(desc, experts, "a product with experts");
  auto const extents = x.shape.extents();
  if (extents.empty() ||
      !std::ranges::equal(experts.shape.extents(), extents.first(extents.size() - 1))) {
    fail(errc::invalid_argument, "the experts have shape ", to_string(experts.shape), " but x has ",
         to_string(x.shape), "; they need one index for each row of x");
  }
}

void check_shapes(linear_arguments const& given) {
  descriptor const& desc = given.weights.descriptor;
  if (given.experts != nullptr) {
    check_experts(desc, given.x, *given.experts);
  } else if (desc.shape.rank() != 2) {
    fail(errc::invalid_argument, "linear takes a matrix of weights, not shape ",
         to_string(desc.shape));
  }
  require_floats(desc.dtype, "linear");
  auto const require = [&](bool holds, char const* role, array_view const& array,
                           char const* rule) {
    if (holds && array.dtype == desc.dtype) return;
    fail(errc::invalid_argument, role, " is ", to_string(array.dtype, array.shape),
         " but the weights are ", to_string(desc.dtype, desc.shape), "; it needs their dtype, and ",
         rule);
  };
  auto const x = given.x.shape.extents();
  auto const out = given.out.shape.extents();
  require(!x.empty() && x.back() == given.columns(), "x", given.x, "their last extent");
  require(out.size() == x.size() && out.back() == given.rows() &&
              std::equal(x.begin(), x.end() - 1, out.begin()),
          "out", given.out, "the shape of x with their number of rows last");
  if (given.bias)
    require(given.bias->shape == shape{desc.shape[0]}, "the bias", *given.bias,
            "one value for each of their rows");
}

/// The distance in values from each row to the next, if the rows are contiguous, evenly spaced and
/// apart. A single row gets its length, rounded up to 16 bytes.
std::optional<u64> row_pitch(checked_array const& array, array_view const& view) {
  auto const width = static_cast<i64>(size_of(view.dtype));
  std::size_t const last = view.shape.rank() - 1;
  auto const length = static_cast<i64>(view.shape[last]);
  if (length > 1 && array.strides[last] != width) return std::nullopt;
  std::optional<i64> pitch;
  i64 rows = 1;
  for (std::size_t axis = last; axis-- > 0; rows *= static_cast<i64>(view.shape[axis])) {
    if (view.shape[axis] == 1) continue;
    if (!pitch) pitch = array.strides[axis];
    if (array.strides[axis] != *pitch * rows || *pitch < length * width) return std::nullopt;
  }
  return pitch.value_or(round_up(length * width, vec_bytes)) / width;
}

/// Returns why this device's driver cannot multiply straight from the frame, or null if it can.
char const* why_not_fused(backend const& back_end, codec_entry const& entry,
                          product_operands const& product, bool has_experts) {
  codec_driver const* const driver = driver_on(back_end, entry);
  if (driver == nullptr || driver->multiply == nullptr)
    return "this codec has no fused product, so the matrix is decoded first";
  return driver->why_not_multiply == nullptr
             ? nullptr
             : driver->why_not_multiply(product, has_experts, back_end.device().ordinal());
}

/// Dense rows like those of `view`, `pitch` values apart, in scratch.
strided_array pitched_scratch(array_view const& view, u64 tokens, u64 pitch,
                              codec_call const& call) {
  u64 const width = size_of(view.dtype);
  std::vector<u64> extents{view.shape.extents().begin(), view.shape.extents().end()};
  extents.back() = pitch;
  return dense_array(static_cast<u8*>(call.memory.scratch(tokens * pitch * width)), shape{extents},
                     width);
}

/// Decodes one token's expert at a time, so the scratch holds a single matrix.
void decode_and_multiply_experts(backend& back_end, product_request const& request,
                                 codec_call const& call) {
  product_operands const& product = request.product;
  u64 const bytes = product.rows * product.columns * size_of(product.type);
  auto* const weights = static_cast<u8*>(call.memory.scratch(max<u64>(bytes, 1)));
  codec_driver const& driver = *driver_on(back_end, entry_of(request.desc));
  for (u64 token = 0; token < product.tokens; ++token) {
    if (bytes != 0)
      driver.gather({request.desc, request.frame, request.experts.part(token, 1), weights}, call);
    back_end.multiply_dense(product.part(token, 1), weights, call);
  }
}

void run_linear(backend& back_end, context_options const& context_opts,
                linear_arguments const& given, stream_ref stream) {
  release_completed(back_end);
  check_shapes(given);
  descriptor const& desc = given.weights.descriptor;
  checked_array const out = check_output(given.out, "out");
  auto const checked_input = [&](array_view const& view, char const* role) {
    checked_array const array = check_array(view, role);
    require_aligned(array, desc.dtype, role);
    require_apart(out, array, role);
    require_reachable(back_end, view, role, stream);
    return array;
  };
  checked_array const x = checked_input(given.x, "x");
  checked_array const bias = given.bias ? checked_input(*given.bias, "the bias") : checked_array{};
  bool const has_experts = given.experts != nullptr;
  checked_array const experts =
      has_experts ? check_indices(back_end, *given.experts, out, stream) : checked_array{};
  require_aligned(out, desc.dtype, "out");
  require_apart(out, given.weights.bytes, "out");
  require_reachable(back_end, given.out, "out", stream);
  expected_frame frame = expect_frame(given.weights, given.owner);
  if (given.owner == 0) back_end.require_reachable(frame.bytes, "the frame", stream);
  if (out.reach.empty()) return;

  // A GPU reads x 16 bytes at a time. Any other layout of x or out takes a copy with such rows.
  auto const width = static_cast<u32>(size_of(desc.dtype));
  std::optional<u64> x_pitch = row_pitch(x, given.x);
  std::optional<u64> const y_pitch = row_pitch(out, given.out);
  if (x_pitch && back_end.device().is_cuda() &&
      (reinterpret_cast<std::uintptr_t>(x.data) | *x_pitch * width) % vec_bytes != 0)
    x_pitch.reset();
  if (x.reach.empty()) x_pitch = 0;
  product_operands product{
      desc.dtype,   given.out.shape.count() / given.rows(),
      given.rows(), given.columns(),
      x.data,       x_pitch.value_or(round_up<u64>(given.columns(), vec_bytes / width)),
      bias.data,    bias.strides[0] / width,
      out.data,     y_pitch.value_or(given.rows())};

  codec_entry const& entry = entry_of(desc);
  char const* const not_fused = x.reach.empty()
                                    ? "a matrix with no columns has nothing to fuse"
                                    : why_not_fused(back_end, entry, product, has_experts);
  char const* const fallback = not_fused != nullptr ? not_fused
                               : x_pitch && y_pitch && (!has_experts || experts.is_dense)
                                   ? nullptr
                                   : "linear takes strided or unaligned rows through a copy";
  allow_fallback("linear", fallback);
  traced const trace_scope{"linear",
                           not_fused == nullptr ? "fused" : "decoded",
                           array_bytes(desc),
                           product.tokens,
                           stream,
                           fallback};
  back_end.run(context_opts, stream, [&](codec_call const& call) {
    if (!x_pitch) {
      strided_array const copy = pitched_scratch(given.x, product.tokens, product.x_pitch, call);
      back_end.copy_strided(pair_bytes(copy, x, given.x.shape, width), context_opts, stream);
      product.x = copy.data;
    }
    strided_array const y = y_pitch
                                ? strided_array{out}
                                : pitched_scratch(given.out, product.tokens, product.y_pitch, call);
    product.y = y.data;
    if (not_fused == nullptr || has_experts) align_frame(back_end, frame, entry, call);
    product_request request{desc, frame, product};
    if (has_experts)
      request.experts =
          dense_indices(back_end, context_opts, *given.experts, experts, desc.shape[0], call);
    if (not_fused == nullptr) {
      driver_on(back_end, entry)->multiply(request, call);
    } else if (has_experts) {
      decode_and_multiply_experts(back_end, request, call);
    } else {
      void* const weights = call.memory.scratch(max<u64>(array_bytes(desc), 1));
      decode_batch batch;
      batch.add(given.weights, given.owner, {weights, desc.dtype, desc.shape});
      back_end.decode(batch, context_opts, stream);
      back_end.multiply_dense(product, weights, call);
    }
    if (!y_pitch)
      back_end.copy_strided(pair_bytes(out, y, given.out.shape, width), context_opts, stream);
  });
}

}  // namespace
}  // namespace detail

void context::linear(array_view const& x, compressed_array const& weights,
                     std::optional<array_view> const& bias, mutable_array_view const& out,
                     stream_ref stream) const {
  detail::read_frame(*backend_, weights, stream, [&](frame_view const& view, detail::u32 owner) {
    detail::run_linear(*backend_, options_, {x, view, owner, bias, out}, stream);
  });
}

void context::linear(array_view const& x, frame_view const& weights,
                     std::optional<array_view> const& bias, mutable_array_view const& out,
                     stream_ref stream) const {
  detail::run_linear(*backend_, options_, {x, weights, 0, bias, out}, stream);
}

void context::linear_experts(array_view const& x, compressed_array const& weights,
                             array_view const& experts, mutable_array_view const& out,
                             stream_ref stream) const {
  detail::read_frame(*backend_, weights, stream, [&](frame_view const& view, detail::u32 owner) {
    detail::run_linear(*backend_, options_, {x, view, owner, std::nullopt, out, &experts}, stream);
  });
}

void context::linear_experts(array_view const& x, frame_view const& weights,
                             array_view const& experts, mutable_array_view const& out,
                             stream_ref stream) const {
  detail::run_linear(*backend_, options_, {x, weights, 0, std::nullopt, out, &experts}, stream);
}

}  // namespace gapless
