"""The codecs of this release, as the C++ registry lists them."""

from typing import Any

from gapless import _core
from gapless._error import Error

STANDALONE_CODECS = [codec.name for codec in _core.codecs() if not codec.takes_reference]
BOUNDED_CODECS = [codec.name for codec in _core.codecs() if codec.takes_bound]
PREVIEW_CODECS = [codec.name for codec in _core.codecs() if codec.has_previews]
TILED_CODECS = [codec.name for codec in _core.codecs() if codec.has_tiling]
GATHER_CODECS = [codec.name for codec in _core.codecs() if codec.can_gather]
FUSED_CODECS = [codec.name for codec in _core.codecs() if codec.can_multiply]  # the fastest first
(REFERENCE_CODEC,) = (codec.name for codec in _core.codecs() if codec.takes_reference)
# With no bound it is lossless, and still predicts each value along the array's axes.
(PREDICTING_CODEC,) = (c.name for c in _core.codecs() if c.takes_bound and not c.needs_bound)

DEFAULT_CODEC = _core.default_codec(has_bound=False)
DEFAULT_BOUNDED_CODEC = _core.default_codec(has_bound=True)


def check_options(options: _core.Options) -> _core.Descriptor:
    """Checks options that are given before any array is, against a dtype that suits them."""
    if options.codec == REFERENCE_CODEC:
        raise Error(
            f"the {REFERENCE_CODEC} codec needs a reference for each array, which cannot be given "
            "here; use gapless.compress(new, reference=old)"
        )
    return options.describe("float64" if options.has_bound else "bfloat16", ())


def suits(dtype: str, **options: Any) -> bool:
    try:
        _core.Options(**options).describe(dtype, ())
    except Error:
        return False
    return True
