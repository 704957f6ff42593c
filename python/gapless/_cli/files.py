"""What the commands that write a file share."""

from pathlib import Path

from gapless import Error, _core
from gapless._cli import pipes
from gapless._places import device_number

SUFFIX = ".gpl"


def check_output(source: Path, output: Path, force: bool) -> None:
    if output == pipes.STANDARD or not output.exists():
        return
    if source.exists() and output.samefile(source):
        raise Error(f"'{output}' is the input itself; name another output")
    if not force:
        raise Error(f"'{output}' exists; pass --force to replace it")


def ready_device(name: str) -> int:
    device = device_number(name)
    _core.require_device(device)
    return device
