"""Measure the lossless codecs on a GPU: table columns, a field, and changes against a reference.

Needs CuPy, and `nvidia-libnvcomp-cu13` unless --no-peers is given. `report.py` draws the results.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy as cp

import gapless
import nvcomp
import suite
from columns import COLUMNS
from lossless import measure_gapless, measure_peer
from results import save
from timing import REPEATS, copy_speed, same_bits, speed
from workloads import WORKLOADS, to_bf16

BYTES = 256 << 20
GENERAL_PEERS = ("Zstd", "LZ4")
GENERAL_CHUNK_BYTES = 64 << 10


class Case(NamedTuple):
    array: cp.ndarray
    codec: str | None = None
    reference: cp.ndarray | None = None


def turbulence() -> Case:
    field = WORKLOADS["turbulence"]()
    return Case(cp.ascontiguousarray(field[: BYTES // field[0].nbytes]), "lorenzo")


def training_step(spread: float) -> Case:
    """bf16 weights after and before a Gaussian step on their float32 master copy."""
    rng = cp.random.RandomState(10)
    master = 0.02 * rng.standard_normal(BYTES // 2, dtype=cp.float32)
    step = spread * rng.standard_normal(BYTES // 2, dtype=cp.float32)
    return Case(to_bf16(master + step), reference=to_bf16(master))


CASES: dict[str, Callable[[], Case]] = {
    **{name: (lambda make=make: Case(make(cp, BYTES))) for name, make in COLUMNS.items()},
    "turbulence": turbulence,
    "small_step": partial(training_step, 3e-7),
    "large_step": partial(training_step, 3e-6),
}


def in_place_speed(new: cp.ndarray, old: cp.ndarray) -> float:
    """Each call needs its own frame's reference, so the calls go back and forth."""
    frames = [gapless.compress(a, reference=b).compact() for a, b in ((new, old), (old, new))]
    weights, turns = old.copy(), itertools.cycle(zip(frames, (new, old), strict=True))

    def update() -> cp.ndarray:
        frame, expected = next(turns)
        gapless.decompress(frame, reference=weights, out=weights)
        return expected

    found = speed(update, new.nbytes)
    for _ in frames:
        if not same_bits(update(), weights):
            sys.exit("gapless did not give the data back in place")
    gapless.check()
    return found


def peer_ratios(array: cp.ndarray, out: cp.ndarray) -> Iterator[tuple[nvcomp.Setting, float]]:
    general = (nvcomp.with_defaults(codec, GENERAL_CHUNK_BYTES) for codec in GENERAL_PEERS)
    for setting in (*nvcomp.settings(array.itemsize, array.dtype == cp.float32), *general):
        try:
            batch = nvcomp.Batch(setting, array, out)
            batch.compress()
            yield setting, array.nbytes / batch.packed_bytes()
        except (nvcomp.Refused, MemoryError) as problem:
            print(f"  skipped {setting.label}: {problem}", file=sys.stderr)


def best_peers(array: cp.ndarray, out: cp.ndarray) -> Iterator[dict[str, Any]]:
    """Each codec at the setting that gives its best ratio, of those that give the data back."""
    timed = set()
    for setting, _ in sorted(peer_ratios(array, out), key=lambda tried: -tried[1]):
        if setting.codec in timed:
            continue
        try:
            yield measure_peer(setting, array, out, REPEATS)
            timed.add(setting.codec)
        except nvcomp.Refused as problem:
            print(f"  skipped {setting.label}: {problem}", file=sys.stderr)


def measure(case: Case, with_peers: bool) -> dict[str, Any]:
    array, codec, reference = case
    out = cp.empty_like(array)
    found: dict[str, Any] = {"bytes": array.nbytes, "copy": copy_speed(array, out)}
    ours = measure_gapless(array, out, codec, reference)
    if reference is not None:
        found["changed"] = round(float((array != reference).mean()), 5)
        ours["in_place"] = in_place_speed(array, reference)
        array = array ^ reference  # for nvCOMP, whose times leave this step out
    return found | {"runs": [ours, *(best_peers(array, out) if with_peers else ())]}


def main() -> None:
    options = suite.parse_arguments(__doc__, list(CASES))
    results = suite.setup(options) | {"workloads": {}}
    for name in options.workloads:
        results["workloads"][name] = found = measure(CASES[name](), not options.no_peers)
        changed = f", {found['changed']:.2%} changed" if "changed" in found else ""
        print(f"{name}, {found['bytes'] >> 20} MiB, copy {found['copy']}{changed}")
        for run in found["runs"]:
            print("   ", *run.values(), flush=True)
    save(results, options.output)


if __name__ == "__main__":
    main()
