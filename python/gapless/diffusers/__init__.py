"""Loading and saving Diffusers' models with their weights compressed.

Importing this registers gapless with Diffusers, which can then load a compressed folder.
"""

import contextlib as _contextlib

from gapless.diffusers._quantizer import GaplessConfig

with _contextlib.suppress(ImportError):
    import gapless.transformers as _transformers  # noqa: F401 - for a pipeline's text encoders

__all__ = ["GaplessConfig"]
