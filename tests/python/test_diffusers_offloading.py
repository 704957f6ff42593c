"""Diffusers' and Accelerate's offloading, and layerwise casting, on compressed weights."""

import collections
import copy
import weakref

import pytest

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
accelerate = pytest.importorskip("accelerate")
pytest.importorskip("transformers")

from torch.utils._python_dispatch import TorchDispatchMode

from diffusion_models import build, flux_pipeline, image, output, same_outputs, traced
from gapless.diffusers import GaplessConfig
from gapless.torch import compress_model
from gapless.torch._tensor import CompressedTensor
from models import is_compressed, same_bits, with_compressed_copy

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.fixture
def target(device):
    """PyTorch copies a tensor to "cpu:0", so without a GPU that takes the path of a move."""
    return torch.device("cpu:0" if device == "cpu" else device)


class Uploads(TorchDispatchMode):
    """Counts the matrices and the frames that are copied to a GPU."""

    COPIES = torch.ops.aten.to, torch.ops.aten._to_copy

    def __init__(self):
        super().__init__()
        self.matrices, self.frames, self.async_pinned = [], [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if CompressedTensor in types:
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in self.COPIES and args[0].is_cpu and result.is_cuda:
            if result.dtype == torch.uint8:
                self.frames.append(result.nbytes)
                is_async = (kwargs or {}).get("non_blocking", any(arg is True for arg in args))
                self.async_pinned.append(is_async and args[0].is_pinned())
            elif result.ndim == 2 and min(result.shape) >= 64:
                self.matrices.append(result.shape)
        return result


def flux(**options):
    model, inputs = build("flux")
    return *with_compressed_copy(model.to(BF16).requires_grad_(False), **options), inputs


def frame_sizes(model):
    return [weight.frame.nbytes for weight in model.parameters() if is_compressed(weight)]


def assert_only_frames_move(call, expected, sizes, device):
    """Each weight is decoded once, where it is used, and nothing is compressed."""
    for mode in (torch.no_grad, torch.inference_mode, torch.no_grad):
        with mode():
            found, decodes, encodes = traced(call, "decompress", "compress")
        assert same_bits(found, expected)
        assert not encodes
        assert len(decodes) == len(sizes)
        assert all(event.route.startswith("cpu") == (device == "cpu") for event in decodes)
    with Uploads() as uploads:
        assert same_bits(call(), expected)
    assert not uploads.matrices
    if device != "cpu":
        assert uploads.frames
        assert set(uploads.frames) <= set(sizes)
    return uploads


LEVELS = {
    "block": {"offload_type": "block_level", "num_blocks_per_group": 1},
    "leaf": {"offload_type": "leaf_level"},
}
STREAMS = {
    "stream": {},
    "recorded": {"record_stream": True},
    "pinned late": {"low_cpu_mem_usage": True},
}


@pytest.mark.parametrize("level", LEVELS)
def test_group_offloading_moves_frames(level, device, target):
    plain, packed, inputs = flux()
    sizes = frame_sizes(packed)
    packed.enable_group_offload(target, **LEVELS[level])
    expected = output(plain.to(device), inputs, device)
    assert_only_frames_move(lambda: output(packed, inputs, device), expected, sizes, device)
    assert frame_sizes(packed) == sizes
    assert all(weight.frame.is_cpu for weight in packed.parameters() if is_compressed(weight))


@pytest.mark.gpu
@pytest.mark.parametrize("streams", STREAMS)
@pytest.mark.parametrize("level", LEVELS)
def test_streamed_group_offloading_copies_pinned_frames_without_waiting(level, streams):
    plain, packed, inputs = flux()
    sizes, options = frame_sizes(packed), LEVELS[level] | STREAMS[streams]
    in_blocks = frame_sizes(packed.transformer_blocks) + frame_sizes(
        packed.single_transformer_blocks
    )
    _, *work = traced(
        lambda: packed.enable_group_offload(torch.device("cuda"), use_stream=True, **options),
        "compress",
        "decompress",
    )
    assert not any(work)
    expected = output(plain.cuda(), inputs, "cuda")
    uploads = assert_only_frames_move(
        lambda: output(packed, inputs, "cuda"), expected, sizes, "cuda"
    )
    assert collections.Counter(uploads.frames) == collections.Counter(sizes)
    assert sum(map(bool, uploads.async_pinned)) >= len(in_blocks)


@pytest.mark.gpu
def test_a_pinned_weight_stays_in_its_frame_and_is_pinned_after_a_write():
    plain, packed = (model.proj_out.weight for model in flux()[:2])
    pinned = packed.data.pin_memory()
    assert pinned.is_pinned()
    assert not packed.is_pinned()
    assert pinned.frame.is_pinned()
    assert pinned.pin_memory() is pinned
    packed.data = pinned
    packed.mul_(2)
    assert packed.frame.is_pinned()
    moved = pinned.to("cuda", non_blocking=True)
    assert moved.frame.is_cuda
    assert not moved.is_pinned()
    assert same_bits(moved, plain * 2)
    assert same_bits(moved.to("cpu", non_blocking=True), plain * 2)


def test_a_frame_that_has_been_moved_is_freed_when_its_weight_moves_back(target):
    weight = flux()[1].proj_out.weight
    home, weight.data = weight.data, weight.data.to(target)
    moved = weakref.ref(weight._storage)
    weight.data = home
    assert moved() is None


def test_group_offloading_to_disk_makes_weights_plain_and_says_so(device, target, tmp_path):
    plain, packed, inputs = flux()
    with pytest.warns(UserWarning, match="offloaded to disk become plain"):
        packed.enable_group_offload(target, offload_to_disk_path=tmp_path, **LEVELS["block"])
    for _ in range(2):
        same, *work = traced(
            lambda: same_outputs(plain.to(device), packed, inputs, device), "compress", "decompress"
        )
        assert same
        assert not any(work)


@pytest.mark.parametrize("from_device", [False, True])
def test_cpu_offload_moves_frames(from_device, device):
    plain, packed, inputs = flux()
    sizes = frame_sizes(packed)
    packed.to(device if from_device else "cpu")
    _, decodes = traced(lambda: accelerate.cpu_offload(packed, device), "decompress")
    assert not decodes
    expected = output(plain.to(device), inputs, device)
    assert_only_frames_move(lambda: output(packed, inputs, device), expected, sizes, device)
    accelerate.hooks.remove_hook_from_module(packed, recurse=True)
    assert frame_sizes(packed) == sizes


def places(model, device):
    """Accelerate offloads to the CPU only from a main device that is not the string "cpu"."""
    names = dict.fromkeys(dict(model.named_children()), torch.device(device))
    return names | {"transformer_blocks": "cpu"}


def test_dispatch_model_moves_frames(device):
    plain, packed, inputs = flux()
    sizes = frame_sizes(packed)
    accelerate.dispatch_model(packed, places(packed, device))
    assert packed.transformer_blocks[0].attn.to_q.weight.is_meta
    expected = output(plain.to(device), inputs, device)
    assert_only_frames_move(lambda: output(packed, inputs, device), expected, sizes, device)


def test_a_weight_that_accelerate_moves_stays_in_its_frame_when_ties_are_sought(target):
    layer = flux()[1].proj_out
    accelerate.utils.set_module_tensor_to_device(layer, "weight", target)
    _, decodes = traced(layer.weight.data_ptr, "decompress")
    assert not decodes


def test_a_device_map_leaves_frames_on_the_cpu_and_the_model_is_saved_whole(device, tmp_path):
    plain, packed, inputs = flux()
    sizes, load = frame_sizes(packed), type(plain).from_pretrained
    plain.save_pretrained(tmp_path)
    options = {"dtype": BF16, "device_map": places(plain, device)}
    expected = output(plain.to(device), inputs, device)
    load(tmp_path, quantization_config=GaplessConfig(), **options).save_pretrained(tmp_path)
    again = load(tmp_path, **options)
    assert again.transformer_blocks[0].attn.to_q.weight.is_meta
    assert again.hf_quantizer.report.compressed_bytes == sum(sizes)
    assert_only_frames_move(lambda: output(again, inputs, device), expected, sizes, device)


@pytest.mark.parametrize(
    ("way", "device"),
    [
        ("enable_model_cpu_offload", "cpu"),
        pytest.param("enable_model_cpu_offload", "cuda", marks=pytest.mark.gpu),
        pytest.param("enable_sequential_cpu_offload", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_a_pipelines_offloading_moves_frames(way, device):
    plain, packed = (flux_pipeline().to(BF16) for _ in range(2))
    compress_model(packed)
    _, resident = traced(lambda: image(packed), "decompress")
    for pipeline in (plain, packed):
        getattr(pipeline, way)(device=device)
    expected = image(plain)
    for _ in range(2):
        found, decodes, encodes = traced(lambda: image(packed), "decompress", "compress")
        assert same_bits(found, expected)
        assert not encodes
        assert len(decodes) == len(resident)
        assert all(event.route.startswith("cpu") == (device == "cpu") for event in decodes)
    with Uploads() as uploads:
        image(packed)
    assert not uploads.matrices
    assert bool(uploads.frames) == (device != "cpu")


@pytest.mark.parametrize("offloads", [False, True])
@pytest.mark.parametrize("casts_first", [False, True])
@pytest.mark.parametrize(("storage", "compute"), [(FP8, BF16), (BF16, torch.float32)], ids=str)
def test_layerwise_casting_compresses_nothing_in_a_pass(
    storage, compute, casts_first, offloads, device, target
):
    plain, inputs = build("flux")
    packed = copy.deepcopy(plain.to(device, compute).requires_grad_(False))
    if not casts_first:
        compress_model(packed)
    for model in (plain, packed):
        model.enable_layerwise_casting(storage, compute)
    if casts_first:
        compress_model(packed)
    if offloads:
        packed.enable_group_offload(target, use_stream=device != "cpu", **LEVELS["block"])
    weight = packed.transformer_blocks[0].attn.to_q.weight
    frame = weight.frame.cpu()
    expected = output(plain, inputs, device, compute)
    for mode in (torch.no_grad, torch.inference_mode, torch.no_grad):
        with mode():
            found, decodes, encodes = traced(
                lambda: output(packed, inputs, device, compute), "decompress", "compress"
            )
        assert same_bits(found, expected)
        assert len(decodes) == len(frame_sizes(packed))
        assert not encodes
    assert weight.dtype == storage
    assert weight.frame.nbytes < weight.nbytes
    assert torch.equal(weight.frame.cpu(), frame)


def test_a_model_that_casts_its_layers_is_saved_and_loaded(tmp_path):
    plain, _, inputs = flux()
    load = type(plain).from_pretrained
    plain.save_pretrained(tmp_path)
    packed = load(tmp_path, dtype=BF16, quantization_config=GaplessConfig())
    for model in (plain, packed):
        model.enable_layerwise_casting(FP8)
    assert same_outputs(plain, packed, inputs)
    packed.save_pretrained(tmp_path)
    assert same_outputs(plain, load(tmp_path, dtype=BF16), inputs)
