"""The libraries that only some users need."""

from importlib import import_module
from typing import Any

from gapless._error import Error


def require(module: str, extra: str) -> Any:
    """Import a module that one of gapless's extras installs."""
    try:
        return import_module(module)
    except ImportError as problem:
        raise Error(
            f"this needs {module} ({problem}); install it with pip install 'gapless[{extra}]'",
            "missing_library",
        ) from None
