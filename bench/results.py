"""The results that the benchmarks leave in docs/*.json."""

import json
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
LOSSLESS_CODECS = ("gapless", "ANS", "Bitcomp", "Cascaded")
BOUNDED_CODECS = ("lorenzo", "cosine", "wavelet", "Bitcomp")
SCALING_CODECS = {"weights_bf16": ("lossless", "ANS"), "turbulence": BOUNDED_CODECS}
MATRIX_CODECS = ("matrix", "matrix_small")

Results = dict[str, Any]


def load(name: str) -> Results:
    return json.loads((DOCS / f"{name}.json").read_text())


def save(results: Results, path: Path | None) -> None:
    """With no path it does nothing."""
    if path is not None:
        path.write_text(json.dumps(results, indent=1) + "\n")


def best(runs: list[Results], codec: str) -> list[float]:
    """The ratio and the two speeds, each the best among the settings, though no one may give all
    three. With no bound, only the settings within 2% of the codec's best ratio count."""
    own = [run for run in runs if run["codec"] == codec]
    top = max((run["ratio"] for run in own), default=0)
    close = [run for run in own if run.get("bound") or run["ratio"] >= 0.98 * top]
    return (
        [max(run[figure] for run in close) for figure in ("ratio", "compress", "decompress")]
        if own
        else []
    )


def size_name(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {'KMG'[power - 1]}iB"


def speedups(layer: Results, codec: str) -> list[float]:
    """Of `linear` over cuBLAS, for each number of tokens."""
    pairs = zip(layer["cuBLAS"], layer[codec]["microseconds"], strict=True)
    return [plain / fused for plain, fused in pairs]
