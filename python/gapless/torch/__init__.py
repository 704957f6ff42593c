"""PyTorch models whose frozen weights stay compressed, and activations parked in a store.

Importing this also registers the operators `torch.ops.gapless.compress` and `decompress`.
"""

from gapless.torch import _patches  # noqa: F401
from gapless.torch._activations import Activation, ActivationReport, offload_activations
from gapless.torch._loading import load_model
from gapless.torch._model import compress_model, decompress_model
from gapless.torch._report import Report
from gapless.torch._saving import save_model

__all__ = [
    "Activation",
    "ActivationReport",
    "Report",
    "compress_model",
    "decompress_model",
    "load_model",
    "offload_activations",
    "save_model",
]
