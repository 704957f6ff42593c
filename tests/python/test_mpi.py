"""One store for each rank, under a real `mpirun` on this host."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from mpi_support import mpirun
from thread_support import CORES

EXAMPLE = Path(__file__).parents[2] / "examples" / "mpi_stores.py"
PROGRAM = """
import json, os, sys
sys.path.insert(0, {examples!r})
import gapless, mpi_stores, numpy as np
from mpi4py import MPI
world = MPI.COMM_WORLD
{body}
results = world.gather(result)
if world.rank == 0:
    print(json.dumps(results))
"""


def results_of(ranks, body, *arguments, variables=None):
    """Runs `body` on each rank, and returns what each one left in `result`."""
    program = PROGRAM.format(examples=str(EXAMPLE.parent), body=textwrap.dedent(body))
    ran = mpirun(ranks, "-m", "mpi4py", "-c", program, *arguments, variables=variables)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_example(ranks, action, folder, *more):
    budgets = "--host-mib", 3, "--gpu-mib", 1
    return mpirun(
        ranks, EXAMPLE, action, folder, *budgets, "--spill", folder.parent / "spill", *more
    )


@pytest.fixture(scope="module")
def first_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi") / "snapshots"
    ran = run_example(3, "write", folder, "--steps", 40)
    assert ran.returncode == 0, ran.stderr
    return folder, ran.stdout


@pytest.fixture
def written(first_job, tmp_path):
    return shutil.copytree(first_job[0], tmp_path / "snapshots")


def test_ranks_spill_into_one_folder_and_leave_it_empty(first_job):
    folder, printed = first_job
    spilled = [int(count) for count in re.findall(r"spilling (\d+) bytes", printed)]
    assert len(spilled) == 3
    assert min(spilled) > 0
    assert list((folder.parent / "spill").iterdir()) == []


def test_each_rank_of_a_later_job_reads_its_own_snapshots(written):
    ran = run_example(3, "read", written)
    assert ran.returncode == 0, ran.stderr
    assert re.findall(r"rank (\d) on \S+ read 40 snapshots", ran.stdout) == ["0", "1", "2"]


def test_the_example_notices_the_snapshots_of_another_rank(written):
    shutil.copytree(written / "rank-0", written / "rank-1", dirs_exist_ok=True)
    ran = run_example(3, "read", written)
    assert ran.returncode != 0
    assert "is not that of rank 1" in ran.stderr


def test_a_second_job_cannot_replace_the_stores(written):
    before = files_in(written)
    ran = run_example(3, "write", written, "--steps", 1)
    assert ran.returncode != 0
    assert "gapless.Error" in ran.stderr
    assert {path: path.read_bytes() for path in before} == before


def test_a_job_of_another_size_is_refused(written):
    ran = run_example(2, "read", written)
    assert ran.returncode != 0
    assert "3 ranks wrote" in ran.stderr


def test_stores_from_two_jobs_are_never_read_as_one(written):
    # This is what a job leaves if it is killed when only rank 0 has persisted its store.
    (written / "ranks").unlink()
    shutil.rmtree(written / "rank-1")
    shutil.rmtree(written / "rank-2")
    assert run_example(3, "write", written, "--steps", 1).returncode != 0
    ran = run_example(3, "read", written)
    assert ran.returncode != 0
    assert "no job has finished" in ran.stderr


def test_of_ranks_that_race_to_persist_into_one_folder_exactly_one_wins(tmp_path):
    rounds = 25
    race = f"""
        result = []
        mine = np.random.default_rng(world.rank).random(50_000)
        with gapless.Store(host="16MiB") as store:
            store.put(world.rank, mine)
            for attempt in range({rounds}):
                folder = f"{{sys.argv[1]}}/{{attempt}}"
                world.Barrier()
                try:
                    store.persist(folder, overwrite=False)
                    outcome = "won"
                except gapless.Error as error:
                    outcome = error.code
                world.Barrier()
                with gapless.Store.open(folder, host="16MiB") as opened:
                    [owner] = opened
                    is_mine = bool((opened.read(owner) == mine).all())
                result.append([outcome, owner, is_mine])
            assert (store.read(world.rank) == mine).all()
    """
    by_round = list(zip(*results_of(4, race, tmp_path), strict=True))
    assert len(by_round) == rounds
    for attempt, outcomes in enumerate(by_round):
        winner = outcomes[0][1]
        assert list(outcomes) == [
            ["won" if rank == winner else "io", winner, rank == winner] for rank in range(4)
        ]
        assert len(list((tmp_path / str(attempt)).iterdir())) == 1, "a loser left a file"


def test_ranks_divide_the_hosts_memory_and_take_its_gpus_in_turn():
    # No GPU is used: only their count is made up. The two halves stand for two hosts.
    choose = """
        half = world.Split(world.rank // 3)
        result = []
        for gpus in (0, 2):
            gapless.gpu_count = lambda: gpus
            result.append(mpi_stores.store_options(half, 600, 50))
    """
    without, with_two = zip(*results_of(5, choose), strict=True)
    shares = [200, 200, 200, 300, 300]
    assert list(without) == [{"device": "cpu", "host": share} for share in shares]
    assert list(with_two) == [
        {"device": f"cuda:{gpu}", "host": share, "gpu": 50}
        for gpu, share in zip([0, 1, 0, 0, 1], shares, strict=True)
    ]


def test_only_ranks_that_share_cores_divide_them():
    divide = """
        result = []
        for cores in ([range(8)] * 3, [range(4), range(4), range(4, 8)], [range(1)] * 3):
            os.sched_getaffinity = lambda _: set(cores[world.rank])
            result.append(mpi_stores.share_of_cores(world))
    """
    assert results_of(3, divide) == [[2, 2, 1], [2, 2, 1], [2, 4, 1]]


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
@pytest.mark.parametrize(("variables", "helpers"), [({}, 0), ({"GAPLESS_THREADS": "2"}, 1)])
def test_two_ranks_on_two_cores_take_one_each_unless_the_user_says_otherwise(
    variables, helpers, tmp_path
):
    count = f"""
        os.sched_setaffinity(0, {CORES[:2]})
        gapless.gpu_count = lambda: 0
        sys.argv[1:] = "write", sys.argv[1], "--steps", "1", "--spill", sys.argv[1]
        write = mpi_stores.write

        def count_helpers(*arguments):
            global result
            before = len(os.listdir("/proc/self/task"))
            gapless.compress(np.arange(1 << 22))
            result = len(os.listdir("/proc/self/task")) - before
            return write(*arguments)

        mpi_stores.write = count_helpers
        mpi_stores.main(world)
    """
    assert results_of(2, count, tmp_path, variables=variables) == [helpers] * 2
