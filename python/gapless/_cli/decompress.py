"""gapless decompress and verify. Each holds only a few slabs in memory."""

from pathlib import Path
from typing import Any

from gapless import Error
from gapless._cli import decoding, folders, outputs, pipes
from gapless._cli.display import say, size_text
from gapless._cli.files import SUFFIX, ready_device
from gapless._cli.variables.flags import has_variables
from gapless._compressed import array_limit
from gapless._places import CPU
from gapless._region import Region
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX


def decompressed_output(*, source: Path, level: int, region: Region | None, **_: Any) -> Path:
    """Where `decompress_file` writes without -o. It takes the same options."""
    if folders.is_folder(source):
        return folders.original_folder_name(source)
    endings = [(COMPRESSED_SUFFIX, PLAIN_SUFFIX), (SUFFIX, "")]
    if has_variables(source):
        endings.append((SUFFIX + source.suffix, source.suffix))
    for suffix, plain_suffix in endings:
        if source.name.endswith(suffix) and source.name != suffix:
            name = source.with_name(source.name.removesuffix(suffix) + plain_suffix)
            if region is not None:
                return name.with_name(f"{name.stem}.region.npy")
            return name.with_stem(f"{name.stem}.level{level}") if level else name
    if source != pipes.STANDARD:
        source.stat()  # a missing file is the first thing to report
    raise Error(f"'{source}' does not end in {endings[-1][0]}; name the output with -o")


def _verified_bytes(source: Path, reference: Path | None, limit: int | None, device: int) -> int:
    if has_variables(source) and reference is None:
        from gapless._cli.variables import commands

        return commands.verify(source)
    slabs = decoding.original(source, reference, limit, False, device, "verifying")
    return sum(slab.size for slab in slabs)


def _decompress_variables(
    source: Path, destination: outputs.Output, name: str | None, region: Region | None, device: int
) -> int:
    """Returns the size of the output."""
    from gapless._cli.variables import commands

    if region is not None:
        as_npy = destination.name.suffix == ".npy"
        return destination.write(commands.region_of(source, name, region, as_npy, device))
    with destination.draft() as draft:
        commands.decompress(source, draft, device)
        return draft.stat().st_size


def decompress_file(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    reference: Path | None,
    level: int,
    region: Region | None,
    variables: str | None,
    max_array_bytes: str | None,
) -> None:
    limit = array_limit(max_array_bytes)
    if variables and region is None:
        raise Error(
            "--variables says which variable --region is of; use --region ... for all of it"
        )
    if folders.is_folder(source):
        if level:
            raise Error(f"'{source}' is a folder, so it has no preview for --level")
        if region is not None:
            raise Error(f"--region needs one array, and '{source}' is a folder")
        folders.decompress(source, output, reference, force, ready_device(device))
        return
    if level and reference is not None:
        raise Error("a file that needs --reference has no preview for --level")
    if region is not None and (level or reference is not None):
        raise Error("--region cannot be combined with --level or --reference")
    output = output or decompressed_output(source=source, level=level, region=region)
    if region is not None and output.suffix.lower() in (".segy", ".sgy"):
        raise Error("a region has no SEG-Y headers; name an output such as part.npy or part.bin")
    # What had no header of its own gets one if the output's name asks for it.
    wants_npy = output.suffix == ".npy"
    with outputs.opened(output, source, force=force) as destination:
        ordinal = ready_device(device)
        with pipes.spooled(source) as regular:
            if variables or has_variables(regular):
                if level or reference is not None:
                    raise Error("an HDF5 or netCDF file takes no --level or --reference")
                size = _decompress_variables(regular, destination, variables, region, ordinal)
                destination.report(size_text(size))
                return
            if reference is not None and isinstance(destination, outputs.Stream):
                _verified_bytes(regular, reference, limit, ordinal)  # nothing can be taken back
            if region is not None:
                slabs = decoding.region_of(regular, limit, region, wants_npy, ordinal)
            elif level == 0:
                slabs = decoding.original(
                    regular, reference, limit, wants_npy, ordinal, "decompressing"
                )
            else:
                slabs = decoding.preview(regular, limit, wants_npy, level, ordinal)
            destination.report(size_text(destination.write(slabs)))


def verify_file(*, source: Path, reference: Path | None, max_array_bytes: str | None) -> None:
    limit = array_limit(max_array_bytes)
    if folders.is_folder(source):
        total = folders.verify(source, reference)
    else:
        with pipes.spooled(source) as regular:
            total = _verified_bytes(regular, reference, limit, CPU)
    say(f"{source}: sound; it decodes to {size_text(total)}")
