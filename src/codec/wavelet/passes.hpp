// The codec is a sequence of *passes* over a batch of bricks, written once for both back ends.
//
// A pass is a function object that a kernel can take by value. It is divided into *work items*,
// which share nothing except atomic updates. A `Runner` runs passes in order, on threads or as
// kernels:
//
//   clear(data, bytes)            zeroes memory
//   by_warps(pass, work_items)    calls pass(warp, memory, work_index), which may return a fault
//   by_blocks(pass, work_items)   calls pass(block, memory, work_index); see lifting.hpp
//   concurrent_blocks()           says how many blocks can run at once
//
// A pass names the type of its `memory`, which on a GPU is shared memory. If it also names a tANS
// `table` type, it is called as pass(warp, memory, tables, work_index).
#pragma once

#include "codec/common/fixed_tables.hpp"
#include "codec/common/limits.hpp"
#include "codec/common/scaling.hpp"
#include "codec/common/workspace.hpp"
#include "codec/wavelet/bricks.hpp"
#include "codec/wavelet/pyramid.hpp"
#include "gapless/error.hpp"

namespace gapless::detail::wavelet {

struct no_memory {};

template <class Pass>
concept has_coder = requires { typename Pass::table; };

template <class Pass>
constexpr decltype(auto) coders_for(common::fixed_tables const& all) {
  if constexpr (!has_coder<Pass>) {
    return no_memory{};
  } else if constexpr (std::is_same_v<typename Pass::table, common::encode_table>) {
    return (all.encode);
  } else {
    return (all.decode);
  }
}

template <class Table>
struct pass_tables {
  common::table_set<Table> const& coders;
  common::short_cosines const& cosines;
};

/// Calls a warp's pass, whichever form it has.
template <class Pass, class Warp, class Coders>
GAPLESS_INLINE errc run_item(Pass const& pass, Warp warp, typename Pass::memory& memory,
                             Coders const& coders, common::short_cosines const& cosines,
                             u32 work_index) {
  auto const call = [&] {
    if constexpr (has_coder<Pass>) {
      return pass(warp, memory, {coders, cosines}, work_index);
    } else {
      return pass(warp, memory, work_index);
    }
  };
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    return errc::ok;
  } else {
    return call();
  }
}

/// What the passes know of a brick. The first pass fills it in.
struct brick_state {
  volume values{};
  brick_scaling scaling{};
  common::value_limits limits{};
  double step{};
  u32 number{};
  bool is_skipped{};  ///< The frame is damaged, or a region keeps nothing here.

  // Only the decoder uses these.
  u32 version{};
  u64 page_bytes{};  ///< An upper limit on the total length of the frame's pages.

  // Only the encoder uses these. Passes update the integers atomically.
  double bound{};
  u64 needs_copy{};     ///< It has masked values, or a format that is not plain.
  value_range range{};  ///< Of the values that are not masked.
  u64 energy[2]{};      ///< The sum over a sample, and the sum of the squares.
  u64 bytes{};          ///< Of its payloads and their sizes.
};

/// The fixups that a tile of values needs. A cell in the correction mask is corrected, downwards if
/// it is in the sign mask too. A cell that is only in the sign mask is stored exactly.
struct fixup_masks {
  common::cell_mask correction_mask;
  common::cell_mask sign_mask;
};

/// What every pass is given.
struct batch_work {
  brick_state* bricks{};
  u8* coefficients{};
  u64 brick_bytes{};  ///< Of coefficients.
  u8* frame{};
  frame_layout layout{};
  box extents{};
  u32 count{};
  u32 dimensions{};
  u32 band_tiles{};
  u32 value_tiles{};
  fill_set fills{};
  value_kind kind{};

  [[nodiscard]] constexpr u32 width() const { return kind.width; }
  [[nodiscard]] constexpr u32 real_width() const { return kind.real_width(); }
  [[nodiscard]] constexpr volume in_scratch(u32 brick, scratch_box const& place) const {
    return place.in(coefficients + brick * brick_bytes, real_width());
  }
};

/// Splits a work index into a brick and an index within it, where every brick has `each` items.
struct brick_part {
  u32 brick;
  u32 index;

  constexpr brick_part(u32 work_index, u32 each)
      : brick{work_index / each}, index{work_index % each} {}
};

/// Calls `body` with a value of the type that `kind` is worked in.
template <class Body>
GAPLESS_INLINE auto with_real(value_kind kind, Body const& body) {
  return kind.real_width() == 8 ? body(double{}) : body(float{});
}

/// That of coefficients in scratch.
template <class Real>
constexpr value_kind kind_of() {
  return {sizeof(Real) == 8 ? dtype::float64 : dtype::float32, sizeof(Real)};
}

}  // namespace gapless::detail::wavelet
