"""`gapless config`: how to build a C, C++ or Fortran program against this installation."""

import shlex
from pathlib import Path

from gapless import Error, _core

_PACKAGE = Path(_core.__file__).parent
_HEADERS, _LIBRARIES = _PACKAGE / "include", _PACKAGE / "lib"


def run(
    *,
    cflags: bool,
    libs: bool,
    pkg_config_path: bool,
    fortran_module: bool,
    hdf5_plugin_path: bool,
) -> None:
    if not (cflags or libs or pkg_config_path or fortran_module or hdf5_plugin_path):
        raise Error(
            "say what to print: --cflags, --libs, --pkg-config-path, --fortran-module or "
            "--hdf5-plugin-path"
        )
    if not (_LIBRARIES / "libgapless.so").exists():
        raise Error(f"'{_LIBRARIES}' has no libgapless.so; install gapless with pip")
    words = [
        *[f"-I{_HEADERS}"] * cflags,
        *[str(_HEADERS / "gapless" / "gapless.f90")] * fortran_module,
        *[f"-L{_LIBRARIES}", f"-Wl,-rpath,{_LIBRARIES}", "-lgapless"] * libs,
        *[str(_LIBRARIES / "pkgconfig")] * pkg_config_path,
        *[str(_LIBRARIES / "hdf5" / "plugin")] * hdf5_plugin_path,
    ]
    print(shlex.join(words))
