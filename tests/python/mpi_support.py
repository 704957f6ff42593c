"""Running Open MPI's `mpirun` on this host alone, as any user and on any number of cores."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from thread_support import without_limits

ON_THIS_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_plm": "isolated",  # starts nothing on another host
    "OMPI_MCA_oob_tcp_if_include": "lo",  # mpirun still listens on every interface while it runs
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_btl": "self,vader",  # shared memory
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers often forbid the others
}


def need_mpi():
    if find_spec("mpi4py") is None:
        pytest.skip("needs mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun on the PATH")
    if b"Open MPI" not in subprocess.run(["mpirun", "--version"], capture_output=True).stdout:
        pytest.skip("needs the mpirun of Open MPI")


def mpirun(ranks, *arguments, variables=None):
    """Runs Python with these arguments on each rank. No rank is bound to a core."""
    need_mpi()
    launcher = ["mpirun", "--timeout", "120", "--bind-to", "none", "-n", str(ranks)]
    return subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env=without_limits() | ON_THIS_HOST | (variables or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
