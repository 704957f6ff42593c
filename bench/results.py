"""The results that the benchmarks leave in docs/*.json."""

import json
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
LOSSLESS_CODECS = ("gapless", "ANS", "Bitcomp", "Cascaded")
BOUNDED_CODECS = ("lorenzo", "cosine", "wavelet", "Bitcomp")

Results = dict[str, Any]


def load(name: str) -> Results:
    return json.loads((DOCS / f"{name}.json").read_text())


def best(runs: list[Results], codec: str) -> list[float]:
    """The ratio and the two speeds. Each is the best of the settings whose ratio is within 2% of
    the codec's best, though no one setting may give all three."""
    own = [run for run in runs if run["codec"] == codec]
    close = [run for run in own if all(run["ratio"] >= 0.98 * other["ratio"] for other in own)]
    return (
        [max(run[figure] for run in close) for figure in ("ratio", "compress", "decompress")]
        if own
        else []
    )
