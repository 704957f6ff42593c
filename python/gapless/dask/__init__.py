"""A data path for Dask: LocalCluster(protocol="gapless", preload=["gapless.dask"]).

The protocol moves GPU data between workers, and the preload spills it and shuffles it.
"""

from distributed.comm.registry import backends as _backends

from gapless.dask._backend import Backend as _Backend
from gapless.dask._report import Report, Transfers, report
from gapless.dask._spilling import SpillingData
from gapless.dask._worker import dask_setup, dask_teardown

__all__ = ["Report", "SpillingData", "Transfers", "dask_setup", "dask_teardown", "report"]

_backends.setdefault("gapless", _Backend())
