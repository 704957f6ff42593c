"""The parts of PyTorch and Diffusers that take a weight apart, and do not ask its type how.

Each would leave a compressed weight plain, or go on without its frame. So each is wrapped, to move
the frames or to refuse. Plain weights pass through untouched. Importing these parts takes seconds,
so each is wrapped only once the program has imported it.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from gapless._error import Error
from gapless.torch._import_hooks import when_imported
from gapless.torch._report import has_frame, leaves
from gapless.torch._tensor import CompressedTensor


def around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates a function that replaces an attribute, and is given the original first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        if (original := getattr(owner, name, None)) is not None:

            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            setattr(owner, name, call)

    return replace


def has_frames(tensors: Iterable[object]) -> bool:
    given = (tensor for tensor in tensors if isinstance(tensor, torch.Tensor))
    return any(has_frame(leaf) for tensor in given for leaf in leaves(tensor))


def state_of(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


@when_imported("torch.distributed.fsdp._fully_shard._fsdp_param_group")
def _shard_frames(module: Any) -> None:
    @around(module.FSDPParamGroup, "__init__")
    def _(init: Any, group: Any, params: list[nn.Parameter], *args: Any, **kwargs: Any) -> None:
        if not any(isinstance(leaf, CompressedTensor) for p in params for leaf in leaves(p)):
            init(group, params, *args, **kwargs)
            return
        from gapless.torch import _fsdp

        if has_frames(p for p in params if not isinstance(p, CompressedTensor)):
            raise Error(
                "fully_shard cannot keep a weight compressed inside a quantised tensor or a "
                "DTensor; call decompress_model first"
            )
        init(group, params, *args, **kwargs)
        _fsdp.keep_compressed(group, params)


@when_imported("torch.distributed.fsdp._fully_shard._fsdp_init")
def _move_frames(module: Any) -> None:
    @around(module, "_move_states_to_device")
    def _(move: Any, params: Any, buffers: Any, device: torch.device) -> None:
        """FSDP's own move makes every tensor subclass trainable."""
        for tensor in (*params, *buffers):
            if isinstance(tensor, CompressedTensor) and tensor.device != device:
                tensor.data = tensor.detach().to(device)
                tensor._storage.settle()
        move(params, buffers, device)


@when_imported("torch.distributed.fsdp._flat_param")
def _refuse_fsdp1(module: Any) -> None:
    @around(module.FlatParamHandle, "__init__")
    def _(init: Any, handle: Any, params: Any, *args: Any, **kwargs: Any) -> None:
        if has_frames(params):
            raise Error(
                "FullyShardedDataParallel would make compressed weights plain; "
                "use fully_shard, or call decompress_model first"
            )
        init(handle, params, *args, **kwargs)


@when_imported("torch.distributed.tensor.placement_types")
def _refuse_tensor_parallelism(module: Any) -> None:
    def shard(split: Any, placement: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # An entry of a state dict has a lease. Scattering one is how a checkpoint is loaded.
        if has_frames(leaf for leaf in leaves(tensor) if getattr(leaf, "lease", ()) is None):
            raise Error(
                "tensor parallelism and distribute_tensor would make a compressed weight plain; "
                "use fully_shard, or call decompress_model first"
            )
        if isinstance(tensor, CompressedTensor):
            tensor = tensor.clone()  # the dispatcher does not see the inputs of a scatter
        return split(placement, tensor, *args, **kwargs)

    for placement in (module.Shard, module._StridedShard):
        around(placement, "_shard_tensor")(shard)


@when_imported("torch._inductor.compile_fx")
def _refuse_aot_inductor(module: Any) -> None:
    @around(module, "compile_fx_aot")
    def _(compile: Any, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if has_frames(state_of(model)):
            raise Error(
                "AOTInductor's package would lack the frames of compressed weights; "
                "use torch.compile, or call decompress_model before exporting"
            )
        return compile(model, *args, **kwargs)


@when_imported("torch.jit._script")
def _refuse_saving_torchscript(module: Any) -> None:
    def save(write: Any, script: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if has_frames(state_of(script)):
            raise Error("TorchScript cannot save compressed weights; call decompress_model first")
        return write(script, *args, **kwargs)

    for kind in (module.ScriptModule, module.RecursiveScriptModule):
        for name in ("save", "save_to_buffer"):
            around(kind, name)(save)


@when_imported("diffusers.hooks.group_offloading")
def _offload_frames(module: Any) -> None:
    """Diffusers moves a subclass by its inner tensors, and ours is only the head of a frame."""

    def unless_compressed(holds: Any, tensor: torch.Tensor) -> bool:
        return not isinstance(tensor, CompressedTensor) and holds(tensor)

    around(module, "is_traceable_wrapper_subclass")(unless_compressed)
    around(module, "_can_stage")(unless_compressed)  # its staging buffer takes plain values
