"""The options under "gapless" in Dask's configuration."""

from typing import Any

import dask.config
from dask.utils import parse_timedelta

from gapless._error import Error
from gapless._sizes import byte_count

_DEFAULTS: dict[str, Any] = {
    "strict": False,
    "route": "auto",
    "pool": "256MiB",
    "patience": "10s",
    "spill.gpu": 0.6,
    "spill.pinned": 0.25,
    "spill.store": "512MiB",
}


def _get(name: str) -> Any:
    return dask.config.get(f"gapless.{name}", _DEFAULTS[name])


def is_set(name: str) -> bool:
    return dask.config.get(f"gapless.{name}", None) is not None


def is_strict() -> bool:
    return bool(_get("strict"))


def allow_fallback(route: str, reason: str) -> None:
    """For one between two workers."""
    if reason and is_strict():
        raise Error(f"gapless.strict refuses to send GPU data by {route}: {reason}", "fallback")


def forces_network() -> bool:
    if (route := _get("route")) not in ("auto", "network"):
        raise Error(f"gapless.route is 'auto' or 'network', not {route!r}")
    return route == "network"


def patience() -> float:
    return parse_timedelta(_get("patience"))


def size(name: str, whole: int = 0) -> int:
    """Bytes, which where there is a `whole` may be given as a fraction of it."""
    value = _get(name)
    if whole and isinstance(value, float) and 0 <= value <= 1:
        return int(value * whole)
    return byte_count(value, f"gapless.{name}")
