"""A known start for a process whose threads are counted."""

import os

CORES = sorted(os.sched_getaffinity(0))[:4]  # few enough that a small array has work for each


def without_limits():
    """This process's environment, less the variables that limit gapless's threads."""
    limits = "GAPLESS_THREADS", "OMP_NUM_THREADS"
    return {name: value for name, value in os.environ.items() if name not in limits}
