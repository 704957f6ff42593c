"""Where outputs go, what permissions they get, and what is left after a signal."""

import os
import pty
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless._cli import compress, permissions
from gapless._cli.main import main
from samples import field, odd_safetensors

COMMAND = [sys.executable, "-m", "gapless"]
BOTH_WAYS = pytest.mark.parametrize(
    ("line", "result"), [("compress a.npy", "a.npy.gpl"), ("decompress a.npy.gpl", "a.npy")]
)


@pytest.fixture(autouse=True)
def inputs(run):
    mask = os.umask(0o022)
    np.save("a.npy", field((100, 100)))
    run("compress a.npy")
    yield
    os.umask(mask)


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def names():
    return {path.name for path in Path().iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o4555])
@pytest.mark.parametrize(
    "line",
    [
        "compress a.npy",
        "compress a.npz --array u",
        "compress m.safetensors",
        "decompress a.npy.gpl",
        "decompress m.gpl.safetensors",
        "decompress wavelet --level 1",
    ],
)
def test_an_output_has_its_inputs_mode_and_time(run, line, mode):
    np.savez("a.npz", u=np.ones(9))
    Path("m.safetensors").write_bytes(odd_safetensors())
    run("compress m.safetensors")
    run("compress a.npy -o wavelet --codec wavelet --abs-error 0.1")
    source = Path(line.split()[1])
    source.chmod(mode)
    os.utime(source, ns=(0, 10**18 + 1000))
    Path("old").write_text("old")
    for output in ("new", "old"):
        run(f"{line} -o {output} -f")
        assert (mode_of(output), Path(output).stat().st_mtime_ns) == (mode & 0o777, 10**18 + 1000)


@BOTH_WAYS
def test_a_draft_is_private_while_it_is_written(run, monkeypatch, line, result):
    modes, before = set(), names()

    def watching(call):
        def watched(*arguments, **named):
            modes.update(map(mode_of, names() - before))
            return call(*arguments, **named)

        return watched

    monkeypatch.setattr(compress, "encode_slab", watching(compress.encode_slab))
    monkeypatch.setattr(gapless._core, "decompress", watching(gapless._core.decompress))
    run(f"{line} -o out")
    assert (modes, mode_of("out")) == ({0o600}, mode_of(result))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_output_has_its_inputs_owner_or_gives_another_group_nothing(run, monkeypatch):
    os.chown("a.npy", 1234, 5678)
    Path("a.npy").chmod(0o640)
    run("compress a.npy -o owned")
    facts = Path("owned").stat()
    assert (facts.st_uid, facts.st_gid, mode_of("owned")) == (1234, 5678, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(permissions.os, "chown", refuse)
    run("compress a.npy -o foreign")
    assert mode_of("foreign") == 0o600


def test_the_output_of_a_pipe_follows_the_umask_or_the_file_that_it_replaces(run):
    Path("old").touch(0o640)
    for output in ("new", "old"):
        reading, writing = os.pipe()
        os.close(writing)
        run(f"compress /dev/fd/{reading} -o {output} -f")
        os.close(reading)
    assert (mode_of("new"), mode_of("old")) == (0o644, 0o640)


@BOTH_WAYS
@pytest.mark.parametrize("output", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_an_open_descriptor_is_written_where_it_stands(run, line, result, output):
    with Path("log").open("wb", buffering=0) as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"earlier")
        run(f"{line} -o {output.format(log.fileno())}")
        log.write(b"later")
    assert Path("log").read_bytes() == b"earlier" + Path(result).read_bytes() + b"later"


def test_standard_output_by_its_name_gets_the_data_and_no_report():
    Path("log").write_bytes(b"earlier")
    with Path("log").open("ab") as log:
        subprocess.run(
            [*COMMAND, "compress", "a.npy", "-fo", "/dev/stdout"], stdout=log, check=True
        )
    earlier, packed = Path("log").read_bytes()[:7], Path("log").read_bytes()[7:]
    Path("packed").write_bytes(packed)
    assert earlier == b"earlier"
    np.testing.assert_array_equal(gapless.decompress(gapless.load("packed")), np.load("a.npy"))


@BOTH_WAYS
def test_a_fifo_and_a_device_are_written_to_and_stay(run, line, result):
    os.mkfifo("fifo", 0o600)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("fifo").read_bytes)
        run(f"{line} -o fifo")
        assert received.result() == Path(result).read_bytes()
    assert (Path("fifo").is_fifo(), mode_of("fifo")) == (True, 0o600)

    ours, theirs = pty.openpty()
    assert "is a terminal" in run(f"{line} -o {os.ttyname(theirs)}", status=1)
    os.close(ours)
    os.close(theirs)


@BOTH_WAYS
def test_links_are_followed_and_stay(run, line, result):
    Path("far").mkdir()
    Path("link").symlink_to("far/next")
    Path("far/next").symlink_to("later")
    run(f"{line} -o link")
    assert "pass --force" in run(f"{line} -o link", status=1)
    run(f"{line} -o link -f")
    assert Path("far/later").read_bytes() == Path(result).read_bytes()

    Path("loop").symlink_to("loop")
    assert "levels of symbolic links" in run(f"{line} -o loop -f", status=1)
    assert all(Path(link).is_symlink() for link in ("link", "far/next", "loop"))


def test_save_follows_a_dangling_link_and_replaces_no_open_file():
    frame = gapless.compress(np.arange(9))
    Path("link").symlink_to("later")
    gapless.save("link", frame)
    assert gapless.load("later").to_bytes() == frame.to_bytes()

    Path("loop").symlink_to("loop")
    with pytest.raises(gapless.Error, match="levels of symbolic links"):
        gapless.save("loop", frame)
    Path("log").write_text("earlier")
    with Path("log").open("ab") as log, pytest.raises(gapless.Error, match="an open file"):
        gapless.save(f"/dev/fd/{log.fileno()}", frame)
    assert Path("log").read_text() == "earlier"
    assert all(Path(link).is_symlink() for link in ("link", "loop"))


def test_what_cannot_be_an_output_is_named_and_nothing_changes(run):
    before = {name: Path(name).read_bytes() for name in names()}
    with Path("a.npy").open("ab") as appending, Path("a.npy.gpl").open("rb") as read_only:
        assert "the input itself" in run(
            f"compress a.npy -o /dev/fd/{appending.fileno()}", status=1
        )
        assert "cannot write" in run(f"compress a.npy -o /dev/fd/{read_only.fileno()}", status=1)
    assert "cannot write '/dev/fd/999'" in run("compress a.npy -o /dev/fd/999", status=1)
    assert "not a regular file" in run("compress a.npy -o . -f", status=1)
    assert {name: Path(name).read_bytes() for name in names()} == before


def test_a_file_that_appears_during_the_work_is_not_replaced(run, monkeypatch):
    encode = compress.encode_slab
    monkeypatch.setattr(
        compress,
        "encode_slab",
        lambda *given, **named: Path("out").write_text("theirs") and encode(*given, **named),
    )
    assert "pass --force" in run("compress a.npy -o out", status=1)
    assert Path("out").read_text() == "theirs"


@pytest.mark.parametrize(
    "name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "PWR", "RTMIN"]
)
def test_a_terminating_signal_leaves_nothing_unless_it_is_ignored(monkeypatch, name):
    number, before, encode = getattr(signal, f"SIG{name}"), names(), compress.encode_slab

    def interrupted(*given, **named):
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.pthread_kill(threading.get_ident(), number)
        return encode(*given, **named)

    monkeypatch.setattr(compress, "encode_slab", interrupted)
    handler = signal.signal(number, signal.SIG_DFL)
    try:
        assert (main(["compress", "a.npy", "-o", "out"]), names()) == (128 + number, before)
        assert signal.signal(number, signal.SIG_IGN) == signal.SIG_DFL
        assert (main(["compress", "a.npy", "-o", "out"]), names()) == (0, before | {"out"})
    finally:
        signal.signal(number, handler)
