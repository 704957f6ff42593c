"""`gapless compare`: what each codec and bound would do to a file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gapless
from gapless import Descriptor, _core, find_bound
from gapless._cli import outputs
from gapless._cli.display import print_table, progress, say, size_text
from gapless._cli.extremes import Extremes
from gapless._cli.sentinels import warn_of_sentinels
from gapless._cli.subjects import subjects_in
from gapless._cli.trial import Trial, choose_device, describe_device, round_trip, timed_round_trip
from gapless._device_array import upload
from gapless._missing_data import FillValues
from gapless._places import CPU
from gapless._registry import BOUNDED_CODECS, DEFAULT_CODEC, PREDICTING_CODEC, suits

FRACTIONS = (1e-2, 1e-3, 1e-4)


@dataclass(frozen=True)
class Row:
    desc: Descriptor
    bound: float
    ratio: float
    max_error: float  # relative, under a pointwise bound
    psnr: float
    compress_speed: float
    decompress_speed: float

    def cells(self) -> list[str]:
        fraction, pointwise = self.desc.rel_error, self.desc.pointwise_error
        return [
            self.desc.codec,
            "" if fraction is None else f"{fraction:g}",
            *(
                f"{self.bound:.3g}" if pointwise is None else f"{100 * pointwise:g}%",
                f"{self.ratio:.2f}",
                f"{self.max_error:.3g}" if pointwise is None else f"{100 * self.max_error:.3g}%",
                f"{self.psnr:.1f}",
            ),
            *(f"{speed:.2f}" for speed in (self.compress_speed, self.decompress_speed)),
        ]


def _row(trial: Trial, max_error: float, psnr: float) -> Row:
    desc = trial.frame.descriptor
    size = desc.array_bytes
    speeds = (
        size / seconds / 1e9 for seconds in (trial.compress_seconds, trial.decompress_seconds)
    )
    return Row(desc, trial.frame.bound, size / trial.frame.nbytes, max_error, psnr, *speeds)


def _try(values: NDArray[Any], device: int, desc: Descriptor) -> Row:
    options = _core.Options.of(desc)
    if not options.has_bound:
        return _row(round_trip(values, device, desc.codec), 0, math.inf)
    source = values if device == CPU else upload(values, device)
    trial = timed_round_trip(source, options)
    errors = gapless.measure(source, trial.restored, fill_value=desc.fill_value)
    if desc.pointwise_error is None:
        return _row(trial, errors.max_error, errors.psnr)
    restored = trial.restored if device == CPU else trial.restored.to_numpy()
    counted = np.isfinite(values) & (values != 0)
    originals = values[counted].astype("c16" if values.dtype.kind == "c" else "f8")
    return _row(trial, float(abs(restored[counted] / originals - 1).max(initial=0)), errors.psnr)


def _tabulate(
    title: str,
    values: NDArray[Any],
    ordinal: int,
    *,
    abs_error: list[float] | None,
    rel_error: list[float] | None,
    pointwise_error: list[float] | None,
    ratio: float | None,
    psnr: float | None,
    fill_value: FillValues,
    is_plotted: bool,
) -> list[Row]:
    """Prints the table, and returns the rows that have a bound."""
    dtype, shape = values.dtype.name, values.shape
    lossless = [codec for codec in (DEFAULT_CODEC, PREDICTING_CODEC) if suits(dtype, codec=codec)]
    # A dtype that takes no bound gets only the lossless rows, unless a flag is about bounds.
    is_asked = abs_error or rel_error or pointwise_error or fill_value is not None or is_plotted
    fractions = rel_error or (FRACTIONS if is_asked or suits(dtype, abs_error=1) else ())
    has_target = ratio is not None or psnr is not None

    def bounds_for(codec: str) -> list[dict[str, Any]]:
        if has_target:
            given = values if ordinal == CPU else upload(values, ordinal)
            found = find_bound(given, ratio=ratio, psnr=psnr, codec=codec, fill_value=fill_value)
            return [{"abs_error": found}]
        if pointwise_error:
            return [{"pointwise_error": bound} for bound in pointwise_error]
        if abs_error:
            return [{"abs_error": bound} for bound in abs_error]
        return [{"rel_error": bound} for bound in fractions]

    settings = [Descriptor(dtype, shape, codec) for codec in lossless] + [
        Descriptor(dtype, shape, codec, fill_value=fill_value, **bound)
        for codec in BOUNDED_CODECS
        for bound in bounds_for(codec)
    ]
    if fractions and not abs_error and not pointwise_error and ratio is None:
        extremes = Extremes(values.dtype, fill_value)
        extremes.add(values)
        warn_of_sentinels(extremes)

    rows = []
    with progress("comparing", values.nbytes * len(settings)) as advance:
        for desc in settings:
            rows.append(_try(values, ordinal, desc))
            advance(values.nbytes)
    say(f"{title}: {dtype} {shape}, {size_text(values.nbytes)}, on {describe_device(ordinal)}")
    heads = [
        "codec",
        "of range",
        "bound",
        "ratio",
        "max error",
        "PSNR dB",
        "comp GB/s",
        "decomp GB/s",
    ]
    print_table(heads, [row.cells() for row in rows])
    return rows[len(lossless) :]


def run(*, source: Path, plot: Path | None, device: str | None, **options: Any) -> None:
    subjects = subjects_in(source, is_plotted=plot is not None, **options)
    if plot is None:
        ordinal = choose_device(device)
        for title, values, own in subjects:
            _tabulate(title, values, ordinal, **own)
        return
    from gapless._cli import chart  # matplotlib is slow to import

    file_format = chart.format_of(plot)
    with outputs.opened(plot, source, force=True, is_copy=False) as destination:
        ordinal = choose_device(device)
        ((title, values, own),) = subjects
        rows = _tabulate(title, values, ordinal, **own)
        destination.write([chart.draw(file_format, source.name, values, rows)])
        destination.report("written")
