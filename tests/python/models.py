"""Small models for the tests of gapless.torch."""

import copy
import weakref

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import gapless.torch

WIDTH = 64
WORDS = 200


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 3 * WIDTH)
        self.down = nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Net(nn.Module):
    """Its head is tied to its embedding, and only its norms are trainable."""

    def __init__(self, seed=0, blocks=3):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(blocks))
        self.mix = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.reentrant = None
        for name, parameter in self.named_parameters():
            parameter.requires_grad_("norm" in name)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for index, block in enumerate(self.blocks):
            recomputes = index > 0 and self.reentrant is not None
            x = checkpoint(block, x, use_reentrant=self.reentrant) if recomputes else block(x)
        return self.head(self.mix(x.mT).mT)


def unnormed_block(device):
    """Inductor tunes each reduction by the clock, so two compilations of one may round apart."""
    block = Block().to(device, torch.bfloat16).requires_grad_(False)
    block.norm = nn.Identity()
    return block


class Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, scale):
        ctx.save_for_backward(weight, scale)
        step = x.abs().amax(1, keepdim=True) / 127
        return torch._int_mm((x / step).round().to(torch.int8), weight.t()) * step * scale

    @staticmethod
    def backward(ctx, gradient):
        weight, scale = ctx.saved_tensors
        return (gradient * scale) @ weight.to(gradient.dtype), None, None


class Int8Linear(nn.Linear):
    def __init__(self, *, as_buffer=False):
        super().__init__(WIDTH, 2 * WIDTH, bias=False)
        values = (torch.randn(2 * WIDTH, WIDTH) * 20).round().clamp(-127, 127).to(torch.int8)
        del self.weight
        if as_buffer:
            self.register_buffer("weight", values)
        else:
            self.weight = nn.Parameter(values, requires_grad=False)
        self.register_buffer("scale", torch.rand(2 * WIDTH))

    def forward(self, x):
        return Int8Product.apply(x, self.weight, self.scale)


class CastingLinear(nn.Linear):
    """For weights in a dtype that has no product of its own."""

    def forward(self, x):
        return nn.functional.linear(x, self.weight.to(x.dtype))


def tokens(device="cpu", seed=1):
    return torch.randint(WORDS, (4, 32), generator=torch.Generator().manual_seed(seed)).to(device)


def with_compressed_copy(plain, **options):
    packed = copy.deepcopy(plain)
    assert gapless.torch.compress_model(packed, **options).compressed
    return plain, packed


def is_compressed(tensor):
    return repr(tensor).startswith("<compressed")


def same_bits(a, b):
    a, b = (t.detach().clone().cpu().contiguous() for t in (a, b))
    return (a.dtype, a.shape) == (b.dtype, b.shape) and torch.equal(
        *(t.view(-1).view(torch.uint8) for t in (a, b))
    )


def outputs_and_gradients(model, x):
    model.zero_grad()
    x = x.detach().requires_grad_(x.is_floating_point())
    y = model(x)
    y.float().square().mean().backward()
    gradients = [t.grad for t in (x, *model.parameters()) if t.requires_grad]
    assert gradients
    return [y, *gradients]


def assert_same_step(plain, packed, x):
    expected, found = (outputs_and_gradients(model, x) for model in (plain, packed))
    assert all(same_bits(a, b) for a, b in zip(expected, found, strict=True))


class Decodes(TorchDispatchMode):
    """Watches the memory that decoded weights, and casts of them, take."""

    def __init__(self):
        super().__init__()
        self.storages, self.sizes = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        is_cast = func is torch.ops.aten._to_copy.default and args[0].untyped_storage() in self.live
        if is_cast or func is torch.ops.gapless._weight.default:
            self.storages.append(weakref.ref(result.untyped_storage()))
            self.sizes.append(result.nbytes)
        return result

    @property
    def live(self):
        return [storage for ref in self.storages if (storage := ref()) is not None]
