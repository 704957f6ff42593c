// The encoder's side of a dictionary (value_map.hpp): building one, and finding an element in it.
#pragma once

#include "codec/lossless/planner.hpp"
#include "codec/lossless/value_map.hpp"

namespace gapless::detail::lossless {

/// A bijection whose high bits are a hash. The encoder sorts its dictionary by this *key*.
constexpr u64 key_of(u64 element) { return element * 0x9E3779B97F4A7C15; }
constexpr u64 element_with_key(u64 key) { return key * 0xF1DE83E19937733D; }
static_assert(element_with_key(key_of(12345)) == 12345);

/// Finds an element in the encoder's dictionary. A hash table would not fit in shared memory beside
/// the workspaces. But the entries are in the order of their hashes, so the number of smaller
/// hashes that occur is nearly an entry's index, and a bitmap with prefix sums gives that.
class dictionary_index {
 public:
  static constexpr u32 hash_bits = 12;

  [[nodiscard]] static constexpr u32 hash_of(u64 element) {
    return static_cast<u32>(key_of(element) >> (64 - hash_bits));
  }

  /// All threads of a block call this.
  template <class Block>
  GAPLESS_INLINE void build(Block block, u8 const* dictionary, u32 entries) {
    block.for_each(words, [&](u32 i) {
      occurs_[i] = 0;
      if (i == 0) dictionary_ = dictionary;
    });
    block.for_each(entries + 1, [&](u32 i) {
      u32 const hash = i < entries ? hash_of(entry(i)) : 32 * words;
      u32 const before = i == 0 ? ~0U : hash_of(entry(i - 1));
      if (i < entries && hash != before) block.add(occurs_[hash / 32], 1U << hash % 32);
      for (u32 word = i == 0 ? 0 : before / 32 + 1; word <= hash / 32; ++word)
        first_[word] = static_cast<u16>(i);
    });
  }

  /// Returns false if it is not there.
  GAPLESS_INLINE bool find(u64 element, u32& index) const {
    u32 const hash = hash_of(element);
    u32 const end = first_[hash / 32 + 1];
    for (index = first_[hash / 32] + popcount(occurs_[hash / 32] & low_bits(hash % 32));
         index < end; ++index) {
      if (entry(index) == element) return true;
    }
    return false;
  }

 private:
  static constexpr u32 words = (1U << hash_bits) / 32;

  [[nodiscard]] GAPLESS_INLINE u64 entry(u32 index) const {
    assume_global(dictionary_);
    return load_u64_inline(dictionary_ + 8 * index);
  }

  u8 const* dictionary_;
  u32 occurs_[words];     // a bit for each hash
  u16 first_[words + 1];  // the first entry whose hash is in this word or a later one
};

/// The distinct elements of a sample, in the order of their keys.
///
/// It is a hash table with linear probing, in which a smaller key displaces a larger one. Its final
/// state does not depend on the order of the insertions (Shun and Blelloch, 2014).
class dictionary_builder {
 public:
  /// Returns the number of entries, or 0 if there would be too many.
  template <class Block>
  GAPLESS_INLINE u32 build(Block block, u8 const* input, u64 bytes, u32 width) {
    block.for_each(slot_count, [&](u32 i) {
      slots_[i] = empty;
      if (i == 0) entries_ = 0;
    });
    u32 const first_vecs = static_cast<u32>(min<u64>(paying_tiles, bytes / tile_bytes)) * tile_vecs;
    u32 const most = min(first_vecs, max_dictionary_entries);
    vec_sample const sample{input, bytes, static_cast<u32>(min<u64>(4096, bytes / vec_bytes / 2))};
    constexpr u32 at_once = 512;  // vectors, whose elements cannot fill the table
    for (u32 first = 0; first < first_vecs + sample.count; first += at_once) {
      block.for_each(at_once, [&](u32 i) {
        if (first + i >= first_vecs + sample.count) return;
        vec16 const value = first < first_vecs ? load_vec(input + (first + i) * vec_bytes)
                                               : sample.at(first + i - first_vecs);
        GAPLESS_UNROLL
        for (u32 word = 0; word < 4; ++word) {
          if (width == 4 || word < 2)
            insert(block, width == 4 ? value.word[word] : element<8>(value, word % 2));
        }
      });
      bool const is_over = entries_ > most;
      block.barrier();
      if (is_over) return 0;
    }
    return entries_;
  }

  /// Writes the entries and their padding.
  template <class Block>
  GAPLESS_INLINE void write(Block block, u8* dictionary) {
    block.for_each(parts, [&](u32 part) {
      u32 used = 0;
      for (u32 i = 0; i < part_slots; ++i) used += slots_[part * part_slots + i] != empty ? 1 : 0;
      used_[part] = used;
    });
    block.for_each(parts, [&](u32 part) {
      u32 index = 0;
      for (u32 earlier = 0; earlier < part; ++earlier) index += used_[earlier];
      for (u32 i = part * part_slots; i < (part + 1) * part_slots; ++i) {
        if (slots_[i] != empty) store_u64(dictionary + 8 * index++, element_with_key(slots_[i]));
      }
      if (part == parts - 1 && index % 2 != 0) store_u64(dictionary + 8 * index, 0);
    });
  }

 private:
  static constexpr u32 parts = 128;
  static constexpr u32 part_slots = 33;
  static constexpr u32 slot_count = parts * part_slots;  // one for each hash, and some to run over
  static constexpr u64 empty = ~u64{0};

  /// A key that finds no slot counts as too many.
  template <class Block>
  GAPLESS_INLINE void insert(Block block, u64 element) {
    u64 key = key_of(element);
    for (u32 i = dictionary_index::hash_of(element); i < slot_count && key != empty; ++i) {
      u64 const old = block.keep_least(slots_[i], key);
      if (old == empty) block.add(entries_, 1);
      if (old == empty || old == key) return;
      key = max(key, old);
    }
    block.add(entries_, max_dictionary_entries + 1);
  }

  u64 slots_[slot_count];
  u32 used_[parts];
  u32 entries_;
};

}  // namespace gapless::detail::lossless
