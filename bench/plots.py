"""The plots of the README and docs/performance.md."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from results import (
    BOUNDED_CODECS,
    MATRIX_CODECS,
    SCALING_CODECS,
    Results,
    best,
    load,
    size_name,
    speedups,
)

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
EVENT_COLOURS = {
    "product": "#bbbbbb",
    "decode": "#0072b2",
    "copy": "#e69f00",
    "host waits": "#d55e00",
}


def lossless(results: Results) -> Figure:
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


def bounded(results: Results) -> Figure:
    """At the one bound for which the peers' speeds are known."""
    peers = load("peers")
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
        panel.tick_params(which="minor", labelbottom=False)
    panels[0].set(ylabel="GB/s: decompress (filled) and compress (hollow)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(
        f"Within 1e-3 of the range. gapless and Bitcomp on an {results['gpu']}, "
        "SZ3 and SPERR on a CPU core, and the others on an H100"
    )
    return figure


def scaling(results: Results) -> Figure:
    figure = Figure(figsize=(12, 8), layout="constrained")
    rows = figure.subplots(len(SCALING_CODECS), 2, sharex=True, sharey=True)
    sizes, found = list(map(int, results["sizes"])), list(results["sizes"].values())
    for panels, (name, codecs) in zip(rows, SCALING_CODECS.items(), strict=True):
        for figure_index, way in enumerate(("compress", "decompress"), start=1):
            panel = panels[figure_index - 1]
            panel.loglog(sizes, [at["copy"] for at in found], ":", color="grey", label="plain copy")
            for codec in codecs:
                if not all(figures := [best(at["runs"], codec) for at in found]):
                    continue
                maker = "" if codec in OURS else "nvCOMP "
                panel.loglog(
                    sizes,
                    [at[figure_index] for at in figures],
                    "o-" if codec in OURS else "s--",
                    color=(COLOURS | OURS)[codec],
                    label=f"{maker}{codec}, ratio {figures[-1][0]:.3g}",
                )
            panel.set_title(f"{name}: {way}")
            panel.set_xticks(sizes, map(size_name, sizes), rotation=45)
            panel.tick_params(axis="x", which="minor", bottom=False)
            panel.grid(alpha=0.3)
        panels[0].set_ylabel("GB/s")
        panels[0].legend(loc="lower right")
    figure.suptitle(f"gapless and nvCOMP {results['nvcomp']} on an {results['gpu']}")
    return figure


def linear(results: Results) -> Figure:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    layers, tokens = results["layers"], results["tokens"]
    panels = figure.subplots(2, -(-len(layers) // 2), sharex=True)
    for panel, (name, layer) in zip(panels.flat, layers.items(), strict=False):
        panel.axhline(1, color="grey", linestyle=":", label="cuBLAS, plain weights")
        for codec, colour in zip(MATRIX_CODECS, ("#0072b2", "#d55e00"), strict=True):
            panel.plot(tokens, speedups(layer, codec), "o-", color=colour, label=codec)
        panel.set_xscale("log", base=2)
        panel.set_xticks(tokens, map(str, tokens))
        panel.set_title("{}\n{} x {}".format(name, *layer["shape"]), fontsize=10)
        panel.set_ylim(0, max(panel.get_ylim()[1], 1.5))
    figure.supxlabel("tokens", fontsize=10)
    figure.supylabel("times the speed of cuBLAS", fontsize=10)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"Multiplying from compressed bf16 weights on an {results['gpu']}")
    return figure


def timeline(results: Results) -> Figure:
    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(len(results["loops"]), sharex=True)
    for panel, (name, loop) in zip(panels, results["loops"].items(), strict=True):
        for kind, start, length in loop["events"]:
            row = 0 if kind == "host waits" else 1
            panel.broken_barh([(start, length)], (row - 0.4, 0.8), color=EVENT_COLOURS[kind])
        panel.set_title(f"{name}: {loop['microseconds']:.0f} us a layer", loc="left", fontsize=11)
        panel.set(xlim=(0, results["shown"]), ylim=(-0.5, 1.5))
        panel.set_yticks([0, 1], ["host", "GPU"])
    panels[-1].set_xlabel(f"us, by the PyTorch profiler on an {results['gpu']}")
    patches = [Patch(color=colour, label=kind) for kind, colour in EVENT_COLOURS.items()]
    figure.legend(handles=patches, loc="outside right center")
    return figure
