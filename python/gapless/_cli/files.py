"""The suffix of a compressed file, and the device of a command that writes a file."""

from gapless import _core
from gapless._places import device_number

SUFFIX = ".gpl"


def ready_device(name: str) -> int:
    device = device_number(name)
    _core.require_device(device)
    return device
