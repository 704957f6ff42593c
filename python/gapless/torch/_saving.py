"""Writing a model to compressed safetensors files, with the frames that it holds as they are."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gapless import _model_folder
from gapless._codec import compress
from gapless._error import Error
from gapless._safetensors import PLAIN_SUFFIX, compressed_name, plain_header, write_frames
from gapless.torch._layers import identity
from gapless.torch._model import require_module
from gapless.torch._operators import describe
from gapless.torch._report import held_bytes
from gapless.torch._tensor import CompressedTensor

Tensors = dict[str, torch.Tensor]


def _require_savable(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if type(tensor) not in (torch.Tensor, nn.Parameter, CompressedTensor):
            raise Error(f"{name} is a {type(tensor).__name__}, which safetensors cannot hold")
        if tensor.is_meta or tensor.layout is not torch.strided:
            raise Error(f"{name} is sparse or on the meta device, so it has no values to save")
        try:
            describe(tensor.dtype, tuple(tensor.shape))
        except Error as problem:
            raise Error(f"{name} cannot be saved: {problem}") from None


def _held_frame(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its frame, if that has just its values in row-major order."""
    is_as_stored = isinstance(tensor, CompressedTensor) and tensor.whole_array() is not None
    return tensor.frame if is_as_stored else None


def _frame(tensor: torch.Tensor) -> NDArray[np.uint8]:
    frame = _held_frame(tensor)
    if frame is None:
        values = tensor.decoded() if isinstance(tensor, CompressedTensor) else tensor
        made = compress(values.detach().resolve_conj().resolve_neg().contiguous())
        frame = made.frame[: made.nbytes]
    return frame.cpu().numpy()


def _save_file(path: Path, tensors: Tensors) -> None:
    """Host memory holds one frame at a time."""
    # Wide values come first, so that each tensor of the decompressed file is aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].itemsize)
    described = {name: describe(tensors[name].dtype, tuple(tensors[name].shape)) for name in names}
    most = {n: max(desc.max_frame_bytes, held_bytes(tensors[n])) for n, desc in described.items()}
    metadata = {"format": "pt"}
    header = plain_header(described, metadata)
    write_frames(path, header, metadata, most, lambda name: _frame(tensors[name]))


def save_shards(folder: Path, tensors: Tensors, stem: str, shard_bytes: int) -> None:
    """Writes files of about `shard_bytes` each, and then their index.

    A folder that held such a model holds either that or the new one, wherever this stops.
    """
    _require_savable(tensors)
    shards: list[Tensors] = [{}]
    size = 0
    for name, tensor in tensors.items():
        if (size := size + held_bytes(tensor)) > shard_bytes and shards[-1]:
            shards.append({})
            size = held_bytes(tensor)
        shards[-1][name] = tensor
    with _model_folder.replacing_shards(folder, stem, len(shards)) as paths:
        for path, shard in zip(paths, shards, strict=True):
            _save_file(path, shard)


def _file_in(folder: Path) -> Path:
    plain = folder / f"model{PLAIN_SUFFIX}"
    for other in (plain, *folder.glob(f"*{_model_folder.PLAIN_INDEX_SUFFIX}")):
        if other.exists():
            raise Error(
                f"'{folder}' has {other.name}, which load_model would read in place of the new "
                "file; name another folder, or a file"
            )
    return compressed_name(plain)


def save_model(model: nn.Module, path: str | PathLike[str]) -> None:
    """Write the model's `state_dict` to one compressed safetensors file, whole or not at all.

    Compressed weights are written as the frames that they are, and tied tensors once. `path` is
    the file, such as "model.gpl.safetensors", or an existing folder to put a file of that name in.

    Raises:
        Error: "io" if the file cannot be written.
    """
    require_module(model)
    file = _file_in(Path(path)) if Path(path).is_dir() else Path(path)
    first_names: dict[object, str] = {}
    tensors = model.state_dict(keep_vars=True)
    _require_savable(tensors)
    for name, tensor in tensors.items():
        first_names.setdefault(identity(tensor), name)
    _save_file(file, {name: tensors[name] for name in first_names.values()})
