"""Each kind of file that gapless stores opens as it did when it was written.

The golden frames, and the golden files that have a test of their own, are opened elsewhere.
"""

import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless._cli.main import main

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "expected-files.json").read_text())


def summary(array):
    array = array.to_numpy() if isinstance(array, gapless.DeviceArray) else array
    digest = hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:32]
    masked = f", {np.ma.count_masked(array)} masked" if np.ma.is_masked(array) else ""
    return f"{array.dtype} {array.shape}{masked}: {digest}"


def restored(path):
    assert main(["decompress", str(path), "-o", "restored"]) == 0
    return Path("restored")


def read_array(path):
    return summary(gapless.decompress(gapless.load(path)))


def read_slabs(path):
    """Each slab keeps its values within its own range, so the two may differ."""
    return {"joined": read_array(path), "restored": summary(np.load(restored(path)))}


def read_pickle(path):
    compressed, descriptor = pickle.loads(path.read_bytes())
    assert descriptor == compressed.descriptor
    return summary(gapless.decompress(compressed))


def read_store(path, device="cpu"):
    with gapless.Store.open(path, gpu="1MiB", host="1MiB", device=device) as store:
        outs = {
            key: np.empty(store.describe(key).shape, store.describe(key).dtype) for key in store
        }
        return {key: summary(store.read(key, out=out)) for key, out in outs.items()}


def read_zarr(path):
    return summary(pytest.importorskip("zarr").open_array(path, mode="r")[...])


def read_numcodecs_chunk(path):
    return summary(pytest.importorskip("gapless.numcodecs").Codec().decode(path.read_bytes()))


def read_hdf5(path):
    h5py = pytest.importorskip("h5py")
    hdf5 = pytest.importorskip("gapless.hdf5")
    with h5py.File(path) as file:
        found = {name: summary(dataset[...]) for name, dataset in file.items()}
        assert found == {name: summary(hdf5.read(dataset)) for name, dataset in file.items()}
    return found


def read_netcdf(path):
    pytest.importorskip("h5py")
    with pytest.importorskip("netCDF4").Dataset(restored(path)) as file:
        return {file.data_model: {name: summary(v[...]) for name, v in file.variables.items()}}


def read_model(path):
    """As its library loads it, and as that loads the plain folder which it restores to."""
    torch = pytest.importorskip("torch")
    name = path.stem.removeprefix("v1-")
    library = pytest.importorskip(name)
    pytest.importorskip(f"gapless.{name}")
    kind = library.LlamaForCausalLM if name == "transformers" else library.PriorTransformer

    def weights(folder):
        state = kind.from_pretrained(folder, dtype=torch.bfloat16).state_dict()
        return summary(torch.cat([state[key].float().ravel() for key in sorted(state)]).numpy())

    loaded = weights(path)
    assert weights(restored(path)) == loaded
    return loaded


READERS = {
    "-transformers.gpl": read_model,
    "-diffusers.gpl": read_model,
    ".npy.gpl": read_slabs,
    ".gpl": read_array,
    ".pickle": read_pickle,
    "-store": read_store,
    ".zarr": read_zarr,
    ".numcodecs": read_numcodecs_chunk,
    ".h5": read_hdf5,
    ".nc": read_netcdf,
}


def contents_of(name):
    return next(read for end, read in READERS.items() if name.endswith(end))(GOLDEN / name)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_golden_file_has_its_recorded_contents(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert contents_of(name) == EXPECTED[name]


@pytest.mark.gpu
def test_a_gpu_reads_the_golden_store():
    assert read_store(GOLDEN / "v2-store", "cuda:0") == EXPECTED["v2-store"]


def test_the_files_of_a_release_are_unchanged():
    lines = (GOLDEN / "release-0.1.0" / "SHA256SUMS").read_text().splitlines()
    recorded = {name: digest for digest, name in map(str.split, lines)}
    found = {name: hashlib.sha256((GOLDEN / name).read_bytes()).hexdigest() for name in recorded}
    assert found == recorded


def test_every_golden_file_is_opened_by_a_test():
    frames = [n for n in json.loads((GOLDEN / "expected.json").read_text()) if n.endswith(".frame")]
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = {path.name for path in GOLDEN.glob("v*")}
    assert [name for name in names - {*frames, *EXPECTED} if f'{name}"' not in tests] == []
