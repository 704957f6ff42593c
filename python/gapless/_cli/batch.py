"""Runs a command on each of its inputs. One that fails is named, and does not stop the others."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gapless import Error
from gapless._cli import folders
from gapless._cli.display import about, complain

# Takes a command's options for one input, and gives the output that it has without -o.
Namer = Callable[..., Path]


def succeeds(work: Callable[[], object]) -> bool:
    """Whether it does. If not, it has said why."""
    try:
        work()
    except Error as problem:
        complain(str(problem))
    except OSError as problem:
        named = f"'{problem.filename}': " if problem.filename else ""
        complain(f"{named}{problem.strerror or problem}")
    except MemoryError:
        complain("out of memory")
    else:
        return True
    return False


def _names_a_folder(output: str | None, sources: list[Path]) -> bool:
    """Whether -o is where the outputs go. A final / says so of one file, as a glob may give."""
    if output is None:
        return False
    if len(sources) == 1:
        return output.endswith("/") and Path(output).is_dir() and not folders.is_folder(sources[0])
    if output == "-" or not Path(output).is_dir():
        raise Error(f"-o must name an existing folder for the outputs, and '{output}' is not one")
    return True


def _refuse_collisions(outputs: list[tuple[Path, Path]], sources: list[Path]) -> None:
    """`outputs` pairs inputs with their outputs."""
    read = {os.path.realpath(source): source for source in sources}
    written: dict[str, Path] = {}
    for source, output in outputs:
        place = os.path.realpath(output)
        if place in written:
            raise Error(f"'{written[place]}' and '{source}' would both be written to '{output}'")
        if place in read:
            raise Error(f"the output of '{source}' would replace the input '{read[place]}'")
        written[place] = source


def _plan(
    sources: list[Path], output: str | None, name: Namer, options: dict[str, Any]
) -> list[tuple[Path, Path | None]]:
    """Each input with its output. An input for which none can be named is reported and left out."""
    is_folder = _names_a_folder(output, sources)
    if len(sources) == 1 and not is_folder:
        return [(sources[0], None if output is None else Path(output))]
    planned: list[tuple[Path, Path]] = []

    def add(source: Path) -> None:
        usual = name(source=source, **options)
        planned.append((source, usual if output is None else Path(output, usual.name)))

    for source in sources:
        with about(source):
            succeeds(partial(add, source))
    _refuse_collisions(planned, sources)
    return list(planned)


def run_each(
    run: Callable[..., None], name: Namer | None, *, sources: list[Path], **options: Any
) -> None:
    """`name` is None for a command that writes nothing."""
    jobs: list[dict[str, Any]] = [{"source": source} for source in sources]
    if name is not None:
        planned = _plan(sources, options.pop("output"), name, options)
        jobs = [{"source": source, "output": output} for source, output in planned]
    if len(sources) == len(jobs) == 1:
        run(**jobs[0], **options)
        return
    failures = len(sources) - len(jobs)
    for job in jobs:
        with about(job["source"]):
            failures += not succeeds(partial(run, **job, **options))
    if failures:
        raise Error(f"{failures} of {len(sources)} inputs failed")
