"""Turn docs/lossless.json into docs/lossless.png and the table in docs/performance.md."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"gapless": "#0072b2", "ANS": "#d55e00", "Bitcomp": "#009e73", "Cascaded": "#cc79a7"}
FIGURES = ("ratio", "compress", "decompress")


def cell(runs: list[dict[str, Any]], codec: str) -> str:
    """Each figure is the best of the codec's settings, though no one setting may give all three."""
    own = [run for run in runs if run["codec"] == codec]
    if not own:
        return "not run"
    ratio, compress, decompress = (max(run[figure] for run in own) for figure in FIGURES)
    return f"{ratio:.3f}, {compress:.0f} / {decompress:.0f}"


def table(results: dict[str, Any]) -> str:
    rows = [["Workload", "Copy", *COLOURS], ["---"] * (2 + len(COLOURS))]
    for name, found in results["workloads"].items():
        rows.append([name, f"{found['copy']:.0f}", *(cell(found["runs"], c) for c in COLOURS)])
    caption = f"{results['gpu']}, nvCOMP {results['nvcomp']}.\n\n"
    return caption + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 6), layout="constrained")
    panels = figure.subplots(2, -(-len(results["workloads"]) // 2), sharey=True)
    for panel, (name, found) in zip(panels.flat, results["workloads"].items(), strict=False):
        panel.axhline(found["copy"], color="grey", linestyle=":", label="plain copy")
        for codec, colour in COLOURS.items():
            runs = [run for run in found["runs"] if run["codec"] == codec]
            ratios = [run["ratio"] for run in runs]
            for way, face in (("decompress", colour), ("compress", "none")):
                speeds = [run[way] for run in runs]
                panel.plot(ratios, speeds, "o", color=colour, mfc=face, label=f"{codec}, {way}")
        panel.set(title=name, xlabel="ratio")
        panel.margins(0.12)
    panels[0, 0].set_ylim(bottom=0)
    for panel in panels[:, 0]:
        panel.set_ylabel("GB/s")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"gapless and nvCOMP {results['nvcomp']} on an {results['gpu']}")
    return figure


def main() -> None:
    results = json.loads((DOCS / "lossless.json").read_text())
    plot(results).savefig(DOCS / "lossless.png", dpi=90)
    page = DOCS / "performance.md"
    between = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: table(results), page.read_text()))


if __name__ == "__main__":
    main()
