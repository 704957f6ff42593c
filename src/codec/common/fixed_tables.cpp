#include "codec/common/fixed_tables.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "codec/common/tans_counts.hpp"

namespace gapless::detail::common {
namespace {

consteval short_cosines all_short_cosines() {
  short_cosines all{};
  for (u32 length = 1; length < 16; ++length) {
    for (u32 frequency = 0; frequency < length; ++frequency) {
      for (u32 sample = 0; sample < length; ++sample) {
        float const weight = cosine_weight(length, frequency, sample);
        all.forward[length].weights[sample][frequency] = weight;
        all.inverse[length].weights[frequency][sample] = weight;
      }
    }
  }
  return all;
}

/// The `nth` of a symbol's states.
struct occurrence {
  u32 symbol;
  u32 nth;
};

/// Spreads each symbol's states as evenly as possible: state n of f sorts at (n + 1/2) / f.
std::vector<occurrence> spread_symbols(u8 const (&counts)[tans_symbols]) {
  std::vector<occurrence> states;
  for (u32 symbol = 0; symbol < tans_symbols; ++symbol) {
    for (u32 nth = 0; nth < counts[symbol]; ++nth) states.push_back({symbol, nth});
  }
  std::ranges::sort(states, [&](occurrence a, occurrence b) {
    return std::pair{(2 * a.nth + 1) * counts[b.symbol], a.symbol} <
           std::pair{(2 * b.nth + 1) * counts[a.symbol], b.symbol};
  });
  return states;
}

/// The shift that brings `count` into 256 to 511.
u32 nb_bits_for(u32 count) { return table_log + 1 - bit_width(count); }

void build_tans_tables(u8 const (&counts)[tans_symbols], decode_table& decoder,
                       encode_table& encoder) {
  constexpr u32 last = tans_symbols - 1;
  std::array<u32, tans_symbols> first{};
  for (u32 symbol = 0, sum = 0; symbol < tans_symbols; sum += counts[symbol++]) first[symbol] = sum;

  for (u32 symbol = 0; symbol < tans_symbols; ++symbol) {
    u32 const coded = counts[symbol] == 0 ? last : symbol;
    u32 const count = counts[coded];
    u32 const nb_bits = nb_bits_for(count);
    encoder.symbol_tt[symbol] = ((nb_bits << 9) - (count << nb_bits) + tans_states) << 16 |
                                (coded == last ? encode_table::escape_flag : 0) |
                                (tans_states + first[coded] - count);
  }

  u32 state = 0;
  for (auto const [symbol, nth] : spread_symbols(counts)) {
    u32 const rest = counts[symbol] + nth;
    u32 const nb_bits = nb_bits_for(rest);
    decoder.entries[state] =
        static_cast<u16>(rest << nb_bits << 8 | (symbol - 7) % 16 << 4 | nb_bits);
    encoder.state_table[first[symbol] + nth] = static_cast<u8>(state++);
  }
}

}  // namespace

fixed_tables const& host_tables() {
  static constexpr short_cosines cosines = all_short_cosines();
  static fixed_tables const* const built = [] {
    auto* const tables = new fixed_tables{{}, {}, cosines};
    for (u32 i = 0; i < tans_tables; ++i) {
      build_tans_tables(normalised_counts[i], tables->decode.tables[i], tables->encode.tables[i]);
    }
    return tables;
  }();
  return *built;
}

}  // namespace gapless::detail::common
