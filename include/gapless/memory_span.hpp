// Bytes in any kind of memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>

namespace gapless {

/// Where bytes are, which decides the route of a copy.
enum class memory_kind : std::uint8_t {
  unknown = 0,  ///< gapless asks the driver, which costs about 0.1 us.
  pageable = 1,
  pinned = 2,
  device = 3,
  managed = 4,
};

/// A non-owning view of bytes. If it states a kind of memory, gapless relies on that without
/// checking it.
template <class Void>
struct basic_memory_span {
  Void* data = nullptr;
  std::size_t size = 0;
  memory_kind kind = memory_kind::unknown;

  basic_memory_span() noexcept = default;
  basic_memory_span(Void* first, std::size_t bytes,
                    memory_kind known_kind = memory_kind::unknown) noexcept
      : data{first}, size{bytes}, kind{known_kind} {}

  template <class Other>
    requires std::is_convertible_v<Other*, Void*>
  basic_memory_span(basic_memory_span<Other> const& other) noexcept
      : data{other.data}, size{other.size}, kind{other.kind} {}

  /// Converts from a vector, an array or a span. A temporary that owns its values is not accepted,
  /// because the view would dangle.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> &&
                 std::is_trivially_copyable_v<std::ranges::range_value_t<Range>> &&
                 std::is_convertible_v<
                     std::remove_reference_t<std::ranges::range_reference_t<Range>>*, Void*>
  basic_memory_span(Range&& values, memory_kind known_kind = memory_kind::unknown) noexcept
      : data{std::ranges::data(values)},
        size{std::ranges::size(values) * sizeof(std::ranges::range_value_t<Range>)},
        kind{known_kind} {}
};

/// Bytes that gapless writes, and bytes that it only reads.
using memory_span = basic_memory_span<void>;
using const_memory_span = basic_memory_span<void const>;

}  // namespace gapless
