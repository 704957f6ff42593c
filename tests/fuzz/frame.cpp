// The header's parser and every CPU decoder: whole, for a region, and for a preview.

#include "fuzzing.hpp"

namespace gapless::test {

void fuzz(bytes input) {
  reseal(input);
  context const cpu = one_thread();
  compressed_array const frame = cpu.from_bytes(input, {});
  descriptor const& what = frame.descriptor();
  if (array_bytes(what) > most_array_bytes) return;

  auto const decode = [&](bytes& values, shape const& extents, region part, unsigned level) {
    values.resize(extents.count() * size_of(what.dtype));
    return is_accepted(
        [&] { cpu.decompress(frame, {values.data(), what.dtype, extents}, {}, part, level); });
  };
  bytes whole;
  bytes other;
  bool const decodes = decode(whole, what.shape, {}, 0);
  if (what.options.codec == codec::wavelet) {
    unsigned const level = 1 + input.size() / 16 % 4;
    decode(other, shape_at_level(what.shape, level), {}, level);
  }
  if (what.shape.rank() == 0) return;
  slice const end[] = {{what.shape[0] / 3, what.shape[0]}};
  bool const end_decodes = decode(other, shape_of(end, what.shape), end, 0);
  require(!decodes || (end_decodes && std::equal(other.rbegin(), other.rend(), whole.rbegin())));
}

}  // namespace gapless::test
