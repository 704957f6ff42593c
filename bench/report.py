"""Turn the results in docs/*.json into the plots, and the tables of docs/performance.md."""

import re
from collections.abc import Iterator

import plots
from results import BOUNDED_CODECS, DOCS, LOSSLESS_CODECS, Results, best, load

Rows = Iterator[list[str]]
SIZES = {"workloads": "", "small": ", 9 MiB"}
WAYS = ("compress", "decompress")
OURS = ("gapless", "lossless", "lorenzo", "cosine", "wavelet")


def cell(found: Results, codec: str, bound: float | None = None) -> str:
    """A copy moves each byte twice, and a codec 1 + 1 / ratio times: that gives the ceiling."""
    figures = best([run for run in found["runs"] if run.get("bound") == bound], codec)
    if not figures:
        return "not run"
    ratio, *speeds = figures
    text = f"{ratio:#.4g}".rstrip(".") + ", {:.0f} / {:.0f}".format(*speeds)
    ceiling = 2 * found["copy"] / (1 + 1 / ratio)
    shares = " ({:.0f} / {:.0f}%)".format(*(100 * speed / ceiling for speed in speeds))
    return text + shares * (codec in OURS)


def workloads(results: Results) -> Iterator[tuple[str, Results]]:
    for size, suffix in SIZES.items():
        for name, found in results[size].items():
            yield name + suffix, found


def lossless_rows() -> Rows:
    yield ["Workload", "Copy", *LOSSLESS_CODECS]
    for name, found in workloads(load("lossless")):
        yield [name, f"{found['copy']:.0f}", *(cell(found, codec) for codec in LOSSLESS_CODECS)]


def bounded_rows() -> Rows:
    yield ["Workload", "Bound", *BOUNDED_CODECS]
    for name, found in workloads(load("bounded")):
        for bound in dict.fromkeys(run["bound"] for run in found["runs"] if run["bound"]):
            yield [name, f"{bound:g}", *(cell(found, codec, bound) for codec in BOUNDED_CODECS)]


def lost_rows() -> Rows:
    yield ["Workload", "To", "gapless", "nvCOMP"]
    for name, found in (*workloads(load("lossless")), *workloads(load("bounded"))):
        for own in (run for run in found["runs"] if run["codec"] in OURS):
            rivals = [
                run
                for run in found["runs"]
                if run["codec"] not in OURS
                and run.get("bound") == own.get("bound")
                and run["ratio"] >= own["ratio"]
            ]
            for way in WAYS:
                rival = max(rivals, key=lambda run, way=way: run[way], default=own)
                if rival[way] > own[way]:
                    ours, theirs = (f"{run['ratio']:#.4g}, {run[way]:.0f}" for run in (own, rival))
                    yield [name, way, ours, f"{rival['codec']} {theirs}"]


def scaling_rows() -> Rows:
    sizes = load("scaling")["sizes"]
    yield ["MiB", *(run["codec"] for run in next(iter(sizes.values())))]
    for mib, runs in sizes.items():
        yield [
            mib,
            *(
                f"{run['compress']:.0f} / {run['decompress']:.0f}, {run['extra_bytes'] / 2**20:.0f}"
                for run in runs
            ),
        ]


def markdown(rows: Rows) -> str:
    titles, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *body))


def main() -> None:
    for plot in (plots.lossless, plots.bounded, plots.timeline):
        plot(load(plot.__name__)).savefig(DOCS / f"{plot.__name__}.png", dpi=90)

    page = DOCS / "performance.md"
    text = page.read_text()
    for name, content in {
        "card": "Measured on an {gpu}, beside nvCOMP {nvcomp}.\n".format(**load("lossless")),
        "lossless": markdown(lossless_rows()),
        "bounded": markdown(bounded_rows()),
        "lost": markdown(lost_rows()),
        "scaling": markdown(scaling_rows()),
    }.items():
        text = re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", content, text, count=1)
    page.write_text(text)


if __name__ == "__main__":
    main()
