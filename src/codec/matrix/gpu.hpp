// The matrix codecs on a GPU. Each GPU has one of each class, whose constructor loads its kernels.
#pragma once

#include "codec/matrix/jobs.hpp"
#include "codec/matrix/product_shape.hpp"

namespace gapless::detail::matrix {

class gpu_encoder {
 public:
  explicit gpu_encoder(int ordinal);

  static void enqueue(encode_job const& job, codec_call const& call);
};

class gpu_decoder {
 public:
  explicit gpu_decoder(int ordinal);

  void enqueue(decode_job const& job, codec_call const& call) const;

 private:
  bool use_pdl_;
  u32 resident_blocks_[2];  ///< Without and with Huffman tiles.
};

class gpu_multiplier {
 public:
  explicit gpu_multiplier(int ordinal);

  [[nodiscard]] char const* why_not(product_operands const& product, bool has_experts) const;
  void enqueue(product_request const& request, codec_call const& call) const;

 private:
  bool has_tensor_cores_;
  bool use_pdl_;
  bool allows_bulk_;
  gpu_limits limits_;
};

}  // namespace gapless::detail::matrix
