"""NVIDIA's wheels put their libraries where the loader does not look."""

import sys
from pathlib import Path

from gapless import _core

_IN_WHEELS = (
    "nvidia/libnvcomp/lib64/libnvcomp.so.6",
    "nvidia/libnvcomp/lib64/libnvcomp.so.5",
    "nvidia/cu13/lib/libcublas.so.13",
    "nvidia/cublas/lib/libcublas.so.12",
)


def suggest_libraries() -> None:
    for name in _IN_WHEELS:
        found = (path for folder in sys.path if (path := Path(folder, name)).is_file())
        if library := next(found, None):
            _core.suggest_library(str(library.absolute()))
