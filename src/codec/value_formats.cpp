#include "codec/value_formats.hpp"

#include "core/fail.hpp"

namespace gapless::detail {

value_kind value_kind::of(options const& opts, dtype type, char const* user) {
  dtype const part = type == dtype::complex32    ? dtype::float16
                     : type == dtype::complex64  ? dtype::float32
                     : type == dtype::complex128 ? dtype::float64
                                                 : type;
  if (part < dtype::int8 || part > dtype::float64) {
    fail(errc::invalid_argument, user,
         " needs integers, or real or complex floats of 16 bits or more, not ", name_of(type),
         "; compress them losslessly");
  }
  return {part, static_cast<u8>(size_of(part)), part != type, opts.pointwise_error.has_value()};
}

}  // namespace gapless::detail
