"""The HDF5 filter under h5py, and direct chunk transfers."""

import re
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import gapless
from samples import field

h5py = pytest.importorskip("h5py")

SHAPE, CHUNKS = (21, 50, 70), (8, 32, 32)


@pytest.fixture
def file(tmp_path):
    """With no cache, so that every write and every read goes through the filter."""
    with h5py.File(tmp_path / "a.h5", "w", rdcc_nbytes=0) as opened:
        yield opened


def make(file, values, chunks=CHUNKS, name="x", creation=None, **options):
    filtered = gapless.hdf5.Filter(**options)
    return file.create_dataset(name, data=values, chunks=chunks, **filtered, **creation or {})


def frame_at(dataset, corner):
    skipped_filters, frame = dataset.id.read_direct_chunk(corner)
    assert skipped_filters == 0
    return frame


def numbers(dtype):
    values = 50 * field(SHAPE) + 100
    return (values * (1 + 0.5j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


DTYPES = ["u1", "<i2", ">i2", ">u4", "i8", "f2", "<f4", ">f4", "<f8", ">f8", "<c8", ">c16"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("codec", [None, "cosine", "wavelet"])
def test_every_number_type_and_byte_order_keeps_the_bound(file, dtype, codec):
    values = numbers(dtype)
    dataset = make(file, values, codec=codec, abs_error=2)
    assert 0 < abs(dataset[...].astype("c16") - values).max() <= 2
    assert dataset.id.get_storage_size() < values.size / 2


@pytest.mark.parametrize("dtype", [*DTYPES, "?", "S5", "g", "i2,f8", "(3,)f4", "V7"])
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_with_no_bound_every_bit_of_any_type_comes_back(file, dtype, codec):
    dtype = np.dtype(dtype)
    noise = np.random.default_rng(0).integers(0, 2, 37 * 41 * dtype.itemsize, np.uint8)
    dataset = file.create_dataset(
        "x", (37, 41), dtype, chunks=(16, 16), **gapless.hdf5.Filter(codec=codec)
    )
    kind, back = dataset.id.get_type(), np.empty_like(noise)
    dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, noise, kind)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, back, kind)
    np.testing.assert_array_equal(back, noise)
    assert gapless.from_bytes(frame_at(dataset, (32, 32))).codec == (codec or "lossless")


@pytest.mark.parametrize(
    "creation",
    [{}, {"fillvalue": -9999}, {"fillvalue": np.nan}, {"fillvalue": 5, "fill_time": "never"}],
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{}, {"abs_error": 0.1}, {"codec": "cosine", "rel_error": 1e-3}], ids=str
)
def test_an_edge_chunks_padding_changes_nothing(file, creation, options):
    values = numbers("f4") + 1000
    dataset = make(file, values, creation=creation, **options)
    edge = gapless.from_bytes(frame_at(dataset, (16, 32, 64)))
    alone = gapless.compress(values[16:, 32:, 64:], **{"codec": edge.codec, **options})
    np.testing.assert_array_equal(dataset[16:, 32:, 64:], gapless.decompress(alone))
    assert edge.nbytes <= alone.nbytes + 16


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2"])
def test_fill_values_and_unwritten_cells_are_exact_and_outside_the_range(file, dtype):
    values = numbers(dtype)
    values[:, 10:20], values[:, :, 5] = -9999, -8888
    filtered = gapless.hdf5.Filter(codec="cosine", rel_error=0.01, fill_value=-8888)
    dataset = file.create_dataset(
        "x", (30, 50, 70), dtype, chunks=CHUNKS, fillvalue=-9999, **filtered
    )
    dataset[2:23] = values
    assert (dataset[:2] == -9999).all()
    assert (dataset[23:] == -9999).all()
    np.testing.assert_array_equal(dataset[2:23][values < -1000], values[values < -1000])
    assert abs(dataset[2:23] - values).max() <= 0.01 * np.ptp(values[values > -1000])


@pytest.mark.parametrize("creation", [{}, {"fillvalue": 100}], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_the_default_codec_keeps_its_bound_through_appends_and_patches(file, dtype, creation):
    values, bound = numbers(dtype), 2 if dtype == "i2" else 0.3
    filtered = gapless.hdf5.Filter(abs_error=bound)
    dataset = file.create_dataset(
        "x",
        (0, 50, 70),
        dtype,
        maxshape=(None, 50, 70),
        chunks=(32, 32, 32),
        **filtered,
        **creation,
    )
    for step, plane in enumerate(values):
        dataset.resize(step + 1, 0)
        dataset[step] = plane
        dataset[0, step, step] = values[0, step, step] = 300 + 7 * step
    assert abs(dataset[...].astype("f8") - values).max() <= bound


@pytest.mark.parametrize(
    ("values", "creation", "message"),
    [
        (np.array([b"text"] * 9), {}, "holds text"),
        (np.ones(9, bool), {}, "bools"),
        (np.ones(9, "i4,f4"), {}, "another type"),
        (np.ones(9), {"shuffle": True}, "turn off shuffle"),
        (np.ones((1,) * 17), {}, "at most 16 axes"),
    ],
)
def test_a_bound_is_refused_where_it_would_bend_what_is_not_a_number(
    file, values, creation, message
):
    with pytest.raises(Exception, match=message):
        make(file, values, True, creation=creation, abs_error=0.5)
    assert not list(file)


def test_text_of_variable_length_stays_exact_under_a_bound(file, capfd):
    words = ["één", "", "three"]
    assert make(file, words, True, abs_error=9).asstr()[...].tolist() == words
    assert "a bound needs numbers" in capfd.readouterr().err
    assert make(file, words, True, "y").asstr()[...].tolist() == words


def test_with_no_bound_other_filters_may_come_before_and_after(file):
    values = numbers("f4")
    dataset = make(file, values, creation={"shuffle": True, "fletcher32": True})
    np.testing.assert_array_equal(dataset, values)
    with pytest.raises(gapless.Error, match="only filter"):
        gapless.hdf5.read(dataset)


def test_wrong_options_are_refused(file):
    for options, message in (
        ({"abs_error": -1}, "negative"),
        ({"abs_error": 1, "fill_value": [1, 2, 3, 4]}, "up to 3 fill values"),
        ({"codec": "difference"}, "reference"),
    ):
        with pytest.raises(gapless.Error, match=message):
            gapless.hdf5.Filter(**options)
    for words, message in (((99,), "codec"), ((0, 64), "unknown flag"), ((0, 0, 0, 1), "no flag")):
        with pytest.raises(Exception, match=message):
            file.create_dataset(
                "x", (9,), "f4", compression=gapless.hdf5.FILTER_ID, compression_opts=words
            )


def test_a_dataset_that_is_made_like_another_gets_its_own_description(file):
    first = make(file, numbers(">f8"), abs_error=0.5)
    second = file.create_dataset(
        "y",
        data=first[0].astype("f4"),
        compression=gapless.hdf5.FILTER_ID,
        compression_opts=first.id.get_create_plist().get_filter(0)[2],
    )
    assert abs(second[...] - first[0]).max() <= 0.5


@pytest.mark.parametrize("read", [np.asarray, lambda dataset: gapless.hdf5.read(dataset)])
def test_a_damaged_chunk_is_an_error_that_names_the_cause(file, read, capfd):
    dataset = make(file, numbers("f4"), abs_error=0.1)
    frame = frame_at(dataset, (0, 0, 0))
    for damaged, message in (
        (frame[:-20] + bytes([frame[-20] ^ 1]) + frame[-19:], "checksum"),
        (frame[:-16], "truncated"),
        (b"not a frame" * 50, "not a gapless frame"),
        (gapless.compress(np.ones((9, 2, 2), "f4")).to_bytes(), r"holds float32 \(9, 2, 2\)"),
    ):
        dataset.id.write_direct_chunk((0, 0, 0), damaged)
        with pytest.raises((OSError, gapless.Error)) as raised:
            read(dataset)
        assert re.search(message, f"{raised.value} {capfd.readouterr().err}")
    assert abs(dataset[8:] - numbers("f4")[8:]).max() <= 0.1


def test_a_dataset_can_be_copied_while_its_chunks_are_in_the_cache(tmp_path):
    values = np.random.default_rng(0).random((300, 300)) * (np.arange(300) > 60)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        make(file, values, (50, 50))
    with h5py.File(tmp_path / "a.h5") as old, h5py.File(tmp_path / "b.h5", "w") as new:
        dataset = old["x"]
        dataset[...]
        new.copy(dataset, "x")
        np.testing.assert_array_equal(new["x"], values)


def test_netcdf4_reads_it_once_the_module_is_imported(tmp_path):
    h5netcdf, netcdf = pytest.importorskip("h5netcdf"), pytest.importorskip("netCDF4")
    values = field((40, 50))
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"y": 40, "x": 50}
        file.create_variable("t", ("y", "x"), data=values, **gapless.hdf5.Filter(abs_error=0.01))
    with netcdf.Dataset(tmp_path / "a.nc") as file:
        assert 0 < abs(file["t"][...] - values).max() <= 0.01


def test_the_golden_file_opens():
    """It is never rewritten. Each dataset has the checksum of its values as an attribute."""
    with h5py.File(Path(__file__).parents[1] / "golden" / "v1-filter.h5") as file:
        assert len(file) == 7
        for dataset in file.values():
            assert zlib.crc32(dataset[...].tobytes()) == dataset.attrs["crc32"]


def test_a_missing_h5py_names_the_extra():
    code = "import sys; sys.modules['h5py'] = None; import gapless.hdf5"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "gapless[hdf5]" in ran.stderr


# -- Direct chunk transfers ----------------------------------------------------------------------


@pytest.mark.parametrize(
    "options", [{}, {"abs_error": 0.1}, {"codec": "wavelet", "abs_error": 0.1}], ids=str
)
def test_a_direct_write_stores_the_filters_own_bytes(file, arrays, options, monkeypatch):
    monkeypatch.setattr(gapless.hdf5._transfers, "BATCH_BYTES", 100_000)
    values = numbers("f4")
    filtered = make(file, values, **options)
    direct = file.create_dataset("y", SHAPE, ">f4", chunks=CHUNKS, **gapless.hdf5.Filter(**options))
    gapless.hdf5.write(direct, arrays.make(values))
    for corner in np.ndindex(3, 2, 3):
        corner = tuple(np.multiply(corner, CHUNKS))
        assert frame_at(direct, corner) == frame_at(filtered, corner)
    back = gapless.hdf5.read(direct, arrays.device, library=arrays.name)
    assert arrays.bits(back) == filtered[...].tobytes() == direct[...].astype("f4").tobytes()


@pytest.mark.parametrize(
    "region",
    [..., 3, np.s_[5:29:3, -1], np.s_[..., 60:], np.s_[::9, ::33, 1::40], np.s_[4:4]],
    ids=str,
)
@pytest.mark.parametrize("creation", [{}, {"fillvalue": -1}], ids=str)
def test_a_direct_read_gives_what_h5py_gives(file, arrays, region, creation):
    filtered = gapless.hdf5.Filter(abs_error=0.1)
    dataset = file.create_dataset("x", (40, 50, 70), "f4", chunks=CHUNKS, **filtered, **creation)
    dataset[:11, :45] = numbers("f4")[
        :11, :45
    ]  # the other chunks are partly written, or not at all
    back = gapless.hdf5.read(dataset, arrays.device, library=arrays.name, region=region)
    assert tuple(back.shape) == dataset[region].shape
    assert arrays.bits(back) == dataset[region].tobytes()


def test_time_steps_go_from_and_to_views_of_a_haloed_grid(file, mutable_arrays):
    values = numbers("f4")
    filtered = gapless.hdf5.Filter(codec="lorenzo")
    dataset = file.create_dataset("x", (21, 46, 66), "f4", chunks=(1, 32, 32), **filtered)
    grid, back = mutable_arrays.make(values), mutable_arrays.make(values[0] * 0)
    for step in range(21):
        gapless.hdf5.write(dataset, grid[step, 2:-2, 2:-2], region=step)
    np.testing.assert_array_equal(dataset, values[:, 2:-2, 2:-2])
    gapless.hdf5.read(dataset, region=7, out=back[2:-2, 2:-2])
    assert mutable_arrays.bits(back) == np.pad(values[7, 2:-2, 2:-2], 2).tobytes()


def test_direct_transfers_and_hdf5s_cache_see_each_other(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = make(file, np.zeros(SHAPE, "f4"))
        dataset[0, 0, 0] = 5
        assert gapless.hdf5.read(dataset).sum() == 5
        dataset[0, 0, 1] = 5
        gapless.hdf5.write(dataset, np.ones(SHAPE, "f4"))
        assert (dataset[...] == 1).all()
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["x"][...] == 1).all()


def test_a_direct_write_refuses_what_does_not_fit(file):
    values = numbers("f4")
    dataset = make(file, values)
    for array, region, message in (
        (values[1:9], np.s_[1:9], "cuts them along axis 0"),
        (values.astype("f8"), ..., "must be float32"),
        (values[:8], ..., r"must be float32 \(21, 50, 70\)"),
    ):
        with pytest.raises(gapless.Error, match=message):
            gapless.hdf5.write(dataset, array * 0, region=region)
    np.testing.assert_array_equal(dataset, values)
    with pytest.raises(gapless.Error, match="only filter"):
        gapless.hdf5.write(file.create_dataset("plain", data=values), values)


def test_a_created_dataset_keeps_its_bound_whatever_rewrites_it(file, arrays):
    values = numbers("f4")
    values[0, 0] = -9999
    dataset = gapless.hdf5.create_dataset(
        file, "group/x", arrays.make(values), rel_error=1e-2, fillvalue=-9999, chunks=CHUNKS
    )
    first = dataset[...]
    assert gapless.from_bytes(frame_at(dataset, (0, 0, 0))).codec == "cosine"
    assert 0.5 < abs(first - values).max() / (1e-2 * np.ptp(values[1:])) <= 1
    dataset[3, 3, 3] = first[3, 3, 3] = 1234.5
    np.testing.assert_array_equal(dataset, first)


@pytest.mark.parametrize(
    "values", [np.arange(99) % 3 == 0, np.empty((0, 4), "f4")], ids=["bool", "empty"]
)
def test_bools_and_empty_arrays_make_datasets(file, values):
    dataset = gapless.hdf5.create_dataset(file, "x", values)
    np.testing.assert_array_equal(dataset[...], values, strict=True)
    np.testing.assert_array_equal(gapless.hdf5.read(dataset), values, strict=True)


def test_a_failed_creation_leaves_no_dataset(file):
    with pytest.raises(gapless.Error, match="must be float32"):
        gapless.hdf5.create_dataset(file, "x", Shrinking(), abs_error=1)
    assert not list(file)


class Shrinking:
    """An array that changes between the making of the dataset and the writing."""

    size = 100

    def __array__(self, dtype=None, copy=None):
        self.size -= 1
        return np.ones(self.size, "f4")


@pytest.mark.gpu
def test_only_compressed_bytes_cross_the_link(file, cupy):
    values = cupy.asarray(field((128, 128, 256)))
    with gapless.strict(), gapless.trace() as trace:
        dataset = gapless.hdf5.create_dataset(file, "x", values, rel_error=1e-3)
        gapless.hdf5.read(dataset, out=cupy.empty_like(values))
    moved = sum(event.bytes for event in trace.events if event.operation == "move frame")
    assert 2 * dataset.id.get_storage_size() <= moved < values.nbytes / 10


@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
@pytest.mark.parametrize("bound", [{"abs_error": 0.37}, {"rel_error": 1e-2}])
def test_a_new_dataset_keeps_the_fill_values_that_its_source_declares(file, codec, bound):
    is_missing = field(SHAPE, seed=1) > 0.5
    values = np.where(is_missing, np.float32(99), numbers("f4"))
    source = file.create_dataset("source", data=values)
    source.attrs["_FillValue"] = np.float32(99)
    made = gapless.hdf5.create_dataset(file, "x", source, codec=codec, **bound)
    assert np.array_equal(made[...] == 99, values == 99)


def test_a_new_dataset_refuses_an_array_whose_mask_it_would_lose(file):
    masked = np.ma.masked_greater(numbers("f4"), 100)
    with pytest.raises(gapless.Error, match="would lose the mask"):
        gapless.hdf5.create_dataset(file, "x", masked, abs_error=0.1)
