"""The gradient of one seismic shot under Devito, with its checkpoints in a store.

It prints each codec's ratio, and how far its gradient is from that of Devito's own checkpointing.
`examples.seismic` is the package that Devito installs, and has nothing to do with this folder.
"""

from functools import partial
from typing import Any
from unittest.mock import patch

import devito
import numpy as np
from examples.seismic import Receiver, demo_model, setup_geometry
from examples.seismic.acoustic import AcousticWaveSolver, wavesolver
from numpy.typing import NDArray

import gapless

CODECS: dict[str, dict[str, Any]] = {
    "lossless": {},
    "lossless, lorenzo": {"codec": "lorenzo"},
    "rel_error=1e-5": {"rel_error": 1e-5},
    "rel_error=1e-4": {"rel_error": 1e-4},
    "rel_error=1e-3": {"rel_error": 1e-3},
}


def make_shot(edge: int = 201, milliseconds: float = 1500) -> tuple[AcousticWaveSolver, Receiver]:
    """A solver for a smoothed model of three layers, and its residual against the sharp model."""
    grid = {"shape": (edge, edge), "spacing": (10.0, 10.0), "nbl": 20, "space_order": 4}
    model = demo_model("layers-isotropic", **grid)
    solver = AcousticWaveSolver(model, setup_geometry(model, milliseconds), space_order=4)
    observed = solver.forward()[0].data.copy()
    devito.gaussian_smooth(model.vp, sigma=5)
    residual = solver.forward()[0]
    residual.data[:] -= observed
    return solver, residual


def stock_gradient(solver: AcousticWaveSolver, residual: Receiver) -> NDArray[Any]:
    gradient, _ = solver.jacobian_adjoint(residual, None, checkpointing=True)
    return np.array(gradient.data)


def gradient_from_solver(
    solver: AcousticWaveSolver, residual: Receiver, store: gapless.Store
) -> NDArray[Any]:
    """The solver takes no revolver, so this replaces the name that its module imported."""
    with patch.object(wavesolver, "Revolver", partial(gapless.pyrevolve.Revolver, store=store)):
        return stock_gradient(solver, residual)


def gradient_from_operators(
    solver: AcousticWaveSolver, residual: Receiver, store: gapless.Store
) -> tuple[NDArray[Any], float]:
    """Drives the two operators itself. Also returns the ratio at the end of the forward pass."""
    model = solver.model
    u, v = (
        devito.TimeFunction(name=name, grid=model.grid, time_order=2, space_order=4)
        for name in "uv"
    )
    gradient = devito.Function(name="grad", grid=model.grid)
    shared = {"u": u, "vp": model.vp, "dt": solver.dt}
    revolver = gapless.pyrevolve.Revolver(
        devito.DevitoCheckpoint([u]),
        devito.CheckpointOperator(solver.op_fwd(save=False), src=solver.geometry.src, **shared),
        devito.CheckpointOperator(
            solver.op_grad(save=False), v=v, rec=residual, grad=gradient, **shared
        ),
        n_checkpoints=None,  # pyrevolve chooses, as it does for the solver
        n_timesteps=solver.geometry.nt - 2,
        store=store,
    )
    revolver.apply_forward()
    store.flush()
    ratio = store.stats().ratio
    revolver.apply_reverse()
    return np.array(gradient.data), ratio


def main() -> None:
    devito.configuration["log-level"] = "WARNING"
    solver, residual = make_shot()
    expected = stock_gradient(solver, residual)
    print(f"{solver.geometry.nt} time steps on a grid of {expected.shape}")
    print(f"{'checkpoints':<20}{'ratio':>8}{'relative L2 error':>20}")
    for name, codec in CODECS.items():
        with gapless.Store(host="256MiB", **codec) as store:
            found, ratio = gradient_from_operators(solver, residual, store)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(f"{name:<20}{ratio:>8.2f}{error:>20.1e}")


if __name__ == "__main__":
    main()
