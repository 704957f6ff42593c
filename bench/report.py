"""Turn the results in docs/*.json into the plots and the tables of docs/performance.md."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"gapless": "#0072b2", "ANS": "#d55e00", "Bitcomp": "#009e73", "Cascaded": "#cc79a7"}
BOUNDED_COLOURS = {"lorenzo": "#56b4e9", "cosine": "#0072b2", "Bitcomp": "#009e73"}
FIGURES = ("ratio", "compress", "decompress")


def markdown(results: dict[str, Any], rows: list[list[str]]) -> str:
    caption = f"{results['gpu']}, nvCOMP {results['nvcomp']}.\n\n"
    return caption + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def cell(runs: list[dict[str, Any]], codec: str) -> str:
    """Each figure is the best of the codec's settings, though no one setting may give all three."""
    own = [run for run in runs if run["codec"] == codec]
    if not own:
        return "not run"
    ratio, compress, decompress = (max(run[figure] for run in own) for figure in FIGURES)
    return f"{ratio:#.4g}, {compress:.0f} / {decompress:.0f}"


def lossless_table(results: dict[str, Any]) -> str:
    rows = [["Workload", "Copy", *COLOURS], ["---"] * (2 + len(COLOURS))]
    for name, found in results["workloads"].items():
        rows.append([name, f"{found['copy']:.0f}", *(cell(found["runs"], c) for c in COLOURS)])
    return markdown(results, rows)


def lossless_plot(results: dict[str, Any]) -> Figure:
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


def bounded_table(results: dict[str, Any]) -> str:
    rows = [["Workload", "Bound", *BOUNDED_COLOURS], ["---"] * (2 + len(BOUNDED_COLOURS))]
    for name, found in results["workloads"].items():
        for bound in dict.fromkeys(run["bound"] for run in found["runs"]):
            runs = [run for run in found["runs"] if run["bound"] == bound]
            rows.append([name, f"{bound:g}", *(cell(runs, codec) for codec in BOUNDED_COLOURS)])
    return markdown(results, rows)


def bounded_plot(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, len(results["workloads"]), sharey=True, squeeze=False)[0]
    for panel, (name, found) in zip(panels, results["workloads"].items(), strict=True):
        panel.axhline(found["copy"], color="grey", linestyle=":", label="plain copy")
        for codec, colour in BOUNDED_COLOURS.items():
            runs = [run for run in found["runs"] if run["codec"] == codec]
            for way, face in (("decompress", colour), ("compress", "none")):
                points = [run["ratio"] for run in runs], [run[way] for run in runs]
                panel.semilogx(*points, "o", color=colour, mfc=face, label=f"{codec}, {way}")
        panel.set(title=name, xlabel="ratio")
    panels[0].set(ylabel="GB/s", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"Bounds of 1e-4, 1e-3 and 1e-2 of the range, on an {results['gpu']}")
    return figure


def main() -> None:
    page = DOCS / "performance.md"
    for name, table, plot in (
        ("lossless", lossless_table, lossless_plot),
        ("bounded", bounded_table, bounded_plot),
    ):
        results = json.loads((DOCS / f"{name}.json").read_text())
        plot(results).savefig(DOCS / f"{name}.png", dpi=90)
        between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        page.write_text(between.sub(table(results), page.read_text()))


if __name__ == "__main__":
    main()
