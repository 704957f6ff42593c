"""One store for each MPI rank: shares out each host, persists the stores, and opens them again.

mpirun -n 2 python mpi_stores.py write FOLDER
mpirun -n 2 python mpi_stores.py read FOLDER
"""

import argparse
import os
import tempfile
import traceback
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import gapless

BOUND = 1e-4
EDGE = 64
MIB = 1 << 20


def share_of_cores(host: MPI.Intracomm) -> int:
    """This rank's cores, divided by the number of ranks that may run on any of them."""
    mine = os.sched_getaffinity(0)
    rivals = sum(not mine.isdisjoint(theirs) for theirs in host.allgather(mine))
    return max(1, len(mine) // rivals)


def store_options(host: MPI.Intracomm, host_bytes: int, gpu_bytes: int) -> dict[str, Any]:
    """`host_bytes` is for all the ranks on this host together, and `gpu_bytes` is for each rank."""
    options: dict[str, Any] = {"device": "cpu", "host": host_bytes // host.size}
    if gpus := gapless.gpu_count():
        options |= {"device": f"cuda:{host.rank % gpus}", "gpu": gpu_bytes}
    return options


def persist_all(store: gapless.Store, world: MPI.Intracomm, folder: Path) -> None:
    """Each rank's store is whole or absent. The file `ranks` says that all of them are there."""
    store.persist(folder / f"rank-{world.rank}", overwrite=False)
    world.Barrier()
    if world.rank == 0:
        (folder / "ranks").write_text(str(world.size))


def open_own(world: MPI.Intracomm, folder: Path, **options: Any) -> gapless.Store:
    if not (folder / "ranks").exists():
        raise RuntimeError(f"no job has finished writing '{folder}'")
    if (writers := int((folder / "ranks").read_text())) != world.size:
        raise RuntimeError(f"{writers} ranks wrote '{folder}', but this job has {world.size}")
    return gapless.Store.open(folder / f"rank-{world.rank}", **options)


def snapshot(rank: int, step: int) -> NDArray[np.float32]:
    """A rank's part of a travelling wave, whose domain is split along the first axis."""
    z, y, x = np.ogrid[rank * EDGE : (rank + 1) * EDGE, :EDGE, :EDGE]
    return np.sin(0.11 * z + 0.07 * y + 0.05 * x - 0.2 * step).astype(np.float32)


def write(world: MPI.Intracomm, folder: Path, steps: int, options: dict[str, Any]) -> str:
    with gapless.Store(abs_error=BOUND, **options) as store:
        for step in range(steps):
            store.put(step, snapshot(world.rank, step))
        store.flush()
        stats = store.stats()
        persist_all(store, world, folder)
    return f"wrote {steps} snapshots at ratio {stats.ratio:.1f}, spilling {stats.disk_bytes} bytes"


def read(world: MPI.Intracomm, folder: Path, options: dict[str, Any]) -> str:
    field = np.empty((EDGE, EDGE, EDGE), np.float32)
    with open_own(world, folder, plan="reverse", **options) as store:
        steps = len(store)
        for step in reversed(range(steps)):
            store.take(step, out=field)
            if not np.abs(field.astype(np.float64) - snapshot(world.rank, step)).max() <= BOUND:
                raise RuntimeError(f"snapshot {step} is not that of rank {world.rank}")
    return f"read {steps} snapshots within {BOUND:g}"


def main(world: MPI.Intracomm) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["write", "read"])
    parser.add_argument("folder", type=Path, help="on a file system that every rank can reach")
    parser.add_argument("--steps", type=int, default=20, help="how many snapshots to write")
    parser.add_argument("--host-mib", type=int, default=256, help="for all the ranks of a host")
    parser.add_argument("--gpu-mib", type=int, default=64, help="for each rank")
    parser.add_argument("--spill", default=tempfile.gettempdir(), help="a folder on a local disk")
    arguments = parser.parse_args()

    host = world.Split_type(MPI.COMM_TYPE_SHARED)  # the ranks that share this host's memory
    threads = share_of_cores(host)
    if not (os.environ.get("GAPLESS_THREADS") or os.environ.get("OMP_NUM_THREADS")):
        gapless.set_threads(threads)
    options = store_options(host, arguments.host_mib * MIB, arguments.gpu_mib * MIB)
    options["disk"] = arguments.spill  # Each store makes a folder of its own in there.

    if arguments.action == "write":
        report = write(world, arguments.folder, arguments.steps, options)
    else:
        report = read(world, arguments.folder, options)
    for line in world.gather(f"rank {world.rank} on {options['device']}: {report}") or []:
        print(line)


if __name__ == "__main__":
    try:
        main(MPI.COMM_WORLD)
    except Exception:  # The other ranks would wait for this one for ever.
        traceback.print_exc()
        MPI.COMM_WORLD.Abort(1)
