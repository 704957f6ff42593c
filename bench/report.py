"""Turn the results in docs/*.json into the plots, and the tables of docs/performance.md."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import plots
from results import (
    BOUNDED_CODECS,
    DOCS,
    LOSSLESS_CODECS,
    MATRIX_CODECS,
    SCALING_CODECS,
    Results,
    best,
    load,
    size_name,
    speedups,
)

Rows = Iterator[list[str]]
WAYS = ("compress", "decompress")
FIGURES = ("ratio", *WAYS)
OURS = ("gapless", "lossless", "lorenzo", "cosine", "wavelet")


class Case(NamedTuple):
    """One workload at one size and one bound, which is a row in several tables."""

    labels: dict[str, str]  # the row's first cells, by their column headings
    copy: float
    runs: list[Results]


def cases(benchmark: str) -> Iterator[Case]:
    results = load(benchmark)
    for name, found in (*results["workloads"].items(), *results["small"].items()):
        labels = {"Workload": name, "Size (MiB)": str(found["bytes"] >> 20)}
        for bound in dict.fromkeys(run.get("bound") for run in found["runs"]):
            runs = [run for run in found["runs"] if run.get("bound") == bound]
            if bound is None:
                yield Case(labels, found["copy"], runs)
            elif bound > 0:  # a bound of 0 is the lossless codec, which only the plot shows
                yield Case(labels | {"Bound": f"{bound:g}"}, found["copy"], runs)


def number(figure: str, value: float) -> str:
    if figure == "ratio":
        return f"{value:#.4g}".rstrip(".")
    return f"{value:.1f}" if value < 10 else f"{value:.0f}"


def heading(figure: str, codec: str) -> str:
    name = f"`{codec}`" if codec in OURS and codec != "gapless" else codec
    return f"{name} ratio" if figure == "ratio" else f"{name} (GB/s)"


def best_figure(case: Case, codec: str, figure: str) -> str:
    figures = best(case.runs, codec)
    return number(figure, figures[FIGURES.index(figure)]) if figures else "not run"


def share_of_ceiling(case: Case, codec: str, way: str) -> str:
    """A copy moves each byte twice, and a codec 1 + 1 / ratio times: that gives the ceiling."""
    if not (figures := best(case.runs, codec)):
        return "not run"
    ceiling = 2 * case.copy / (1 + 1 / figures[0])
    return f"{100 * figures[FIGURES.index(way)] / ceiling:.0f}"


def case_rows(benchmark: str, cells_of: Callable[[Case], dict[str, str]]) -> Rows:
    """A row for each case. `cells_of` gives its figures by their column headings."""
    rows = [case.labels | cells_of(case) for case in cases(benchmark)]
    yield list(rows[0])
    yield from (list(row.values()) for row in rows)


def figure_rows(benchmark: str, codecs: Sequence[str], figure: str) -> Rows:
    return case_rows(
        benchmark,
        lambda case: {heading(figure, codec): best_figure(case, codec, figure) for codec in codecs},
    )


def lossless_ceiling_rows() -> Rows:
    def cells_of(case: Case) -> dict[str, str]:
        return {"Plain copy (GB/s)": f"{case.copy:.0f}"} | {
            f"{way.capitalize()} (% of ceiling)": share_of_ceiling(case, "gapless", way)
            for way in WAYS
        }

    return case_rows("lossless", cells_of)


def bounded_ceiling_rows() -> Rows:
    def cells_of(case: Case) -> dict[str, str]:
        return {
            f"`{codec}` {way} (%)": share_of_ceiling(case, codec, way)
            for codec in BOUNDED_CODECS
            if codec in OURS
            for way in WAYS
        }

    return case_rows("bounded", cells_of)


def lost_rows() -> Rows:
    yield [
        *("Workload", "Size (MiB)", "Direction", "gapless ratio", "gapless (GB/s)"),
        *("nvCOMP codec", "nvCOMP ratio", "nvCOMP (GB/s)"),
    ]
    for case in (*cases("lossless"), *cases("bounded")):
        name, size, *_ = case.labels.values()
        for own in (run for run in case.runs if run["codec"] in OURS):
            rivals = [
                run
                for run in case.runs
                if run["codec"] not in OURS and run["ratio"] >= own["ratio"]
            ]
            for way in WAYS:
                rival = max(rivals, key=lambda run, way=way: run[way], default=own)
                if rival[way] > own[way]:
                    ours, theirs = (
                        [number(figure, run[figure]) for figure in ("ratio", way)]
                        for run in (own, rival)
                    )
                    yield [name, size, way, *ours, rival["codec"], *theirs]


def real_data_rows(with_reference: bool) -> Rows:
    """Beside the nvCOMP codec that has the best ratio on each workload."""

    def figures(who: str, run: Results) -> dict[str, str]:
        cells = {f"{who} ratio": number("ratio", run["ratio"])}
        ways = (way for way in (*WAYS, "in_place") if way in run)
        return cells | {f"{who} {way.replace('_', ' ')} (GB/s)": f"{run[way]:.0f}" for way in ways}

    rows = []
    for name, found in load("real_data")["workloads"].items():
        if ("changed" in found) != with_reference:
            continue
        ours, *peers = found["runs"]
        row = {"Changed": f"{found['changed']:.1%}"} if with_reference else {"Workload": name}
        row |= figures("gapless", ours)
        if peer := max(peers, key=lambda run: run["ratio"], default=None):
            row |= {"nvCOMP codec": peer["codec"]} | figures("nvCOMP", peer)
        rows.append(row)
    yield list(rows[0])
    yield from (list(row.values()) for row in rows)


def scaling_rows(figure: str) -> Rows:
    codecs = [codec for group in SCALING_CODECS.values() for codec in group]
    yield ["Array", *(heading(figure, codec) for codec in codecs)]
    for size, found in load("scaling")["sizes"].items():
        case = Case({}, found["copy"], found["runs"])
        yield [size_name(int(size)), *(best_figure(case, codec, figure) for codec in codecs)]


def memory_rows() -> Rows:
    """From 1 GiB on. Smaller arrays fit in what gapless's pool holds anyway."""
    sizes = {
        size_name(int(size)): [run for run in found["runs"] if run["codec"] in OURS]
        for size, found in load("scaling")["sizes"].items()
        if int(size) >= 1 << 30
    }
    yield ["Array", *(f"`{run['codec']}` (MiB)" for run in next(iter(sizes.values())))]
    for name, runs in sizes.items():
        yield [name, *(f"{run['extra_bytes'] / (1 << 20):.0f}" for run in runs)]


def linear_rows() -> Rows:
    results = load("linear")
    shown = {tokens: results["tokens"].index(tokens) for tokens in (1, 16, 64)}
    yield ["Layer", "Shape", "Weights", *(f"Batch of {tokens}" for tokens in shown)]
    for name, layer in results["layers"].items():
        shape = "{} x {}".format(*layer["shape"])
        yield [name, shape, "Plain", *(f"{layer['cuBLAS'][at]:.1f}" for at in shown.values())]
        for codec in MATRIX_CODECS:
            times, factors = layer[codec]["microseconds"], speedups(layer, codec)
            cells = (f"{times[at]:.1f} ({factors[at]:.2f})" for at in shown.values())
            yield ["", "", f"`{codec}`", *cells]


def matrix_rows() -> Rows:
    layer = next(iter(load("linear")["layers"].values()))
    yield ["Codec", "Bits a weight", *(f"{way.capitalize()} (GB/s)" for way in WAYS)]
    for codec in MATRIX_CODECS:
        found = layer[codec]
        yield [f"`{codec}`", f"{found['bits']:.2f}", *(str(found[way]) for way in WAYS)]


def tables() -> Iterator[tuple[str, Rows]]:
    """Each with the name of the comment that marks its place in the page."""
    for benchmark, codecs in (("lossless", LOSSLESS_CODECS), ("bounded", BOUNDED_CODECS)):
        for figure in FIGURES:
            yield f"{benchmark} {figure}", figure_rows(benchmark, codecs, figure)
    yield "lossless ceiling", lossless_ceiling_rows()
    yield "bounded ceiling", bounded_ceiling_rows()
    yield "real data", real_data_rows(with_reference=False)
    yield "reference", real_data_rows(with_reference=True)
    yield "lost", lost_rows()
    for figure in FIGURES:
        yield f"scaling {figure}", scaling_rows(figure)
    yield "scaling memory", memory_rows()
    yield "linear", linear_rows()
    yield "matrix", matrix_rows()


def markdown(rows: Rows) -> str:
    titles, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *body))


def main() -> None:
    for plot in (plots.lossless, plots.bounded, plots.scaling, plots.linear, plots.timeline):
        plot(load(plot.__name__)).savefig(DOCS / f"{plot.__name__}.png", dpi=90)

    page = DOCS / "performance.md"
    text = page.read_text()
    card = (
        "Unless a section names another card, they were measured on an {gpu}, "
        "with nvCOMP {nvcomp}.\n"
    ).format(**load("lossless"))
    for name, content in (("card", card), *((name, markdown(rows)) for name, rows in tables())):
        text = re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", content, text, count=1)
    page.write_text(text)


if __name__ == "__main__":
    main()
