"""Mutated input to the parsers that are written in Python.

Each must give a gapless error or a result, which is the right one wherever a checksum covers it.
The mutations are seeded, and `ROUNDS` sets their number. test_dask_comm.py mutates Dask's messages.
"""

import copy
import json
import random
import resource
import shutil
import struct
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless import _core, _safetensors
from gapless._cli.main import main
from samples import field

GOLDEN = Path(__file__).parents[1] / "golden"
ROUNDS = 25
MOST_GROWTH_KIB = 256 << 10

ODD_NUMBERS = [0, 1, 2, 3, 255, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**63, -1]
ODD_TEXTS = ["", ".", "..", "../x", "/", "a\0b", "\ud800", "x" * 300, "U8", "F64", "config.json"]
ODD_VALUES = [*ODD_NUMBERS, *ODD_TEXTS, None, True, 0.5, [], {}, [[]], [1] * 20, [2**40, 2**40, 0]]


@pytest.fixture
def rounds():
    """A generator of random numbers for each round. No round may take much memory."""

    def each():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for seed in range(ROUNDS):
            yield random.Random(seed)
            growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
            assert growth < MOST_GROWTH_KIB, f"round {seed}"

    return each()


@pytest.fixture
def succeeds(run, capsys):
    """Runs a command line, which must say why if it fails. Some commands of a test must fail."""
    statuses = Counter()

    def attempt(line):
        capsys.readouterr()
        status = main(line.split())
        complaint = capsys.readouterr().err
        assert status == 0 or (status == 1 and "gapless: " in complaint)
        assert "out of memory" not in complaint
        statuses[status] += 1
        return status == 0

    yield attempt
    assert statuses[1] > 0


def mutated(data, rng, places=None):
    """With a bit flipped, a number overwritten, or its length changed, at one of `places`."""
    data, at = bytearray(data), rng.choice(places or range(len(data)))
    kind = rng.randrange(8)
    if kind < 3:
        data[at] ^= 1 << rng.randrange(8)
    elif kind < 6:
        width, order = rng.choice([2, 4, 8]), rng.choice(["little", "big"])
        at -= at % min(width, 4)
        number = (rng.choice(ODD_NUMBERS) % 256**width).to_bytes(width, order)
        data[at : at + width] = number[: len(data) - at]
    elif kind == 6:
        del data[rng.randrange(1, len(data)) :]
    else:
        data[at : at + rng.randrange(9)] = rng.randbytes(rng.randrange(1, 9))
    return bytes(data)


def mutated_json(text, rng):
    """With one value replaced, removed or renamed, at any depth."""
    owner = root = [json.loads(text)]
    key = 0
    while isinstance(owner[key], dict | list) and owner[key] and rng.random() < 0.9:
        owner = owner[key]
        key = rng.choice(list(owner) if isinstance(owner, dict) else range(len(owner)))
    kind = rng.randrange(6)
    if kind == 0 and owner is not root:
        del owner[key]
    elif kind == 1 and isinstance(owner, dict):
        owner[rng.choice(ODD_TEXTS)] = owner.pop(key)
    else:
        owner[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return json.dumps(root[0]).encode()


def with_mutated_header(data, rng):
    """Of a safetensors file, or of its header alone."""
    end = 8 + int.from_bytes(data[:8], "little")
    text = mutated_json(data[8:end], rng)
    return struct.pack("<Q", len(text)) + text + data[end:]


def restores(succeeds, name, flags=""):
    """What the file decompresses to, or None. `verify` must agree, and `info` must not crash."""
    succeeds(f"info {name}")
    is_sound = succeeds(f"verify {name} {flags}")
    assert succeeds(f"decompress {name} {flags} -f -o back") == is_sound
    return Path("back").read_bytes() if is_sound else None


# -- Files of records, and SEG-Y -----------------------------------------------------------------

RECORDS = ["v1-records-ibm.segy.gpl", "v1-records-int16.segy.gpl"]


@pytest.mark.parametrize("name", RECORDS)
def test_a_file_of_records_that_is_written_from_the_wrong_parts(name, rounds, succeeds):
    golden = _core.FileReader(GOLDEN / name)
    for rng in rounds:
        preamble = golden.preamble
        parts = [
            (golden.read_frame(i), golden.array_offset(i) == golden.array_offset(i + 1))
            for i in range(golden.frame_count)
        ]
        side = rng.choice([i for i, (_, is_side) in enumerate(parts) if is_side])
        kind = rng.randrange(3)
        if kind == 0:
            preamble = mutated(preamble, rng)
        elif kind == 1:
            moved = [parts.pop(side)] * rng.randrange(3)
            parts[(at := rng.randrange(len(parts) + 1)) : at] = moved
        else:
            desc = parts[side][0].descriptor
            shape = [rng.choice([extent, extent, 0, 1, 2]) for extent in desc.shape]
            values = np.random.default_rng(rng.randrange(99)).integers(256, size=shape)
            parts[side] = gapless.compress(np.sort(values.astype(desc.dtype)))._frame, True
        with closing(_core.FileWriter("a.gpl", preamble, False, True, True)) as writer:
            for frame, is_side in parts:
                (writer.append_side if is_side else writer.append)(frame)
            writer.commit(golden.descriptor)
        restores(succeeds, "a.gpl")
        succeeds("decompress a.gpl --region 1:,::2 -f -o part.npy")


def test_a_segy_file_with_mutated_headers_keeps_them(rounds, succeeds):
    pytest.importorskip("segyio")
    import segy_samples

    segy_samples.write("a.segy", segy_samples.waves((3, 4, 20), 1), 1)
    sound = Path("a.segy").read_bytes()
    fields = [*range(3212, 3230), *range(3268, 3300), *range(3500, 3532), *range(3600, 3840, 9)]
    for rng in rounds:
        revision = rng.choice([b"\1\0", b"\2\0", b"\2\1"])
        data = mutated(sound[:3500] + revision + sound[3502:], rng, fields)
        Path("a.segy").write_bytes(data)
        if succeeds("compress a.segy --abs-error 0.1 -f"):
            back = restores(succeeds, "a.segy.gpl")
            assert (len(back), back[:3840]) == (len(data), data[:3840])


# -- Compressed safetensors, and folders ---------------------------------------------------------

REFERENCE = "--reference v1-reference.safetensors"
TENSORS = {"v1-matrix.gpl.safetensors": "", "v1-changes.gpl.safetensors": REFERENCE}


@pytest.mark.parametrize("name", TENSORS)
def test_damaged_safetensors_give_the_right_bytes_or_an_error(name, rounds, succeeds):
    sound = {n: (GOLDEN / n).read_bytes() for n in (name, *TENSORS[name].split()[1:])}
    for each, data in sound.items():
        Path(each).write_bytes(data)
    original = restores(succeeds, name, TENSORS[name])
    for rng in rounds:
        victim = rng.choice(list(sound))
        Path(victim).write_bytes(rng.choice([mutated, with_mutated_header])(sound[victim], rng))
        assert restores(succeeds, name, TENSORS[name]) in (None, original)
        Path(victim).write_bytes(sound[victim])


def test_safetensors_whose_frames_contradict_their_original_header(rounds, succeeds):
    with closing(_safetensors.Reader(GOLDEN / "v1-matrix.gpl.safetensors")) as golden:
        frames = {name: golden.stored_bytes(name) for name in golden.entries}
    sizes = {name: frame.size for name, frame in frames.items()}
    for rng in rounds:
        header = with_mutated_header(golden.header, rng)
        _safetensors.write_frames(Path("a.gpl.safetensors"), header, {}, sizes, frames.get)
        back = restores(succeeds, "a.gpl.safetensors")
        assert back is None or back.startswith(header)


@pytest.mark.parametrize("name", ["v1-folder.gpl", "v1-transformers.gpl"])
def test_a_folder_with_a_mutated_index_or_configuration(name, rounds, succeeds):
    shutil.copytree(GOLDEN / name, "small")
    assert succeeds("decompress small -o plain")
    weights = {path.name: path.read_bytes() for path in Path("plain").glob("*.safetensors")}
    victims = sorted([*Path().glob("*/*.index.json"), *Path().glob("*/config.json")])
    for rng in rounds:
        victim = rng.choice(victims)
        sound = victim.read_bytes()
        victim.write_bytes(rng.choice([mutated, mutated_json, mutated_json])(sound, rng))
        folder = victim.parent
        if folder.name == "plain":
            folder = "again" if succeeds("compress plain -o again") else "small"
        succeeds(f"info {folder}")
        if succeeds(f"decompress {folder} -o back"):
            assert weights == {p.name: p.read_bytes() for p in Path("back").glob("*.safetensors")}
        victim.write_bytes(sound)
        for made in ("again", "back"):
            shutil.rmtree(made, ignore_errors=True)


# -- netCDF and HDF5 -----------------------------------------------------------------------------


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_netcdf3_file_with_a_mutated_header(kind, rounds, succeeds):
    pytest.importorskip("h5py")
    with pytest.importorskip("netCDF4").Dataset("a.nc", "w", format=kind) as file:
        file.title = "waves"
        file.createDimension("time", None)
        file.createDimension("x", 60)
        file.createVariable("x", "f8", "x")[:] = np.arange(60)
        t = file.createVariable("t", "f4", ("time", "x"), fill_value=-9999)
        t.valid_range, t[:] = np.float32([-5, 5]), field((90, 60))
    sound = Path("a.nc").read_bytes()
    for rng in rounds:
        Path("a.nc").write_bytes(mutated(sound, rng, range(4, len(sound) - 60 * (8 + 90 * 4))))
        if succeeds("compress a.nc --abs-error 0.01 -f"):
            assert succeeds("decompress a.gpl.nc -f -o back.nc")


def test_a_damaged_hdf5_chunk_is_refused_by_a_direct_read(rounds, tmp_path):
    h5py = pytest.importorskip("h5py")
    import gapless.hdf5

    with h5py.File(shutil.copy(GOLDEN / "v2-filter.h5", tmp_path), "r+") as file:
        chunks = {name: each.id.read_direct_chunk((0, 0))[1] for name, each in file.items()}
        for rng in rounds:
            name = rng.choice(list(chunks))
            damaged = mutated(chunks[name], rng)
            if not damaged.startswith(chunks[name]):
                file[name].id.write_direct_chunk((0, 0), damaged)
                with pytest.raises(gapless.Error, match="cannot read the chunk"):
                    gapless.hdf5.read(file[name])


def test_an_hdf5_file_with_mutated_parameters_of_the_filter(rounds, succeeds):
    h5py = pytest.importorskip("h5py")
    sound, places = (GOLDEN / "v2-filter.h5").read_bytes(), []
    with h5py.File(GOLDEN / "v2-filter.h5") as file:
        for dataset in file.values():
            words = np.uint32(dataset.id.get_create_plist().get_filter(0)[2]).tobytes()
            places += range(start := sound.index(words), start + len(words) - 4)
    for rng in rounds:
        if len(data := mutated(sound, rng, places)) == len(sound):
            Path("a.h5").write_bytes(data)
            succeeds("info a.h5")
            assert succeeds("verify a.h5") or not succeeds("decompress a.h5 -f -o back.h5")


@pytest.mark.parametrize("chunks", [(30, 16), (8, 30), (2**24, 30)], ids=str)
def test_parameters_that_describe_other_chunks_than_the_datasets_are_refused(chunks, run):
    pytest.importorskip("h5py")
    data = (GOLDEN / "v2-filter.h5").read_bytes()
    sound, wrong = (np.uint32([2 << 8 | 4, 0, *shape]).tobytes() for shape in ((16, 30), chunks))
    Path("a.h5").write_bytes(data.replace(sound, wrong))  # int16 chunks with no fill value
    for command in ("verify a.h5", "decompress a.h5 -o back.h5", "compress a.h5 --variables"):
        assert "parameters are damaged" in run(command, status=1)


# -- Dask's spill files --------------------------------------------------------------------------


def test_a_damaged_spill_file_gives_the_right_bytes_or_an_error(rounds, tmp_path):
    pytest.importorskip("distributed")
    from gapless.dask._spill_files import SpillFiles

    value = np.arange(20_000).tobytes()
    with closing(SpillFiles(tmp_path, float("inf"))) as files:
        spilled = files.write([value], 0)
        files.flush()
        (path,) = tmp_path.glob("*/*.frames")
        sound = path.read_bytes()
        for rng in rounds:
            path.write_bytes(damaged := mutated(sound, rng, rng.choice([None, range(256)])))
            if damaged.startswith(sound):
                assert files.read(spilled).tobytes() == value
            else:
                with pytest.raises(gapless.Error):
                    files.read(spilled)
