"""Turn the results in docs/*.json into the plots and the tables of docs/performance.md."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"gapless": "#0072b2", "ANS": "#d55e00", "Bitcomp": "#009e73", "Cascaded": "#cc79a7"}
OURS = {"lossless": "#000000", "lorenzo": "#56b4e9", "cosine": "#0072b2", "wavelet": "#3b1e8f"}
POINT_COLOURS = OURS | {
    "Bitcomp": "#009e73",
    "cuSZp 3.0": "#d55e00",
    "FZ-GPU": "#e69f00",
    "PFPL": "#cc79a7",
    "cuSZ-Hi": "#8c564b",
    "SZ3": "#999933",
    "SPERR": "#777777",
}
BOUNDED_CODECS = ("lorenzo", "cosine", "wavelet", "Bitcomp")
FIGURES = ("ratio", "compress", "decompress")


def markdown(results: dict[str, Any], rows: list[list[str]]) -> str:
    caption = f"{results['gpu']}, nvCOMP {results['nvcomp']}.\n\n"
    return caption + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def best(runs: list[dict[str, Any]], codec: str) -> list[float]:
    """Each figure is the best of the codec's settings, though no one setting may give all three."""
    own = [run for run in runs if run["codec"] == codec]
    return [max(run[figure] for run in own) for figure in FIGURES] if own else []


def cell(runs: list[dict[str, Any]], codec: str) -> str:
    if not (figures := best(runs, codec)):
        return "not run"
    ratio, compress, decompress = figures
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
    rows = [["Workload", "Bound", *BOUNDED_CODECS], ["---"] * (2 + len(BOUNDED_CODECS))]
    for name, found in results["workloads"].items():
        for bound in dict.fromkeys(run["bound"] for run in found["runs"] if run["bound"]):
            runs = [run for run in found["runs"] if run["bound"] == bound]
            rows.append([name, f"{bound:g}", *(cell(runs, codec) for codec in BOUNDED_CODECS)])
    return markdown(results, rows)


def bounded_plot(results: dict[str, Any]) -> Figure:
    """At the one bound for which the peers' speeds are known."""
    peers = json.loads((DOCS / "peers.json").read_text())
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    panels = figure.subplots(1, len(results["workloads"]), sharey=True, squeeze=False)[0]
    for panel, (name, found) in zip(panels, results["workloads"].items(), strict=True):
        runs = [run for run in found["runs"] if run["bound"] in (0, peers["bound"])]
        points = {codec: best(runs, codec) for codec in ("lossless", *BOUNDED_CODECS)}
        for codec, figures in (points | peers["workloads"].get(name, {})).items():
            if figures:
                ratio, compress, decompress = figures
                style = {"color": POINT_COLOURS[codec], "marker": "o" if codec in OURS else "s"}
                panel.loglog([ratio] * 2, [compress, decompress], mfc="white", **style)
                panel.loglog(ratio, decompress, linestyle="", label=codec, **style)
        panel.axhline(found["copy"], color="grey", linestyle=":", label="plain copy")
        panel.set(title=name, xlabel="ratio")
    panels[0].set(ylabel="GB/s: decompress (filled) and compress (hollow)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(
        f"Within 1e-3 of the range, on an {results['gpu']}; SZ3 and SPERR on a CPU core"
    )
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
