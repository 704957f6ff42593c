"""The CPU back end reads and writes the golden frames on aarch64. Run it with make test-aarch64."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest

import gapless
from lossless_samples import changes, columns, fields
from samples import every_bounded_feature, every_matrix_feature, every_mode

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
COMMAND = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", ROOT / "build" / "aarch64" / "transcode"]

# Zstd and LZ4 are other people's libraries.
FRAMES = {
    path.name: path.read_bytes()
    for path in GOLDEN.glob("*.frame")
    if path.stem not in ("v1-lz4", "v1-zstd")
}


@pytest.fixture
def transcode(tmp_path):
    def run(direction, *contents):
        paths = [tmp_path / str(i) for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return subprocess.check_output([*COMMAND, direction, *paths])

    return run


def decoded(name):
    return gapless.decompress(gapless.from_bytes(FRAMES[name]))


def arrays_and_options():
    yield from ((values, {}) for values in (*every_mode().values(), *columns().values()))
    yield from ((decoded(name), {}) for name in FRAMES if name.startswith("v1-reference"))
    yield from ((values, {"codec": "lorenzo"}) for values in fields().values())
    yield from ((new, {"reference": old}) for new, old in changes().values())
    yield from every_bounded_feature().values()
    for codec in ("matrix", "matrix_small"):
        yield from ((values, {"codec": codec}) for values in every_matrix_feature().values())


@pytest.mark.parametrize("name", sorted(FRAMES))
def test_a_golden_frame_decodes_to_its_recorded_values(name, transcode):
    recorded = EXPECTED[name]
    references = [decoded(recorded["reference"]).tobytes()] if "reference" in recorded else []
    values = transcode("decompress", FRAMES[name], *references)
    assert hashlib.sha256(values).hexdigest() == recorded["sha256"]


def test_it_writes_every_golden_frame_of_todays_encoders(transcode):
    written = set()
    for values, options in arrays_and_options():
        ours = gapless.compress(values, **options).to_bytes()
        references = [options["reference"].tobytes()] if "reference" in options else []
        theirs = transcode("compress", ours, values.tobytes(), *references)
        assert theirs == ours, (values.dtype, values.shape, options)
        written.add(theirs)

    only_read = ("v1-bounded", "v1-wavelet")  # their codecs now write version 2
    missed = [name for name, frame in FRAMES.items() if frame not in written]
    assert [name for name in missed if not name.startswith(only_read)] == []
