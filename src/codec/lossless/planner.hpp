// Builds a frame's code book: a length-limited Huffman code, by package-merge (Larmore and
// Hirschberg, 1990). It works from a sample, so that the whole input is read only once.
//
//   1. Histogram the symbols of up to 4096 vectors, for each symbol width of 1, 2, 4 and 8 bytes.
//   2. Pick the width with the smallest estimated size, or no code if none saves enough.
//   3. Sort that width's symbols by count, and find the optimal code lengths of at most 11 bits.
//
// Invariants
//   - The sampled positions depend only on the array's size, and all arithmetic is in integers, so
//     every back end and every launch shape builds the same book.
//   - Every byte can be coded: a symbol that the sample missed is written after the escape code.
#pragma once

#include "codec/lossless/code_book.hpp"
#include "codec/lossless/symbols.hpp"
#include "frame/checksum.hpp"

namespace gapless::detail::lossless {

/// Stratified sampling: divides the input into equal stretches, and takes one vector from each. Its
/// position in the stretch is hashed, so that periodic data does not alias.
struct vec_sample {
  u8 const* input;
  u32 count;  ///< At most the input's vectors.
  u64 stretch;
  u32 remainder;

  GAPLESS_INLINE vec_sample(u8 const* data, u64 bytes, u32 vecs)
      : input{data},
        count{vecs},
        stretch{bytes / vec_bytes / vecs},
        remainder{static_cast<u32>(bytes / vec_bytes % vecs)} {}

  [[nodiscard]] GAPLESS_INLINE vec16 at(u32 i) const {
    u64 const start = i * stretch + i * remainder / count;
    u64 const scatter = (word_checksum(0, i) >> 40) * stretch >> 24;
    return load_vec(input + (start + scatter) * vec_bytes);
  }
};

/// All threads of a block call each member that takes a `Block`. On a GPU the object is in shared
/// memory.
class planner {
 public:
  static constexpr u32 widths = 4;  ///< Symbol widths 1, 2, 4 and 8, by their logarithm.

  /// One block's part of a sample that several blocks take together. Their histograms are then
  /// summed.
  struct sample_share {
    u32 index = 0;
    u32 blocks = 1;
    u32 threads = 1;  ///< In each block.
  };

  static constexpr u32 histogram_bins = widths * symbol_count;

  /// Starts from histograms that were taken elsewhere: count(i) is the value of `bin(i)`.
  template <class Block, class Count>
  GAPLESS_INLINE void start_from(Block block, Count const& count) {
    block.for_each(histogram_bins, [&](u32 i) {
      bin(i) = count(i);
      if (i < widths) seen_[i] = cost_[i] = 0;
      if (i != 0) return;
      seen_symbols_ = 0;
      last_unseen_ = 0;
    });
  }

  /// Zeros are not counted, since the sparse and constant modes will remove them.
  template <class Block>
  GAPLESS_INLINE void take_sample(Block block, u8 const* input, u64 bytes, sample_share share) {
    start_from(block, [](u32) { return 0U; });
    u64 const vecs = bytes / vec_bytes;
    auto const samples =
        static_cast<u32>(min(vecs, max<u64>(min_samples, min<u64>(max_samples, vecs / 8))));
    vec_sample const spread{input, bytes, samples};
    auto const sample = [&](u32 i) { return i < samples ? spread.at(i) : vec16{}; };

    constexpr u32 at_once = 4;  // the most loads that a thread has in flight
    u32 const groups = max(ceil_div(samples, at_once * share.blocks), share.threads);
    block.for_each(groups, [&](u32 group) {
      vec16 values[at_once];
      GAPLESS_UNROLL
      for (u32 i = 0; i < at_once; ++i)
        values[i] = sample((i * share.blocks + share.index) * groups + group);
      GAPLESS_UNROLL
      for (vec16 const& value : values) {
        if ((value.word[0] | value.word[1] | value.word[2] | value.word[3]) == 0) continue;
        count_symbols<1>(block, value, counts_[0]);
        count_symbols<2>(block, value, counts_[1]);
        count_symbols<4>(block, value, counts_[2]);
        count_symbols<8>(block, value, counts_[3]);
      }
    });
  }

  /// Bin `i` of the four histograms, which lie one after another in order of width.
  [[nodiscard]] GAPLESS_INLINE u32& bin(u32 i) {
    return counts_[i / symbol_count][i % symbol_count];
  }

  template <class Block>
  GAPLESS_INLINE void plan(Block block, code_book& book) {
    u32 const best = cheapest_width(block);
    if (best == widths) {
      block.for_each(1, [&](u32) { book = {}; });
      return;
    }
    u32 const leaves = sort_symbols(block, best);
    package_merge(block, leaves);
    write_book(block, leaves, 1U << best, book);
  }

 private:
  static constexpr u32 min_samples = 256;
  static constexpr u32 max_samples = 4096;
  static constexpr u32 bit = 256;  // costs are counted in 256ths of a bit

  /// log2(value) in units of `bit`, to within a hundredth.
  static GAPLESS_INLINE u32 log2_of(u32 value) {
    u32 const whole = bit_width(value) - 1;
    u32 const fraction = value << (31 - whole) >> 23 & 0xFF;
    return whole * bit + fraction + fraction * (bit - fraction) * 89 / (bit * bit);
  }

  template <u32 Width, class Block>
  GAPLESS_INLINE void count_symbols(Block block, vec16 const& value, u32 (&counts)[symbol_count]) {
    vec16 const rotated = symbols<Width>::rotate(value);
    GAPLESS_UNROLL
    for (u32 i = 0; i < symbols<Width>::per_vec; ++i) {
      if (Width == 1 || element<Width>(value, i) != 0) {
        block.add(counts[symbols<Width>::at(rotated, i)], 1);
      }
    }
  }

  /// The logarithm of the symbol width at which the sample's estimated size is smallest, or
  /// `widths` if none saves more than an eighth of a bit per byte. The estimate is the symbols'
  /// entropy, at no less than one bit each, plus the raw bytes and a mask bit for each zero.
  template <class Block>
  GAPLESS_INLINE u32 cheapest_width(Block block) {
    constexpr u32 parts = 32;  // a part sums every 32nd count, which keeps the atomics few
    block.for_each(widths * parts, [&](u32 i) {
      u32 seen = 0;
      for (u32 s = i % parts; s < symbol_count; s += parts) seen += counts_[i / parts][s];
      block.add(seen_[i / parts], seen);
    });
    block.for_each(widths * parts, [&](u32 i) {
      u32 const w = i / parts;
      u32 cost = 0;
      for (u32 s = i % parts; s < symbol_count; s += parts) {
        u32 const count = counts_[w][s];
        if (count != 0) cost += count * max(bit, log2_of(seen_[w]) - log2_of(count));
      }
      block.add(cost_[w], cost);
    });

    u32 const sample_bytes = seen_[0];
    u32 best = widths;
    u32 best_cost = sample_bytes * (8 * bit - bit / 8);
    for (u32 w = 0; w < widths; ++w) {
      u32 const mask_cost = seen_[w] < sample_bytes >> w ? (sample_bytes >> w) - seen_[w] : 0;
      u32 const cost = cost_[w] + (seen_[w] * 8 * ((1U << w) - 1) + mask_cost) * bit;
      if (cost < best_cost) {
        best = w;
        best_cost = cost;
      }
    }
    return best;
  }

  /// Sorts the *leaves* by count, with one thread finding each one's position, and returns how many
  /// there are. They are the symbols that get a code: those that were seen, and the escape, which
  /// comes first. It is the last unseen symbol or, if there is none, the rarest.
  template <class Block>
  GAPLESS_INLINE u32 sort_symbols(Block block, u32 w) {
    block.for_each(symbol_count, [&](u32 symbol) {
      // Zeros too few for a sparse tile still need a code, though not the shortest.
      u32 const zeros = min((seen_[0] >> w) - seen_[w], seen_[w] / 16);
      u32 const count = counts_[w][symbol] + (symbol == 0 ? zeros : 0);
      lengths_[symbol] = 0;
      if (count == 0) return block.keep_most(last_unseen_, symbol);
      keys_[block.add(seen_symbols_, 1)] = count << 8 | symbol;
    });
    u32 const seen = seen_symbols_;
    u32 const escapes = seen < symbol_count ? 1 : 0;
    block.for_each(seen + escapes, [&](u32 i) {
      u32 const key = i < seen ? keys_[i] : 1 << 8 | last_unseen_;  // the escape weighs 1
      u32 position = escapes;
      GAPLESS_UNROLL_BY(8)
      for (u32 other = 0; other < seen; ++other) position += keys_[other] < key ? 1 : 0;
      position = i < seen ? position : 0;
      leaf_symbols_[position] = static_cast<u8>(key);
      leaf_weights_[position] = {key >> 8, 0};
    });
    return seen + escapes;
  }

  /// A package is two neighbouring items of a level. A leaf is held as its weight and a zero, so
  /// that the threads of a warp search both kinds of list with the same instructions.
  struct alignas(8) weight_pair {
    u32 of[2];

    [[nodiscard]] GAPLESS_INLINE u32 sum() const { return of[0] + of[1]; }
  };

  /// How many of the `count` ascending weights lie below `limit`. It is a 4-ary search, whose
  /// probes overlap. `first_step` is a power of 4 that is more than a quarter of `count`.
  static GAPLESS_INLINE u32 count_below(weight_pair const* list, u32 count, u32 limit,
                                        u32 first_step) {
    u32 below = 0;
    GAPLESS_NO_UNROLL
    for (u32 step = first_step; step != 0; step /= 4) {
      u32 passed = 0;
      GAPLESS_UNROLL
      for (u32 probe = 1; probe < 4; ++probe) {
        u32 const end = below + probe * step;
        u32 const weight = end <= count ? load<weight_pair>(list + end - 1).sum() : ~0U;
        passed += weight < limit ? 1 : 0;
      }
      below += passed * step;
    }
    return below;
  }

  /// There is one level for each bit of the length limit. A level merges the leaves with the
  /// packages of the level before. The merge is parallel: each item finds its output position by a
  /// search in the other list.
  template <class Block>
  GAPLESS_INLINE void package_merge(Block block, u32 leaves) {
    u32 const first_step = 1U << (bit_width(leaves) - 1) / 2 * 2;
    u32 packages = 0;
    GAPLESS_NO_UNROLL
    for (u32 level = 0; level < max_code_bits; ++level) {
      weight_pair const* const earlier = merged_[(level + 1) % 2];
      block.for_each(leaves + packages, [&](u32 item) {
        bool const is_leaf = item < leaves;
        u32 const index = is_leaf ? item : item - leaves;
        u32 const weight = load<weight_pair>((is_leaf ? leaf_weights_ : earlier) + index).sum();
        u32 const others =
            count_below(is_leaf ? earlier : leaf_weights_, is_leaf ? packages : leaves,
                        is_leaf ? weight : weight + 1, first_step);
        u32 const position = index + others;
        merged_[level % 2][position / 2].of[position % 2] = weight;
        leaves_through_[level][position] = static_cast<u16>(is_leaf ? index + 1 : others);
      });
      packages = (leaves + packages) / 2;
    }
  }

  /// For n leaves, the optimal code selects the first 2n - 2 items of the last level and,
  /// recursively, the items in the selected packages. A leaf's code length is the number of levels
  /// at which it is selected.
  template <class Block>
  GAPLESS_INLINE void write_book(Block block, u32 leaves, u32 width, code_book& book) {
    block.for_each(leaves, [&](u32 leaf) {
      u32 length = 0;
      u32 taken = 2 * leaves - 2;
      for (u32 level = max_code_bits; level-- > 0 && taken > 0;) {
        u32 const leaves_taken = leaves_through_[level][taken - 1];
        length += leaf < leaves_taken ? 1 : 0;
        taken = 2 * (taken - leaves_taken);
      }
      lengths_[leaf_symbols_[leaf]] = static_cast<u8>(length);
    });
    block.for_each(symbol_count / 2, [&](u32 i) {
      book.lengths[i] = static_cast<u8>(lengths_[2 * i] | lengths_[2 * i + 1] << 4);
      if (i < sizeof book.reserved) book.reserved[i] = 0;
      if (i > 0) return;
      book.map = {};
      book.symbol_width = static_cast<u8>(width);
      book.escape = leaf_symbols_[0];
    });
  }

  u32 counts_[widths][symbol_count];
  u32 seen_[widths];
  u32 cost_[widths];
  u32 seen_symbols_;
  u32 last_unseen_;
  alignas(vec16) u32 keys_[symbol_count];  // count << 8 | symbol, in no particular order
  u8 leaf_symbols_[symbol_count];
  u8 lengths_[symbol_count];  // by symbol
  weight_pair leaf_weights_[symbol_count];
  weight_pair merged_[2][symbol_count];
  u16 leaves_through_[max_code_bits][2 * symbol_count];  // a level's running count of leaves
};

/// Writes the parts of a frame that belong to no tile: the code book, and the word that pads the
/// index. Returns their partial checksum. With `skips_map`, the value map is someone else's to
/// write.
template <class Warp>
GAPLESS_INLINE u64 write_book_and_padding(Warp warp, code_book const& book, u8* frame,
                                          frame_layout layout, bool skips_map) {
  constexpr u32 book_words = code_book_bytes / 8;
  typename Warp::template lanes<u64> partial_checksum{};
  warp.each([&](u32 lane) {
    bool const in_book = lane < book_words && layout.has_code_book() && (lane != 1 || !skips_map);
    bool const is_padding = lane == book_words && layout.tiles() % 2 != 0;
    if (!in_book && !is_padding) return;
    u64 const at = in_book ? layout.header_bytes + 8 * lane : layout.entry_at(layout.tiles());
    u64 const word = in_book ? load<u64>(reinterpret_cast<u8 const*>(&book) + 8 * lane) : 0;
    store_u64(frame + at, word);
    partial_checksum[lane] = word_checksum(word, at / 8);
  });
  return warp.sum([&](u32 lane) { return partial_checksum[lane]; });
}

}  // namespace gapless::detail::lossless
