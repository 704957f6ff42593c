"""Measure the lossless codec on a GPU, beside a plain copy and nvCOMP.

Needs CuPy, and `nvidia-libnvcomp-cu13` unless --no-peers is given. `report.py` draws the results.
"""

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import cupy as cp

import nvcomp
import suite
from round_trip import round_trip
from timing import REPEATS, poison, same_bits, speed

FLOATS = ("weights_bf16", "weights_fp32", "wave_mid")
DEFAULT_WORKLOADS = (
    *("weights_int8", "weights_bf16", "weights_fp32", "uniform_int8"),
    *("keys_100k", "keys_100", "timestamps", "wave_mid"),
)
SEARCH_REPEATS = 3


def measure_gapless(
    array: cp.ndarray,
    out: cp.ndarray,
    codec: str | None = None,
    reference: cp.ndarray | None = None,
) -> dict[str, Any]:
    figures = round_trip(array, out, reference, codec=codec)
    if not same_bits(array, out):
        sys.exit("gapless did not give the data back")
    return {"codec": "gapless", **figures, "ratio": round(figures["ratio"], 4)}


def measure_peer(
    setting: nvcomp.Setting, array: cp.ndarray, out: cp.ndarray, repeats: int
) -> dict[str, Any]:
    batch = nvcomp.Batch(setting, array, out)
    compress = speed(batch.compress, array.nbytes, repeats)
    ratio = round(array.nbytes / batch.packed_bytes(), 4)
    poison(out)
    decompress = speed(batch.decompress, array.nbytes, repeats)
    if not same_bits(array, out):
        raise nvcomp.Refused(f"{setting.codec} ({setting.label}) did not give the data back")
    names = {"codec": setting.codec, "setting": setting.label}
    return {**names, "ratio": ratio, "compress": compress, "decompress": decompress}


def best_settings(
    settings: Iterable[nvcomp.Setting], array: cp.ndarray, out: cp.ndarray, our_ratio: float
) -> list[nvcomp.Setting]:
    """For each codec: the best ratio, and the fastest each way of the settings that come within 2%
    of that, and of those that reach ours."""
    tried: dict[str, list[tuple[nvcomp.Setting, dict[str, Any]]]] = {}
    for setting in settings:
        try:
            found = measure_peer(setting, array, out, SEARCH_REPEATS)
        except nvcomp.Refused as problem:
            print(f"  skipped {setting.label}: {problem}", file=sys.stderr)
            continue
        tried.setdefault(setting.codec, []).append((setting, found))

    chosen = {}
    for runs in tried.values():
        top = max(found["ratio"] for _, found in runs)
        goals = ("ratio", "compress", "decompress")
        for floor, goal in itertools.product((0.98 * top, min(our_ratio, top)), goals):
            close = [run for run in runs if run[1]["ratio"] >= floor]
            setting, _ = max(close, key=lambda run, goal=goal: run[1][goal])
            chosen[setting.codec, setting.label] = setting
    return list(chosen.values())


def best_peers(
    array: cp.ndarray, out: cp.ndarray, is_float: bool, our_ratio: float
) -> list[dict[str, Any]]:
    chosen = best_settings(nvcomp.settings(array.itemsize, is_float), array, out, our_ratio)
    return [measure_peer(setting, array, out, REPEATS) for setting in chosen]


def measure(
    name: str, array: cp.ndarray, out: cp.ndarray, with_peers: bool
) -> list[dict[str, Any]]:
    ours = measure_gapless(array, out)
    return [ours, *(best_peers(array, out, name in FLOATS, ours["ratio"]) if with_peers else ())]


if __name__ == "__main__":
    suite.run(__doc__, DEFAULT_WORKLOADS, measure)
