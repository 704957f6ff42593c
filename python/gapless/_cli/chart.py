"""The picture of `gapless compare --plot`: PSNR against ratio, and a slice of the error."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

import gapless
from gapless import Descriptor, Error, _core
from gapless._cli.display import printable
from gapless._codec import compress_with
from gapless._missing_data import is_ordinary
from gapless._registry import DEFAULT_BOUNDED_CODEC

if TYPE_CHECKING:
    from gapless._cli.compare import Row

_FORMATS = (".png", ".pdf", ".svg")
_MOST_POINTS = 1024


def format_of(output: Path) -> str:
    if output.suffix not in _FORMATS:
        raise Error(f"--plot writes {', '.join(_FORMATS)} files, not '{output}'")
    return output.suffix[1:]


def _middle_slice(desc: Descriptor) -> tuple[int | slice, ...]:
    """Along the last two axes that a tile spans, thinned to what a picture can show."""
    shown = [axis for axis, edge in enumerate(_core.tile_edges(desc)) if edge > 1][-2:]
    return tuple(
        slice(None, None, -(-extent // _MOST_POINTS)) if axis in shown else extent // 2
        for axis, extent in enumerate(desc.shape)
    )


def _show(panel: Axes, title: str, values: NDArray[np.float64], **colours: Any) -> None:
    panel.set_title(title, parse_math=False)
    if values.ndim == 1:
        panel.plot(values, linewidth=0.7)
    else:
        panel.figure.colorbar(panel.imshow(values, aspect="auto", **colours), ax=panel)


def draw(
    file_format: str, name: str, values: NDArray[Any], rows: Sequence["Row"]
) -> NDArray[np.uint8]:
    """The bytes of the picture's file."""
    figure = Figure(figsize=(15, 4.5), layout="constrained")
    curves, field, error = figure.subplots(1, 3)
    for codec in dict.fromkeys(row.desc.codec for row in rows):
        points = sorted((row.ratio, row.psnr) for row in rows if row.desc.codec == codec)
        curves.semilogx(*zip(*points, strict=True), "o-", label=codec)
    curves.set(title="Rate and distortion", xlabel="ratio", ylabel="PSNR, dB")
    curves.tick_params("x", which="both", labelrotation=90)
    curves.grid(which="both", alpha=0.3)
    curves.legend()

    default_rows = [row for row in rows if row.desc.codec == DEFAULT_BOUNDED_CODEC]
    default_rows.sort(key=lambda row: row.desc.pointwise_error or row.bound)
    shown = default_rows[len(default_rows) // 2]
    part = _middle_slice(shown.desc)
    restored = gapless.decompress(compress_with(values, _core.Options.of(shown.desc)), region=part)
    original = np.ascontiguousarray(values[part].real)
    bound, kind = shown.bound, "Error"
    with np.errstate(all="ignore"):
        plain = np.where(
            is_ordinary(original, shown.desc.fill_value), original.astype("f8"), np.nan
        )
        difference = restored.real.astype("f8") - plain
        if shown.desc.pointwise_error is not None:
            bound, kind, difference = (
                shown.desc.pointwise_error,
                "Relative error",
                difference / abs(plain),
            )
    remark = " of the real part" if values.dtype.kind == "c" else ""
    _show(field, f"{printable(name)}, middle slice{remark}", plain)
    title = f"{kind} of {shown.desc.codec} within {bound:.3g}, at ratio {shown.ratio:.1f}"
    _show(error, title, difference, cmap="RdBu_r", vmin=-bound, vmax=bound)

    picture = io.BytesIO()
    figure.savefig(picture, format=file_format, dpi=100)
    return np.frombuffer(picture.getvalue(), np.uint8)
