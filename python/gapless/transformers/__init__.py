"""Loading and saving Transformers' models with their weights compressed.

Importing this registers gapless with Transformers, which can then load a compressed folder.
"""

from gapless.transformers._quantizer import GaplessConfig

__all__ = ["GaplessConfig"]
