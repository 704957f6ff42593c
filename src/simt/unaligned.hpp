// Access to a caller's memory, which may have any alignment. No byte outside the range is touched.
#pragma once

#include "simt/portable.hpp"

namespace gapless::detail {

#ifdef __CUDACC__

/// The widest access, up to 8 bytes, that `address` allows.
GAPLESS_INLINE u32 alignment_of(void const* address) {
  auto const low = static_cast<u32>(reinterpret_cast<std::uintptr_t>(address)) | 8;
  return low & (0 - low);
}

/// Reads the first `bytes` of a vector with narrow loads. The rest is zero.
GAPLESS_INLINE vec16 load_unaligned(u8 const* address, u32 bytes) {
  return with_width(bytes == vec_bytes ? alignment_of(address) : 1, [&](auto width) {
    vec16 value{};
    GAPLESS_UNROLL
    for (u32 i = 0; i < vec_bytes / width; ++i) {
      if (i * width < bytes) {
        put_element<width>(value, i, load<unsigned_of<width>>(address + i * width));
      }
    }
    return value;
  });
}

/// The same out of line, so that a caller's aligned path stays short.
GAPLESS_OUTLINE vec16 load_partial(u8 const* address, u32 bytes) {
  return load_unaligned(address, bytes);
}

/// Writes the first `bytes` of a vector.
GAPLESS_OUTLINE void store_partial(u8* address, vec16 value, u32 bytes) {
  with_width(bytes == vec_bytes ? alignment_of(address) : 1, [&](auto width) {
    GAPLESS_UNROLL
    for (u32 i = 0; i < vec_bytes / width; ++i) {
      if (i * width < bytes) store(address + i * width, element<width>(value, i));
    }
  });
}

/// Whether `load` and `store` can move a T at this address.
template <class T>
GAPLESS_INLINE bool is_directly_accessible(void const* address) {
  return is_aligned<T>(address);
}

#else

GAPLESS_INLINE vec16 load_partial(u8 const* address, u32 bytes) {
  vec16 value{};
  std::memcpy(&value, address, bytes);
  return value;
}

GAPLESS_INLINE void store_partial(u8* address, vec16 value, u32 bytes) {
  std::memcpy(address, &value, bytes);
}

template <class T>
GAPLESS_INLINE bool is_directly_accessible(void const* /*address*/) {
  return true;
}

#endif

GAPLESS_INLINE vec16 load_vec(u8 const* address) {
  return is_directly_accessible<vec16>(address) ? load<vec16>(address)
                                                : load_partial(address, vec_bytes);
}

GAPLESS_INLINE void store_vec(u8* address, vec16 const& value) {
  if (is_directly_accessible<vec16>(address)) {
    store(address, value);
  } else {
    store_partial(address, value, vec_bytes);
  }
}

GAPLESS_INLINE u64 load_u64(u8 const* address) {
  return is_directly_accessible<u64>(address) ? load<u64>(address)
                                              : element<8>(load_partial(address, 8), 0);
}

/// This and the next make no function call, so they cause no spills in a kernel that uses all its
/// registers.
GAPLESS_INLINE u64 load_u64_inline(u8 const* address) {
  if (is_directly_accessible<u64>(address)) return load<u64>(address);
  u64 value = 0;
  GAPLESS_NO_UNROLL
  for (u32 i = 8; i-- > 0;) value = value << 8 | address[i];
  return value;
}

GAPLESS_INLINE void store_u64(u8* address, u64 value) {
  if (is_directly_accessible<u64>(address)) return store(address, value);
  GAPLESS_NO_UNROLL
  for (u32 i = 0; i < 8; ++i, value >>= 8) address[i] = static_cast<u8>(value);
}

}  // namespace gapless::detail
