// The encoder's kernel for float64, integers and pointwise bounds.

#include "codec/bounded/gpu_encode.cuh"

namespace gapless::detail::bounded {

encode_kernel* encode_tiles_in_double() { return encode_tiles<double>; }

}  // namespace gapless::detail::bounded
