#!/usr/bin/env python3
"""Draw what `fwi invert -o DIR` wrote, as DIR/inversion.png. Needs NumPy and Matplotlib."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

TITLES = {
    "true": "True model",
    "start": "Starting model",
    "exact": "Recovered with exact snapshots",
    "store": "Recovered with compressed snapshots",
}


def draw(folder: Path) -> Figure:
    models = {name: np.load(folder / f"{name}.npy") for name in TITLES}
    misfits = np.genfromtxt(folder / "misfits.csv", delimiter=",", names=True)

    figure = Figure(figsize=(11, 7.5), layout="constrained")
    panels = figure.subplot_mosaic([["true", "start"], ["exact", "store"], ["misfit", "misfit"]])
    slowest, fastest = models["true"].min(), models["true"].max()
    for name, title in TITLES.items():
        image = panels[name].imshow(models[name].T, vmin=slowest, vmax=fastest, aspect="auto")
        panels[name].set(title=title, xlabel="x (cells)", ylabel="depth (cells)")
    figure.colorbar(image, ax=[panels[name] for name in TITLES], label="speed (m/s)")

    curves = panels["misfit"]
    curves.semilogy(misfits["iteration"], misfits["exact"], label="exact snapshots")
    curves.semilogy(misfits["iteration"], misfits["store"], "o", label="compressed snapshots")
    curves.set(xlabel="iteration", ylabel="misfit")
    curves.locator_params(axis="x", integer=True)
    curves.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder
    picture = folder / "inversion.png"
    try:
        draw(folder).savefig(picture, dpi=110)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(picture)


if __name__ == "__main__":
    main()
