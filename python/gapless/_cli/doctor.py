"""`gapless doctor`: what gapless finds here, and whether each device works."""

import platform
from importlib import metadata

import gapless
from gapless import _core
from gapless._cli.display import print_facts, size_text
from gapless._cli.routes import measure_routes
from gapless._cli.trial import SAMPLES, round_trip
from gapless._places import CPU, device_name

_LIBRARIES = {
    "NumPy": ["numpy"],
    "PyTorch": ["torch"],
    "CuPy": ["cupy", "cupy-cuda12x", "cupy-cuda13x"],
    "JAX": ["jax"],
    "Dask": ["distributed"],
    "Zarr": ["zarr"],
    "nvCOMP": ["nvidia-libnvcomp-cu13", "nvidia-libnvcomp-cu12"],
}


def _cuda_version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}" if number else "none"


def _installed(distributions: list[str]) -> str:
    versions = (d.version for name in distributions for d in metadata.distributions(name=name))
    return next(versions, "not installed")


def _self_test(device: int) -> None:
    values = SAMPLES["bf16 weights"](1 << 20)
    if round_trip(values, device).frame.to_bytes() != gapless.compress(values).to_bytes():
        raise gapless.Error("its frame differs from the CPU's", "corrupt")


def run() -> None:
    driver = _core.driver_facts()
    facts: dict[str, object] = {
        "gapless": gapless.__version__,
        "Python": platform.python_version(),
        **{name: _installed(distributions) for name, distributions in _LIBRARIES.items()},
        "built with CUDA": _cuda_version(driver.runtime_version),
        "driver's CUDA": _cuda_version(driver.driver_version),
    }
    devices = {CPU: f"{_core.cpu_threads()} threads"}
    for ordinal, gpu in enumerate(driver.gpus):
        devices[ordinal] = f"{gpu.name}, sm_{gpu.compute_capability}, {size_text(gpu.memory_bytes)}"

    failed = []
    for device, summary in devices.items():
        try:
            _self_test(device)
            facts[device_name(device)] = f"{summary}: round trip passed"
        except gapless.Error as problem:
            facts[device_name(device)] = f"{summary}: FAILED: {problem}"
            failed.append(device_name(device))
    if not driver.gpus:
        facts["GPU"] = f"none, so work runs on the CPU: {driver.why_no_gpu}"
    if not failed:
        facts |= {
            f"route {name}": found for name, found in measure_routes(driver.why_no_gpu).items()
        }
    print_facts(facts)
    if failed:
        raise gapless.Error(f"the round trip failed on {', '.join(failed)}")
