// Chooses a frame's value map (value_map.hpp), or none, from a sample of up to 512 vectors.
//
//   1. For each width, try every arithmetic map on a few elements, and keep the best.
//   2. Histogram the bit widths of the differences between neighbours, as they are and under that
//      map. One histogram shows the repeats, the usual range and the outliers.
//   3. Count the hashes seen once and more than once, and estimate from those how many distinct
//      elements the sample has missed (the Chao1 estimator).
//   4. Take the cheapest map if it promises to save over a third, or a quarter for a map that
//      scales. Patched tiles are slower to encode, so a frame that would gain less gets none.
//
// Invariants
//   - As in planner.hpp, every back end and every launch shape chooses the same map.
//   - A dictionary has every element of the first `paying_tiles`. Each of those then shrinks
//     to under half, which pays for it. So a frame with a dictionary is never over the largest
//     size.
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/lossless/dictionary.hpp"

namespace gapless::detail::lossless {

/// A smaller array is not worth the planning.
constexpr bool plans_a_map(u64 array_bytes) { return array_bytes >= tile_bytes; }

/// All threads of a block call `choose`. On a GPU the object is in shared memory.
class map_chooser {
 public:
  struct choices {
    value_map best;
    value_map without_dictionary;
  };

  template <class Block>
  GAPLESS_INLINE choices choose(Block block, u8 const* input, u64 bytes) {
    vec_sample const sample{
        input, bytes,
        static_cast<u32>(max<u64>(128, min<u64>(max_samples, bytes / vec_bytes / 16)))};
    block.for_each(max_samples, [&](u32 i) {
      vec16 const value = i < sample.count ? sample.at(i) : vec16{};
      clear(i);
      vecs_[i] = value;
    });
    block.for_each(2 * maps * trial_parts, [&](u32 i) {
      i < maps* trial_parts ? try_map<4>(block, i, sample.count)
                            : try_map<8>(block, i - maps * trial_parts, sample.count);
    });
    block.for_each(2 * maps, [&](u32 i) {
      width_stats& stats = stats_[i / maps];
      block.keep_least(stats.cheapest_map, u64{stats.map_costs[i % maps]} << 32 | i % maps);
    });
    block.for_each(2 * tally_parts, [&](u32 i) {
      i < tally_parts ? tally<4>(block, i, sample.count)
                      : tally<8>(block, i - tally_parts, sample.count);
    });
    block.for_each(4 * unmapped_bin, [&](u32 i) {
      u32 const histogram = i / unmapped_bin;
      try_bits(block, stats_[histogram / 2], histogram % 2, 4 << histogram / 2, i % unmapped_bin);
      if (i < 256) block.add(huffman_bits_, huffman_bits(i));
    });
    block.for_each(1, [&](u32) { chosen_ = decide(bytes); });
    return chosen_;
  }

 private:
  static constexpr u32 max_samples = 512;
  static constexpr u32 hash_words = max_samples;
  static constexpr u32 exponents = 16;
  static constexpr u32 maps = 3 * exponents;
  static constexpr u32 trial_parts = 4;
  static constexpr u32 part_trials = 8;
  static constexpr u32 tally_parts = 256;
  static constexpr u32 unmapped_bin = 65;
  static constexpr u32 bins = 66;
  static constexpr u32 bit = 16;  // costs are counted in 16ths of a bit

  struct width_stats {
    u32 map_costs[maps];
    u64 cheapest_map;      ///< Its cost, above its number.
    u32 steps[2][bins];    ///< By the bit width of a difference: as they are, and under that map.
    u32 seen[hash_words];  ///< A bit for each hash.
    u32 seen_again[hash_words];
    u32 elements;
    u32 zeros;
    u32 distinct;  ///< Hashes.
    u32 repeated;  ///< Those that occur again, other than in a run.

    // For each element.
    u64 patched_costs[2];
    u32 packed_cost;
    u32 changes;  ///< The share of the elements that differ from the one before, in 256ths.

    [[nodiscard]] GAPLESS_INLINE value_map map(u32 width) const {
      auto const number = static_cast<u32>(cheapest_map);
      return {static_cast<u8>(width), static_cast<map_kind>(number / exponents),
              static_cast<u8>(number % exponents), 0, 0};
    }
  };

  GAPLESS_INLINE void clear(u32 i) {
    GAPLESS_UNROLL
    for (width_stats& stats : stats_) {
      stats.seen[i] = stats.seen_again[i] = 0;
      if (i < bins) stats.steps[0][i] = stats.steps[1][i] = 0;
      if (i < maps) stats.map_costs[i] = 0;
      if (i != 0) continue;
      stats.elements = stats.zeros = stats.distinct = stats.repeated = 0;
      stats.cheapest_map = ~u64{0};
      stats.patched_costs[0] = stats.patched_costs[1] = ~0U / 4;
    }
    if (i < 256) byte_counts_[i] = 0;
    if (i == 0) huffman_bits_ = 0;
  }

  static GAPLESS_INLINE bool is_nan(u64 element, u32 width) {
    return width == 8 ? element << 1 > u64{0x7FF} << 53
                      : static_cast<u32>(element) << 1 > 0xFFU << 24;
  }

  /// Nearly any float is a decimal whose integer is as long as its significand. Those do not count.
  template <u32 Width>
  static GAPLESS_INLINE bool maps_by_design(scaler<Width> const& scale, unsigned_of<Width> element,
                                            unsigned_of<Width>& integer) {
    constexpr u32 most_bits = Width == 8 ? 50 : 23;
    return scale.find_integer(element, integer) &&
           (!scale.is_real() || common::zigzag_within(integer, 8 * Width) >> most_bits == 0);
  }

  /// The cost of a map is the bits of the integers that it finds, and more for each that it does
  /// not.
  template <u32 Width, class Block>
  GAPLESS_INLINE void try_map(Block block, u32 trial, u32 samples) {
    // A warp's lanes all try one kind of map.
    u32 const part = trial / exponents % trial_parts;
    u32 const map = trial / (exponents * trial_parts) * exponents + trial % exponents;
    if (map % exponents > value_map::max_exponent(Width)) {
      block.add(stats_[Width / 8].map_costs[map], 1 << 20);
      return;
    }
    scaler<Width> const scale{static_cast<map_kind>(map / exponents), map % exponents};
    u32 cost = 0;
    GAPLESS_NO_UNROLL
    for (u32 i = 0; i < part_trials; ++i) {
      u32 const index = (part * part_trials + i) * samples / (trial_parts * part_trials);
      auto const value = element<Width>(vecs_[index], 0);
      unsigned_of<Width> integer = 0;
      bool const is_mapped = maps_by_design(scale, value, integer);
      if (!is_nan(value, Width) || map < exponents)
        cost += is_mapped ? bit_width(common::zigzag_within(integer, 8 * Width)) : 12 * Width;
    }
    block.add(stats_[Width / 8].map_costs[map], cost);
  }

  /// Vectors of zeros, and pairs with a zero, are not counted. The sparse modes will remove them.
  template <u32 Width, class Block>
  GAPLESS_INLINE void tally(Block block, u32 part, u32 samples) {
    using bits = unsigned_of<Width>;
    constexpr u32 count = vec_bytes / Width;
    width_stats& stats = stats_[Width / 8];
    value_map const map = stats.map(Width);
    scaler<Width> const scale{map.kind, map.exponent};
    bool const has_map = scale.is_real() || map.exponent != 0;
    u32 elements = 0;
    u32 zeros = 0;
    u32 distinct = 0;
    u32 repeated = 0;
    GAPLESS_NO_UNROLL
    for (u32 index = part; index < samples; index += tally_parts) {
      vec16 const value = vecs_[index];
      if ((value.word[0] | value.word[1] | value.word[2] | value.word[3]) == 0) continue;
      elements += count;
      if constexpr (Width == 4) {  // one byte of each word, from each position in turn
        GAPLESS_UNROLL
        for (u32 i = 0; i < 4; ++i)
          block.add(byte_counts_[value.word[i] >> (index + i) % 4 * 8 & 0xFF], 1);
      }
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) {
        zeros += element<Width>(value, i) == 0 ? 1 : 0;
        if (i != 0 && element<Width>(value, i) == element<Width>(value, i - 1)) continue;
        auto const hash = static_cast<u32>(key_of(element<Width>(value, i)) >> 50);
        u32 const flag = 1U << hash % 32;
        if ((block.fetch_or(stats.seen[hash / 32], flag) & flag) == 0) {
          ++distinct;
        } else if ((block.fetch_or(stats.seen_again[hash / 32], flag) & flag) == 0) {
          ++repeated;
        }
      }
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; i += 2) {
        bits const first = element<Width>(value, i);
        bits const second = element<Width>(value, i + 1);
        if (first == 0 || second == 0) continue;
        block.add(stats.steps[0][bit_width(common::zigzag_within<bits>(second - first, 8 * Width))],
                  1);
        if (!has_map || (scale.is_real() && (is_nan(first, Width) || is_nan(second, Width))))
          continue;
        bits integers[2] = {};
        bool const are_mapped =
            maps_by_design(scale, first, integers[0]) && maps_by_design(scale, second, integers[1]);
        block.add(stats.steps[1][are_mapped ? bit_width(common::zigzag_within<bits>(
                                                  integers[1] - integers[0], 8 * Width))
                                            : unmapped_bin],
                  1);
      }
    }
    block.add(stats.elements, elements);
    block.add(stats.zeros, zeros);
    block.add(stats.distinct, distinct);
    block.add(stats.repeated, repeated);
  }

  /// About what a Huffman code of the bytes would spend on those that have one value.
  [[nodiscard]] GAPLESS_INLINE u32 huffman_bits(u32 value) const {
    u32 const count = byte_counts_[value];
    return count == 0 ? 0 : count * max(bit_width(stats_[0].elements * 3 / 2 / count) - 1, 1);
  }

  /// Finds what fields of `bits` would cost, from the histogram `which`.
  template <class Block>
  static GAPLESS_INLINE void try_bits(Block block, width_stats& stats, u32 which, u32 width,
                                      u32 bits) {
    u32 const(&steps)[bins] = stats.steps[which];
    u32 pairs = steps[unmapped_bin];
    u32 outside = 0;
    u32 widest = 0;
    GAPLESS_UNROLL_BY(5)
    for (u32 i = 0; i < unmapped_bin; ++i) {
      pairs += steps[i];
      outside += i > bits ? steps[i] : 0;
      widest = steps[i] != 0 ? i : widest;
    }
    if (which == 0 && bits == 0) {
      // With no pair that differs, distinct elements are in runs whose ends no pair has met.
      u32 const packed =
          widest == 0 && stats.distinct > 1 + min(stats.zeros, 1) ? 8 * width : widest;
      u32 const present = bit * (stats.elements - stats.zeros) * packed / max(stats.elements, 1);
      stats.packed_cost = min(packed * bit, bit + present);
      stats.changes = pairs == 0 ? 256 : 256 * (pairs - steps[0]) / pairs;
    }
    if (pairs == 0 || bits > widest) return;

    // One odd element spoils a pair, so a few spoiled pairs stand for half that share of elements.
    auto const odd_ones = [&](u32 spoiled) { return spoiled * (pairs + spoiled) / (2 * pairs); };
    u32 const exceptions = odd_ones(outside) * widest + odd_ones(steps[unmapped_bin]) * 8 * width;
    u32 const fields = min(pairs * max(bits, 1), pairs + (pairs - steps[0]) * bits);
    block.keep_least(stats.patched_costs[which], (fields + exceptions) * bit / pairs);
  }

  [[nodiscard]] GAPLESS_INLINE choices decide(u64 bytes) const {
    if (stats_[0].elements == 0) return {};
    // Costs are now for 8 bytes.
    u32 const packed = min(2 * stats_[0].packed_cost, stats_[1].packed_cost);
    u32 const worthwhile = packed * 5 / 8;
    u32 const huffman = 8 * bit * huffman_bits_ / stats_[0].elements;
    u32 least = min(packed * 3 / 4, huffman);
    value_map best{};
    for (u32 w = 2; w-- > 0;) {
      for (u32 which = 0; which < 2; ++which) {
        u32 const cost = static_cast<u32>(stats_[w].patched_costs[which]) * (2 - w);
        if (cost < least && (which != 0 || cost < worthwhile)) {
          least = cost;
          best = which == 0 ? value_map{static_cast<u8>(4 << w), map_kind::multiple, 0, 0, 0}
                            : stats_[w].map(4 << w);
        }
      }
    }

    choices chosen{best, best};
    least = best.width != 0 ? least * 3 / 4 : worthwhile;
    // Bytes of few values, such as booleans, also make few words. They need no dictionary.
    least = min(least, huffman * 3 / 4);
    for (u32 w = 2; w-- > 0;) {
      width_stats const& stats = stats_[w];
      // One common element, such as zero or NaN, says nothing about how many others there are.
      u32 const singles = stats.distinct - stats.repeated;
      if (stats.repeated < 2 || singles > 4 * (stats.repeated - 1)) continue;
      u32 const entries = stats.distinct + singles * singles / (2 * stats.repeated);
      u32 const index = bit_width(entries) * bit;
      auto const shared = static_cast<u32>(u64{entries} * 64 * bit * 8 / bytes);
      u32 const cost = min(index, bit + index * stats.changes / 256) * (2 - w) + shared;
      if (cost >= least) continue;
      least = cost;
      chosen.best = {static_cast<u8>(4 << w), map_kind::dictionary, 0, 0, 0};
    }
    return chosen;
  }

  vec16 vecs_[max_samples];
  width_stats stats_[2];  // for the widths 4 and 8
  choices chosen_;
  u32 byte_counts_[256];
  u32 huffman_bits_;  // for the counted bytes
};

/// On a GPU it is in shared memory.
union map_planner {
  map_chooser chooser;
  dictionary_builder builder;

  /// All threads of a block call this. It writes the dictionary if the map has one.
  template <class Block>
  GAPLESS_INLINE value_map plan(Block block, u8 const* input, u64 bytes, u8* dictionary) {
    auto [best, without_dictionary] = chooser.choose(block, input, bytes);
    if (best.kind != map_kind::dictionary) return best;
    block.barrier();
    best.entries = builder.build(block, input, bytes, best.width);
    if (best.entries == 0) return without_dictionary;
    builder.write(block, dictionary);
    return best;
  }
};

}  // namespace gapless::detail::lossless
