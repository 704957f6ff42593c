#include "hdf5/dataset.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "codec/options.hpp"
#include "hdf5/chunks.hpp"

namespace gapless::detail::hdf5 {
namespace {

// HDF5's enumerators, under their own names in lower case.
constexpr int h5t_integer = 0;
constexpr int h5t_float = 1;
constexpr int h5t_string = 3;
constexpr int h5t_compound = 6;
constexpr int h5t_enum = 8;
constexpr int h5t_complex = 11;
constexpr int h5t_order_be = 1;
constexpr int h5t_sgn_none = 0;
constexpr int h5d_fill_value_user_defined = 2;
constexpr int h5d_fill_time_never = 1;
constexpr int h5s_max_rank = 32;

struct float_layout {
  dtype type;
  std::size_t exponent_bits;
  std::size_t mantissa_bits;
};

constexpr float_layout float_layouts[] = {{dtype::float16, 5, 10},
                                          {dtype::bfloat16, 8, 7},
                                          {dtype::float32, 8, 23},
                                          {dtype::float64, 11, 52}};

constexpr dtype integers[2][4] = {{dtype::uint8, dtype::uint16, dtype::uint32, dtype::uint64},
                                  {dtype::int8, dtype::int16, dtype::int32, dtype::int64}};

struct number_type {
  dtype type;
  bool is_big_endian;

  friend bool operator==(number_type, number_type) = default;
};

std::optional<dtype> float_dtype(library const& hdf5, hid_t type, std::size_t bits) {
  // The sign's position, the exponent's position and size, and the mantissa's position and size.
  std::array<std::size_t, 5> at{};
  hdf5.call("H5Tget_fields", type, at.data(), &at[1], &at[2], &at[3], &at[4]);
  for (auto const [known, exponent_bits, mantissa_bits] : float_layouts) {
    if (bits == 8 * size_of(known) &&
        at == decltype(at){bits - 1, mantissa_bits, exponent_bits, 0, mantissa_bits} &&
        hdf5.call<std::size_t>("H5Tget_ebias", type) == (1U << (exponent_bits - 1)) - 1) {
      return known;
    }
  }
  return std::nullopt;
}

/// Nothing, unless it is an integer or an IEEE float that uses all of its bits.
std::optional<number_type> real_type(library const& hdf5, hid_t type) {
  int const kind = hdf5.call("H5Tget_class", type);
  if (kind != h5t_integer && kind != h5t_float) return std::nullopt;
  auto const bytes = hdf5.call<std::size_t>("H5Tget_size", type);
  int const order = hdf5.call("H5Tget_order", type);
  if (order > h5t_order_be || bytes > 8 || !std::has_single_bit(bytes) ||
      hdf5.call<std::size_t>("H5Tget_precision", type) != 8 * bytes) {
    return std::nullopt;
  }
  std::optional<dtype> const known =
      kind == h5t_float ? float_dtype(hdf5, type, 8 * bytes)
                        : integers[hdf5.call("H5Tget_sign", type) == h5t_sgn_none ? 0 : 1]
                                  [std::countr_zero(bytes)];
  if (!known) return std::nullopt;
  return number_type{*known, order == h5t_order_be};
}

/// The same for a type that HDF5 has just made, which this closes.
std::optional<number_type> real_type_of_part(library const& hdf5, hid_t part) {
  std::optional<number_type> const found = real_type(hdf5, part);
  hdf5.call("H5Tclose", part);
  return found;
}

/// Before HDF5 2.0 had a class for complex numbers, everyone stored them as a compound of two
/// floats.
std::optional<number_type> number_type_of(library const& hdf5, hid_t type) {
  std::optional<number_type> part;
  int const kind = hdf5.call("H5Tget_class", type);
  if (kind == h5t_enum) return real_type_of_part(hdf5, hdf5.call<hid_t>("H5Tget_super", type));
  if (kind == h5t_complex) {
    part = real_type_of_part(hdf5, hdf5.call<hid_t>("H5Tget_super", type));
  } else if (kind == h5t_compound && hdf5.call("H5Tget_nmembers", type) == 2) {
    part = real_type_of_part(hdf5, hdf5.call<hid_t>("H5Tget_member_type", type, 0U));
    if (part != real_type_of_part(hdf5, hdf5.call<hid_t>("H5Tget_member_type", type, 1U)))
      return std::nullopt;
  } else {
    return real_type(hdf5, type);
  }
  if (!part || (part->type != dtype::float32 && part->type != dtype::float64) ||
      hdf5.call<std::size_t>("H5Tget_size", type) != 2 * size_of(part->type)) {
    return std::nullopt;
  }
  return number_type{part->type == dtype::float32 ? dtype::complex64 : dtype::complex128,
                     part->is_big_endian};
}

bool is_first_filter(library const& hdf5, hid_t creation) {
  unsigned* const unwanted = nullptr;
  std::size_t no_parameters = 0;
  return hdf5.call("H5Pget_filter2", creation, 0U, unwanted, &no_parameters, unwanted,
                   std::size_t{0}, static_cast<char*>(nullptr), unwanted) == filter_id;
}

void read_fill_value(library const& hdf5, hid_t creation, hid_t type, chunk_format& chunks) {
  int status = 0;
  int time = 0;
  hdf5.call("H5Pfill_value_defined", creation, &status);
  hdf5.call("H5Pget_fill_time", creation, &time);
  if (status != h5d_fill_value_user_defined) return;
  hdf5.call("H5Pget_fill_value", creation, type, static_cast<void*>(chunks.fill.data()));
  if (chunks.is_big_endian) swap_bytes(chunks.fill, chunks.type);
  chunks.is_fill_chosen = true;
  chunks.pads_with_fill = time != h5d_fill_time_never;
}

}  // namespace

chunk_format describe_chunks(library const& hdf5, hid_t creation, hid_t type, options const& opts) {
  auto const refuse_bound = [&](auto const&... reason) {
    if (given_bound(opts)) fail(errc::invalid_argument, "a bound needs ", reason...);
  };
  if (!is_first_filter(hdf5, creation)) {
    refuse_bound("the values themselves, so gapless must be the first filter; ",
                 "turn off shuffle, and any other filter that comes before it");
    return {};
  }
  std::array<hsize_t, h5s_max_rank> given{};
  int const rank = hdf5.call("H5Pget_chunk", creation, h5s_max_rank, given.data());
  std::vector<u64> const extents(given.begin(), given.begin() + rank);

  int const kind = hdf5.call("H5Tget_class", type);
  if (kind == h5t_enum) refuse_bound("quantities, and the dataset holds an enumeration or bools");
  std::optional<number_type> const numbers = number_type_of(hdf5, type);
  if (numbers && extents.size() <= shape::max_rank) {
    chunk_format chunks{numbers->type, shape{extents}, numbers->is_big_endian};
    read_fill_value(hdf5, creation, type, chunks);
    return chunks;
  }
  if (numbers) refuse_bound("at most ", shape::max_rank, " axes, and the dataset has ", rank);
  refuse_bound("integers, floats or complex numbers, and the dataset holds ",
               kind == h5t_string ? "text" : "another type");
  u64 bytes = hdf5.call<std::size_t>("H5Tget_size", type);
  for (u64 const extent : extents) bytes *= extent;
  return {dtype::uint8, {bytes}};
}

}  // namespace gapless::detail::hdf5
