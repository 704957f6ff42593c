"""The codecs of this release, as the C++ registry lists them."""

from gapless import _core

CODECS = [codec.name for codec in _core.codecs()]
BOUNDED_CODECS = [codec.name for codec in _core.codecs() if codec.takes_bound]
PREVIEW_CODECS = [codec.name for codec in _core.codecs() if codec.has_previews]
TILED_CODECS = [codec.name for codec in _core.codecs() if codec.has_tiling]
GATHER_CODECS = [codec.name for codec in _core.codecs() if codec.can_gather]
FUSED_CODECS = [codec.name for codec in _core.codecs() if codec.can_multiply]  # the fastest first
(REFERENCE_CODEC,) = (codec.name for codec in _core.codecs() if codec.takes_reference)

DEFAULT_CODEC = _core.default_codec(has_bound=False)
DEFAULT_BOUNDED_CODEC = _core.default_codec(has_bound=True)


def check_options(options: _core.Options) -> _core.Descriptor:
    """Checks options that are given before any array is, against a dtype that suits them."""
    return options.describe("float64" if options.has_bound else "bfloat16", ())
