"""The gradient of a 3D wave equation's misfit in JAX, with its snapshots in a gapless store.

    python examples/jax_gradient.py                          # small enough for a CPU
    python examples/jax_gradient.py --size 320 --steps 400   # for an 80 GB GPU

It runs beside `jax.grad`, which keeps every snapshot in the device's memory.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import gapless
import gapless.jax

# The eighth-order second derivative, from its centre outwards.
WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
DEPTH = 8  # of the source and of the line of receivers
COURANT = 0.4  # at the highest speed

Pair = tuple[Array, Array]


def laplacian(u: Array) -> Array:
    """With zeros beyond the edges, which makes it its own adjoint."""
    total = 3 * WEIGHTS[0] * u
    for axis in range(3):
        for distance, weight in enumerate(WEIGHTS[1:], 1):
            for shift in (distance, -distance):
                edges = [(shift, -shift, 0) if other == axis else (0, 0, 0) for other in range(3)]
                total += weight * lax.pad(u, np.float32(0), edges)
    return total


def propagate(model: Array, wavelet: Array, keep: Callable[[Array], None]) -> Array:
    """Returns the receivers' traces. `model` is the square of each cell's Courant number."""
    middle = model.shape[1] // 2

    def step(fields: Pair, amplitude: Array) -> tuple[Pair, Array]:
        before, now = fields
        keep(snapshot := laplacian(now))
        after = (2 * now - before + model * snapshot).at[DEPTH, middle, middle].add(amplitude)
        return (now, after), after[DEPTH, middle]

    rest = jnp.zeros_like(model)
    return lax.scan(step, (rest, rest), wavelet, unroll=2)[1]


def with_snapshots_in(store: gapless.Store, wavelet: Array) -> Callable[[Array], Array]:
    """`propagate` as a function that JAX differentiates by the adjoint-state method."""

    @jax.custom_vjp
    def traces(model: Array) -> Array:
        return propagate(model, wavelet, lambda _: None)

    def forward(model: Array) -> Pair:
        return propagate(model, wavelet, lambda snapshot: gapless.jax.push(store, snapshot)), model

    def backward(model: Array, residuals: Array) -> tuple[Array]:
        def step(state: tuple[Array, ...], residual: Array) -> tuple[tuple[Array, ...], None]:
            later, now, gradient = state
            earlier = 2 * now - later + laplacian(model * now)
            earlier = earlier.at[DEPTH, model.shape[1] // 2].add(residual)
            return (now, earlier, gradient + earlier * gapless.jax.pop(store, model)), None

        rest = jnp.zeros_like(model)
        return (lax.scan(step, (rest, rest, rest), residuals, reverse=True, unroll=2)[0][2],)

    traces.defvjp(forward, backward)
    return traces


def survey(size: int, steps: int) -> tuple[Array, Array, Array]:
    """A model whose speed rises with depth, a Ricker wavelet, and the traces of one with a lens."""
    z, y, x = (axis / size for axis in np.ogrid[:size, :size, :size])
    speed = np.broadcast_to(0.6 + 0.3 * z, (size,) * 3)
    lens = 0.1 * np.exp(-((z - 0.2) ** 2 + (y - 0.5) ** 2 + (x - 0.55) ** 2) / 0.005)
    start, true = (jnp.asarray((COURANT * each) ** 2, np.float32) for each in (speed, speed + lens))
    phase = (np.pi * (np.arange(steps) / 50 - 1)) ** 2  # about 12 cells in a wavelength
    wavelet = jnp.asarray((1 - 2 * phase) * np.exp(-phase), np.float32)
    return start, wavelet, jax.jit(lambda model: propagate(model, wavelet, lambda _: None))(true)


class Run(NamedTuple):
    gradient: Any
    seconds: float
    xla_bytes: int


def run(traces: Callable[[Array], Array], model: Array, observed: Array) -> Run:
    """The time is the least of four runs, the first of which compiles."""
    gradient_of = jax.jit(jax.grad(lambda model: ((traces(model) - observed) ** 2).sum() / 2))
    times = []
    for _ in range(4):
        start = time.perf_counter()
        gradient = gradient_of(model).block_until_ready()
        times.append(time.perf_counter() - start)
    memory = gradient_of.lower(model).compile().memory_analysis()
    total = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return Run(np.asarray(gradient, np.float64), min(times), total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48, help="cells along each axis")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--codec", default="lorenzo")
    parser.add_argument("--rel-error", type=float, default=1e-3)
    parser.add_argument(
        "--snapshots", type=int, default=20, help="the store's budget, in snapshots"
    )
    options = parser.parse_args()

    model, wavelet, observed = survey(options.size, options.steps)
    resident = run(lambda model: propagate(model, wavelet, lambda _: None), model, observed)

    budget = max(options.snapshots * model.nbytes, 1 << 20)
    is_on_gpu = jax.default_backend() == "gpu"
    budgets = {"gpu": budget * is_on_gpu, "host": options.steps * model.nbytes + budget}
    codec = {"codec": options.codec, "rel_error": options.rel_error}
    with gapless.Store(**budgets, **codec, plan="reverse") as store:
        stored = run(with_snapshots_in(store, wavelet), model, observed)

    print(f"{jax.devices()[0].device_kind}, {options.size}^3 cells, {options.steps} steps")
    print(f"all resident: {resident.seconds:.3f} s, XLA takes {resident.xla_bytes / 1e9:.2f} GB")
    print(f"with a store: {stored.seconds:.3f} s, XLA takes {stored.xla_bytes / 1e9:.2f} GB")
    if is_on_gpu:
        share = (stored.xla_bytes + budget) / resident.xla_bytes
        print(f"with the store's {budget / 1e9:.2f} GB, that is {share:.1%} of the GPU memory")
    error = np.linalg.norm(stored.gradient - resident.gradient) / np.linalg.norm(resident.gradient)
    print(f"it takes {stored.seconds / resident.seconds:.2f} times as long")
    print(f"the gradients differ by {error:.2e}")


if __name__ == "__main__":
    main()
