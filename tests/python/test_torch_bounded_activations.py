"""Under a bound, only what the backward pass is continuous in is approximated."""

from contextlib import nullcontext

import pytest

import gapless

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gapless.torch import Activation, _activations, _continuity, offload_activations
from models import same_bits

SHAPE = 64, 128
BOUND = 1e-4


@pytest.fixture
def store(device, monkeypatch):
    monkeypatch.setattr(_activations, "LEAST_BYTES", 128)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with gapless.Store(gpu="4MiB", host="64MiB", device=device) as store:
        yield store


def noise(device, seed=0):
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed)).to(device)


def gradient(function, device, context):
    """With the report, if the context gives one."""
    x = noise(device).requires_grad_()
    torch.manual_seed(0)
    with context as report:
        y = function(x + 0)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return torch.autograd.grad(y, x, weights)[0], report


def names(counts):
    return {f"{activation.operator}.{activation.name}" for activation in counts}


def relu_of_a_view(x):
    x[:, 3:].relu_()
    return x


def images(x):
    return x.view(2, 16, 16, 16)


EXACT = {
    "relu": torch.relu,
    "relu in place": torch.relu_,
    "relu of a view": relu_of_a_view,
    "leaky_relu": functional.leaky_relu,
    "hardswish": functional.hardswish,
    "selu": functional.selu,
    "amax": lambda x: x.amax(1),
    "max": torch.max,
    "median": torch.median,
    "maximum": lambda x: torch.maximum(x, x.flip(0)),
    "clamp": lambda x: x.clamp(-0.5, 0.5),
    "abs": torch.abs,
    "log": lambda x: (x.abs() * 1e-6).log(),
    "sqrt": lambda x: (x.abs() * 1e-6).sqrt(),
    "fractional power": lambda x: (x.abs() * 1e-6) ** 1.5,
    "negative power": lambda x: x**-2,
    "division": lambda x: x.flip(0) / x,
    "norm": lambda x: (x * 1e-6).norm(dim=1),
    "std": lambda x: (x * 1e-6).std(1),
    "prod": lambda x: x.view(-1, 4).prod(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "log of softmax": lambda x: ((9 * x).softmax(1) + 1e-20).log(),
    "log of sigmoid": lambda x: ((9 * x).sigmoid() + 1e-20).log(),
    "inverse": lambda x: torch.linalg.inv(x[:, :64]),
}


@pytest.mark.parametrize("bound", [{"abs_error": 0.1}, {"codec": "lorenzo", "rel_error": 0.1}])
@pytest.mark.parametrize("name", EXACT)
def test_a_jump_or_a_pole_keeps_every_bit_of_the_gradient(name, bound, store, device):
    found, report = gradient(EXACT[name], device, offload_activations(store, **bound))
    assert report.exact
    assert not report.bounded
    assert same_bits(found, gradient(EXACT[name], device, nullcontext())[0])


def attention(x):
    return functional.scaled_dot_product_attention(*(images(x.roll(i, 0)) for i in range(3)))


BOUNDED = {
    "Mm": lambda x: x @ x.T,
    "Bmm": lambda x: x.view(4, 16, -1) @ x.view(4, -1, 16),
    "Addmm": lambda x: functional.linear(x, x.flip(0), x[0, :64]),
    "Addbmm": lambda x: torch.addbmm(x[0, 0], x.view(4, 16, -1), x.view(4, -1, 16)),
    "Baddbmm": lambda x: torch.baddbmm(x[0, 0], x.view(4, 16, -1), x.view(4, -1, 16)),
    "Mv": lambda x: x @ x[0],
    "Addmv": lambda x: torch.addmv(x[:, 0], x, x[0]),
    "Dot": lambda x: x[0] @ x[1],
    "Mul": lambda x: x * x.flip(0),
    "Addcmul": lambda x: torch.addcmul(x, x, x.flip(0)),
    "Convolution": lambda x: functional.conv2d(images(x), x[:2].view(4, 16, 2, 2)),
    "MseLoss": lambda x: functional.mse_loss(x, x.flip(0)),
    "Pow": torch.square,
    "Gelu": functional.gelu,
    "Silu": functional.silu,
    "Mish": functional.mish,
    "Glu": functional.glu,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Erf": torch.erf,
    "Atan": torch.atan,
    "Tanh": torch.tanh,
    "LayerNorm": lambda x: functional.layer_norm(x, [128]),
    "GroupNorm": lambda x: functional.group_norm(images(x), 4),
    "BatchNorm": lambda x: functional.batch_norm(images(x), None, None, training=True),
    "MaxPool": lambda x: functional.max_pool2d(images(x), 2),
    "AvgPool": lambda x: functional.avg_pool2d(images(x), 2),
    "Attention": attention,
}


@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
@pytest.mark.parametrize("name", BOUNDED)
def test_a_tight_bound_gives_a_close_gradient(name, codec, store, device):
    context = offload_activations(store, codec=codec, abs_error=BOUND)
    found, report = gradient(BOUNDED[name], device, context)
    expected, _ = gradient(BOUNDED[name], device, nullcontext())
    assert any(name in activation.operator for activation in report.bounded)
    assert (found - expected).norm() < 5 * BOUND * expected.norm()


def test_the_table_names_only_tensors_that_autograd_saves():
    nodes = vars(torch._C._functions)
    for operator, name in _continuity.CONTINUOUS:
        assert hasattr(nodes[f"{operator}Backward0"], f"_saved_{name}")


def test_statistics_and_what_attention_exponentiates_stay_exact(store, device):
    def function(x):
        return attention(functional.layer_norm(x, [128]))

    _, report = gradient(function, device, offload_activations(store, abs_error=BOUND))
    assert {activation.name for activation in report.bounded} == {"input", "value", "output"}
    assert {"query", "key", "result1", "result2"} < {activation.name for activation in report.exact}


def test_a_tensor_that_two_operators_save_is_exact_for_the_one_that_needs_it(store, device):
    weight = nn.Parameter(noise(device, 2))
    context = offload_activations(store, abs_error=0.1)
    with context as report:
        y = (noise(device).requires_grad_() + 0).relu() @ weight.T
    assert len(store) == 1
    assert names(report.exact) == {"Relu.result", "Mm.self"}
    del y

    def exact_one_last(x):
        return x.sin().sum() * 0 + x.amax(1)

    found, report = gradient(exact_one_last, device, offload_activations(store, abs_error=0.1))
    assert (names(report.bounded), names(report.exact)) == (
        {"Sin.self"},
        {"Amax.self", "Amax.result"},
    )
    assert torch.equal(found, gradient(exact_one_last, device, nullcontext())[0])


def test_the_stores_own_bound_is_applied_as_carefully_and_reported(device):
    x = torch.randn(256, 256, device=device, requires_grad=True)
    with gapless.Store(gpu="4MiB", host="8MiB", device=device, abs_error=0.1) as store:
        with offload_activations(store) as report:
            loss = x.sin().sin().relu().sum()
        assert [store.describe(key).abs_error for key in store] == [0.1, 0.1, None]
        del loss
    assert report.bounded == {Activation("Sin", "self", torch.float32, (256, 256)): 2}
    assert str(report).splitlines() == [
        "2 saved tensors bounded, 1 exact",
        "bounded 2 x Sin.self: torch.float32 (256, 256)",
        "exact 1 x Relu.result: torch.float32 (256, 256)",
    ]


def test_autocasts_copy_of_a_frozen_weight_stays_exact(store, device):
    layer = nn.Linear(128, 128).to(device).requires_grad_(False)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        found, report = gradient(layer, device, offload_activations(store, abs_error=0.1))
        assert same_bits(found, gradient(layer, device, nullcontext())[0])
    assert names(report.exact) == {"Addmm.mat2"}


class Mul(torch.autograd.Function):
    """It has the name of a built-in operator, which must earn it nothing."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, outer):
        return 2 * ctx.saved_tensors[0] * outer


@torch.library.custom_op("gapless_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x * x


square.register_autograd(
    Mul.backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)

UNKNOWN = {
    "function": lambda: Mul.apply,
    "operator": lambda: square,
    "compiled": lambda: torch.compile(lambda x: x * x, backend="aot_eager", fullgraph=True),
    "checkpoint": lambda: lambda x: checkpoint(torch.square, x, use_reentrant=False),
}


@pytest.mark.parametrize("kind", UNKNOWN)
def test_an_unknown_operator_is_exact_unless_the_user_vouches_for_it(kind, store, device):
    torch._dynamo.reset()
    unknown = UNKNOWN[kind]()

    def function(x):
        return unknown(relu_of_a_view(x).clone())

    expected, _ = gradient(function, device, nullcontext())
    found, report = gradient(function, device, offload_activations(store, abs_error=BOUND))
    assert not report.bounded
    assert same_bits(found, expected)

    context = offload_activations(store, abs_error=BOUND, bound_unknown=True)
    found, report = gradient(function, device, context)
    assert (report.bounded.total(), report.exact.total()) == (1, 1)
    assert 0 < (found - expected).norm() < 5 * BOUND * expected.norm()


def test_a_custom_function_is_reported_by_its_name(store, device):
    context = offload_activations(store, abs_error=BOUND, bound_unknown=True)
    _, report = gradient(lambda x: Mul.apply(Mul.apply(x)).sum(), device, context)
    assert report.bounded == {Activation("Mul", "tensors[0]", torch.float32, SHAPE): 2}


MODELS = {
    "transformer": lambda: nn.Sequential(
        nn.Unflatten(0, (4, 16)),
        *(nn.TransformerEncoderLayer(128, 4, 256, dropout=0.1) for _ in range(2)),
    ),
    "cnn": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 8, 8)),
        *(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU6()),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_models_gradient_is_close(name, store, device):
    torch.manual_seed(0)
    model = MODELS[name]().to(device)
    found, report = gradient(model, device, offload_activations(store, abs_error=BOUND))
    expected, _ = gradient(model, device, nullcontext())
    assert report.bounded.total() >= 4
    assert 0 < (found - expected).norm() < 10 * BOUND * expected.norm()


def test_lorenzo_with_no_bound_is_exact(store, device):
    def function(x):
        return images(x).sin().relu()

    expected, _ = gradient(function, device, nullcontext())
    found, report = gradient(function, device, offload_activations(store, codec="lorenzo"))
    assert same_bits(found, expected)
    assert (report.exact.total(), report.bounded.total()) == (2, 0)


def test_the_codec_that_needs_a_reference_is_refused_before_the_forward_pass(store, device):
    with pytest.raises(gapless.Error, match="needs a reference"):
        gradient(pytest.fail, device, offload_activations(store, codec="difference"))
