"""Arguments, and how the command ends: 0 on success, 1 on an error, 2 on wrong usage."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from gapless import Error, __version__
from gapless._cli import bench, compare, config, demo, doctor
from gapless._cli.batch import run_each, succeeds
from gapless._cli.compress import compress_file, compressed_output
from gapless._cli.decompress import decompress_file, decompressed_output, verify_file
from gapless._cli.display import printable
from gapless._cli.info import describe_file
from gapless._cli.raw import RawFlags
from gapless._cli.region_text import parse_region
from gapless._cli.signals import Terminated, raising_terminated
from gapless._cli.variables.flags import BOUND_KINDS, VariableFlags, bounds
from gapless._registry import (
    DEFAULT_BOUNDED_CODEC,
    DEFAULT_CODEC,
    PREDICTING_CODEC,
    PREVIEW_CODECS,
    STANDALONE_CODECS,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it quotes the arguments


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+(\s*[,x]\s*[0-9]+)*", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 64,128,128")
    return tuple(int(extent) for extent in re.split("[,xX]", text))


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gapless",
        description="Compress arrays and files on the GPU or the CPU.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gapless {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    compress = command(
        "compress",
        partial(run_each, compress_file, compressed_output),
        "compress a .npy, HDF5, netCDF, SEG-Y, safetensors or any other file, or a model's folder",
    )
    decompress = command(
        "decompress",
        partial(run_each, decompress_file, decompressed_output),
        "give back the file or folder, within its bound if any",
    )
    info = command(
        "info", partial(run_each, describe_file, None), "describe a compressed file or folder"
    )
    verify = command(
        "verify",
        partial(run_each, verify_file, None),
        "check every checksum and decode every frame",
    )
    contrast = command("compare", compare.run, "try each codec and bound on an array")
    command("doctor", doctor.run, "show what gapless finds here, and test each device and route")
    show = command("demo", demo.run, "compress a layer's weights, decode them and multiply by them")
    measure = command("bench", bench.run, "measure ratio and speed on this machine")

    flags = command(
        "config",
        config.run,
        "print how to build a program on gapless, and where its HDF5 plug-in is",
    )

    for reads in (compress, decompress, info, verify):
        reads.add_argument(
            "sources", metavar="IN", type=Path, nargs="+", help="files or folders to read, or -"
        )
    contrast.add_argument("source", metavar="IN", type=Path, help="the file to read, or -")
    for writes, default in (
        (compress, "IN.gpl, or NAME.gpl.safetensors, NAME.gpl.nc and so on"),
        (decompress, "IN without .gpl"),
    ):
        writes.add_argument(
            "-o",
            "--output",
            metavar="OUT",
            help=f"what to write, or - ({default}); for several inputs, an existing folder",
        )
        writes.add_argument("-f", "--force", action="store_true", help="replace OUT if it exists")
        writes.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    for reads, meaning in (
        (compress, "store only the changes from this safetensors file or model's folder"),
        (decompress, "the file or folder that IN was compressed against"),
        (verify, "the file or folder that IN was compressed against"),
    ):
        reads.add_argument("--reference", metavar="OLD", type=Path, help=meaning)
    for decodes in (decompress, verify):
        decodes.add_argument(
            "--max-array-bytes",
            metavar="SIZE",
            help="the most that a frame may hold, such as 64GiB (4GiB, or 1024 times its own size)",
        )
    decompress.add_argument(
        "--level",
        type=_whole,
        default=0,
        metavar="K",
        help=f"of a {' or '.join(PREVIEW_CODECS)} file: write a preview with 1/2^K of each edge",
    )
    decompress.add_argument(
        "--region",
        type=parse_region,
        metavar="SLICES",
        help="write only this part of the array, given as in NumPy: 10:20,:,5",
    )
    compress.add_argument(
        "--codec",
        choices=STANDALONE_CODECS,
        help=f"{DEFAULT_CODEC} or {PREDICTING_CODEC}, whichever is smaller on a sample; "
        f"{DEFAULT_BOUNDED_CODEC} if there is a bound",
    )
    compress.add_argument(
        "--chunk-bytes", type=_positive, metavar="N", help="the size of a zstd or lz4 chunk (65536)"
    )
    for reads, meaning in (
        (compress, "compress an HDF5 or netCDF file variable by variable: all of them, or these"),
        (decompress, "the variable of an HDF5 or netCDF file that --region is of"),
        (contrast, "the variables of an HDF5 or netCDF file to try (all but its coordinates)"),
    ):
        reads.add_argument("--variables", nargs="?", const="", metavar="A,B", help=meaning)
    for typed, count in ((compress, 1), (contrast, "+")):
        typed.set_defaults(refuse=typed.error)
        for flag, meaning in (
            ("--abs-error", "any value"),
            ("--rel-error", "any value, over the range"),
            ("--pointwise-error", "any value, over its own magnitude"),
        ):
            typed.add_argument(
                flag,
                type=bounds,
                nargs=count,
                action="extend",
                metavar="E",
                help=f"the largest error in {meaning}; NAME=E is for one variable",
            )
        if typed is contrast:
            for flag, meaning in (("--ratio", "ratio"), ("--psnr", "PSNR, in decibels")):
                typed.add_argument(
                    flag,
                    type=float,
                    metavar="N",
                    help=f"find each codec's bound for this {meaning}",
                )
        typed.add_argument(
            "--fill-value",
            type=float,
            action="append",
            metavar="V",
            help="marks missing data: kept exactly, and out of the range; repeat it for several",
        )
        typed.add_argument("--array", metavar="NAME", help="which array of a .npz file")
        typed.add_argument("--dtype", help="of a raw file's values, such as f32, bf16 or '<f4'")
        typed.add_argument(
            "--shape", type=_shape, help="of a raw file, such as 64,128,128 or 64x128x128"
        )
        typed.add_argument(
            "--order",
            type=str.upper,
            choices=["C", "F"],
            help="C if its last axis varies fastest (the default), F if its first",
        )
        typed.add_argument("--byte-order", choices=["little", "big"], help="of a raw file (little)")
    for flag, meaning in (
        ("--cflags", "the compiler's flags"),
        ("--libs", "the linker's flags"),
        ("--pkg-config-path", "the folder of gapless.pc"),
        ("--hdf5-plugin-path", "the folder to add to HDF5_PLUGIN_PATH"),
        ("--fortran-module", "the source of the Fortran module"),
    ):
        flags.add_argument(flag, action="store_true", help=f"print {meaning}")
    contrast.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("compare.png"),
        metavar="FILE",
        help="draw PSNR against ratio and a slice of the error (compare.png)",
    )
    info.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    for runs in (contrast, show, measure):
        runs.add_argument("--device", help="cpu, cuda or cuda:N (a GPU if there is one)")
    measure.add_argument(
        "--mib", type=_positive, help="the size of each array (256 on a GPU, 64 on the CPU)"
    )
    return parser


def _attach_values(arguments: Sequence[str]) -> list[str]:
    """argparse would take the "-1e30" of "--fill-value -1e30" for a flag.

    It would also take the file of "--variables ocean.nc" for a list of variables.
    """
    attached: list[str] = []
    for word in arguments:
        takes_number = attached and attached[-1] in (
            "--abs-error",
            "--rel-error",
            "--pointwise-error",
            "--fill-value",
            "--region",
        )
        if takes_number and re.match(r"-([0-9.]|inf|nan)", word):
            attached[-1] += f"={word}"
            continue
        if attached[-1:] == ["--variables"] and (word == "-" or os.path.isfile(word)):  # noqa: PTH113
            attached[-1] += "="
        attached.append(word)
    return attached


def _sort_bounds(options: dict[str, Any], refuse: Callable[[str], NoReturn]) -> None:
    """Moves the bounds that name a variable into `variables`. One kind may be left."""
    try:
        options["variables"] = VariableFlags.take_from(options)
    except Error as problem:
        refuse(str(problem))
    given = [kind for kind in (*BOUND_KINDS, "ratio", "psnr") if options.get(kind) is not None]
    if len(given) > 1:
        first, second = (f"--{kind.replace('_', '-')}" for kind in given[:2])
        refuse(f"argument {second}: not allowed with argument {first}")
    if given and "sources" in options:  # compress takes the last, where compare tries them all
        options[given[0]] = options[given[0]][-1]


def main(arguments: Sequence[str] | None = None) -> int:
    words = _attach_values(sys.argv[1:] if arguments is None else arguments)
    options = vars(_parser().parse_args(words))
    if "refuse" in options:
        _sort_bounds(options, options.pop("refuse"))
    if "dtype" in options:
        options["raw"] = RawFlags(*map(options.pop, ("dtype", "shape", "order", "byte_order")))
    if "as_json" in options:
        options["is_one_of_several"] = len(options["sources"]) > 1

    try:
        with raising_terminated():
            return 0 if succeeds(partial(options.pop("run"), **options)) else 1
    except Terminated as ending:
        return 128 + ending.number
