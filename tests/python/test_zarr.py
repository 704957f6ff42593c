"""The Zarr and numcodecs codecs, through those libraries and xarray."""

import subprocess
import sys

import numpy as np
import pytest

import gapless
from samples import field, noise

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
xarray = pytest.importorskip("xarray")

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(Consolidated metadata|V3 specification|Numcodecs codecs)"
)


def coded(zarr_format, **options):
    if zarr_format == 2:
        return {"compressors": [gapless.numcodecs.Codec(**options)]}
    return {"serializer": gapless.zarr.Codec(**options), "compressors": None}


def stored(folder, values, chunks, zarr_format=3, layout=None, **options):
    array = zarr.create_array(
        folder,
        shape=values.shape,
        dtype=values.dtype,
        chunks=chunks,
        zarr_format=zarr_format,
        **coded(zarr_format, **options),
        **(layout or {}),
    )
    array[...] = values
    return zarr.open_array(folder)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


FORMATS = pytest.mark.parametrize("zarr_format", [2, 3])


@FORMATS
@pytest.mark.parametrize("dtype", ["u1", "<i8", "f2", ">f4", "c16", "M8[s]", "S3", "U2"])
def test_every_bit_of_any_fixed_dtype_comes_back(tmp_path, zarr_format, dtype):
    values = (noise((23, 50), "uint8") % 90).astype(dtype)
    np.testing.assert_array_equal(stored(tmp_path, values, (10, 32), zarr_format)[...], values)


@FORMATS
@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_bound_holds_and_special_values_stay(tmp_path, zarr_format, codec, order):
    values = field((40, 50, 70))
    values[3, 4, 5:7] = np.nan, np.inf
    layout = {"order": order} if zarr_format == 2 else {"config": {"order": order}}
    back = stored(tmp_path, values, (32, 32, 64), zarr_format, layout, codec=codec, abs_error=1e-3)
    np.testing.assert_allclose(back[...], values, rtol=0, atol=1e-3)
    assert size_of(tmp_path) < values.nbytes / 4


@FORMATS
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", ">f8", "M8[s]", "S3"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_lorenzo_with_no_bound_keeps_every_bit(tmp_path, zarr_format, dtype, order):
    values = np.rint(field((40, 50, 70)) * 50 + 120).astype("u1").astype(dtype)
    layout = {"order": order} if zarr_format == 2 else {"config": {"order": order}}
    back = stored(tmp_path, values, (32, 32, 64), zarr_format, layout, codec="lorenzo")
    np.testing.assert_array_equal(back[...], values)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_lorenzo_predicts_along_the_axes_of_a_chunk_in_any_form(dtype, order):
    values = field((40, 50, 70))
    chunk = gapless.numcodecs.Codec(codec="lorenzo").encode(values.astype(dtype, order=order))
    frame = gapless.compress(values.T if order == "F" else values, codec="lorenzo").to_bytes()
    assert chunk.endswith(frame)


@FORMATS
def test_the_codec_that_needs_a_reference_is_refused(zarr_format):
    with pytest.raises(gapless.Error, match="needs a reference"):
        coded(zarr_format, codec="difference")


@FORMATS
@pytest.mark.parametrize("mark", [None, -9999, 1e20])
@pytest.mark.parametrize("is_named", [False, True])
def test_the_padding_of_an_edge_chunk_does_not_widen_a_relative_bound(
    tmp_path, zarr_format, mark, is_named
):
    clean = field((30, 30), "f8") + 1000
    values = clean.copy()
    values[::7, ::5] = mark or values[::7, ::5]
    options = {"rel_error": 1e-3, "fill_value": mark if is_named else None}
    back = stored(tmp_path, values, (64, 64), zarr_format, **options)[...]
    assert 0 < np.abs(back - values).max() <= 1e-3 * np.ptp(clean)


@FORMATS
@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
def test_padding_costs_a_chunk_little(zarr_format, codec):
    values = field((200, 170)) + 300 + np.random.default_rng(0).normal(size=(200, 170)) / 30

    def size(chunks):
        files = {}
        options = coded(zarr_format, codec=codec, abs_error=1e-3)
        zarr.create_array(files, data=values, chunks=chunks, zarr_format=zarr_format, **options)
        return sum(len(data) for name, data in files.items() if name[-1] == "0")

    assert size((256, 256)) < (1.2 if codec == "wavelet" else 1.1) * size(values.shape)


@FORMATS
@pytest.mark.parametrize("mark", [-1.0, 3001.0, 1500.0], ids=["below", "above", "inside"])
def test_a_mark_that_is_not_named_survives_close_to_the_data(tmp_path, zarr_format, mark):
    heights = 1500 + 1500 * field((100, 120))
    heights[::9, ::7] = np.nan
    encoding = {"h": {"_FillValue": mark, **coded(zarr_format, abs_error=0.4)}}
    data = xarray.Dataset({"h": (("y", "x"), heights)})
    data.to_zarr(tmp_path, encoding=encoding, zarr_format=zarr_format)
    np.testing.assert_allclose(xarray.open_zarr(tmp_path).h, heights, rtol=0, atol=0.4)


@FORMATS
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("offset", [0, 20, 3000])
@pytest.mark.parametrize("padding", [0, np.nan])
def test_lorenzo_keeps_its_bound_through_appends(zarr_format, dtype, offset, padding):
    rng = np.random.default_rng(0)
    growth = np.geomspace(0.1, 100, 20)[:, None, None]
    values = (offset + growth * (field((20, 30, 40)) + rng.normal(size=(20, 1, 1)))).astype(dtype)
    array = zarr.create_array(
        {},
        shape=(0, 30, 40),
        dtype=dtype,
        chunks=values.shape,
        fill_value=padding,
        zarr_format=zarr_format,
        **coded(zarr_format, codec="lorenzo", abs_error=0.01),
    )
    for plane in values:
        array.append(plane[None])
    assert np.abs(array[...].astype("f8") - values).max() <= 0.01


@FORMATS
def test_a_datasets_encoding_keeps_each_variables_bound_and_marks(tmp_path, zarr_format):
    wind, heat = field((60, 80)), 290 + 5 * field((60, 80), "f8", seed=1)
    wind[5, 7] = heat[:9] = np.nan
    heat[30:] *= 1.1
    grid = ("y", "x")
    data = xarray.Dataset(
        {"wind": (grid, wind), "heat": (grid, heat), "exact": (grid, wind), "name": ("n", ["a"])},
        {"x": np.linspace(0, 1, 80)},
    )
    data.wind.encoding = {"_FillValue": 0.25}
    data.heat.encoding = {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -32767}
    encoding = gapless.zarr.encoding_for(
        data, abs_error={"wind": 0.02}, rel_error={"heat": 1e-4}, zarr_format=zarr_format
    )
    data.to_zarr(tmp_path, encoding=encoding, zarr_format=zarr_format)

    back = xarray.open_zarr(tmp_path)
    np.testing.assert_allclose(back.wind, wind, rtol=0, atol=0.02)
    bound = 1e-4 * (np.nanmax(heat) - np.nanmin(heat))
    np.testing.assert_allclose(back.heat, heat, rtol=0, atol=bound)
    assert abs(back.heat - heat).max() > bound / 2
    xarray.testing.assert_equal(back[["exact", "name"]], data[["exact", "name"]])


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        ({"abs_error": 0.1}, "by its name"),
        ({"abs_error": {"hat": 1}}, "no variable 'hat'"),
        ({"abs_error": {"heat": 1}, "rel_error": {"heat": 1}}, "has both"),
        ({"pointwise_error": {"count": 0.1}}, "'count' holds int64"),
        ({"abs_error": {"packed": 1}}, "still has its scale_factor"),
        ({"abs_error": {"heat": -1}}, "negative"),
        ({"rel_error": {"heat": -1}}, "rel_error is negative"),
    ],
)
def test_a_wrong_bound_for_a_dataset_names_its_cause(bounds, words):
    data = xarray.Dataset(
        {"heat": ("x", [1.0]), "count": ("x", [1]), "packed": ("x", [1.0], {"scale_factor": 2})}
    )
    with pytest.raises(gapless.Error, match=words):
        gapless.zarr.encoding_for(data, **bounds)


@FORMATS
@pytest.mark.parametrize("options", [{"abs_error": 0.01}, {"rel_error": 1e-3}])
def test_xarrays_mark_of_missing_data_survives(tmp_path, zarr_format, options):
    heat = field((64, 64), "f8")
    heat[5:9, 7] = np.nan
    encoding = {"heat": {"_FillValue": -9999.0, **coded(zarr_format, **options)}}
    data = xarray.Dataset({"heat": (("y", "x"), heat)})
    data.to_zarr(tmp_path, encoding=encoding, zarr_format=zarr_format)
    np.testing.assert_allclose(xarray.open_zarr(tmp_path).heat, heat, rtol=0, atol=0.01)


def test_cells_that_were_never_written_read_as_the_fill_value(tmp_path):
    array = stored(tmp_path, field((40, 40)), (64, 64), abs_error=0.3)
    array.resize((64, 64))
    assert not array[40:].any()


def test_a_filter_that_reshapes_a_chunk_works_unless_there_is_a_bound(tmp_path, monkeypatch):
    encode = gapless.zarr.Codec._encode_sync  # some releases of Zarr pass a filter's output on flat
    monkeypatch.setattr(
        gapless.zarr.Codec,
        "_encode_sync",
        lambda codec, chunk, spec: encode(codec, chunk.reshape(-1), spec),
    )
    values = np.arange(4096.0).reshape(64, 64)
    layout = {"filters": [zarr.codecs.numcodecs.Delta(dtype="f8")]}
    np.testing.assert_array_equal(
        stored(tmp_path / "a", values, (64, 64), layout=layout)[...], values
    )
    with pytest.raises(gapless.Error, match="behind a filter"):
        stored(tmp_path / "b", values, (64, 64), layout=layout, abs_error=1)


def test_shards_and_scalars_work(tmp_path):
    values = field((100, 100))
    sharded = stored(tmp_path / "a", values, (16, 16), layout={"shards": (64, 64)})
    np.testing.assert_array_equal(sharded[20:70, 5], values[20:70, 5])
    assert stored(tmp_path / "b", np.array(2.5), ())[()] == 2.5


@FORMATS
def test_a_damaged_chunk_is_an_error(tmp_path, zarr_format):
    array = stored(tmp_path, field((900,)), (900,), zarr_format)
    chunk = tmp_path / ("0" if zarr_format == 2 else "c/0")
    sound = chunk.read_bytes()
    for damaged, words in (
        (sound[:-1] + bytes([sound[-1] ^ 1]), "checksum"),
        (sound[:-32], "truncated"),
    ):
        chunk.write_bytes(damaged)
        with pytest.raises(gapless.Error, match=words):
            array[...]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_dataset_takes_a_pointwise_bound_and_bounds_on_integers_and_complex_numbers(zarr_format):
    waves = field((70, 90), "f8")
    variables = {
        "density": np.where(waves > 0.8, 0, np.exp(20 * waves)),
        "count": np.where(waves > 0.8, -99, np.rint(500 * waves)).astype("i2"),
        "phase": np.exp(3j * waves),
    }
    data = xarray.Dataset({name: (("y", "x"), values) for name, values in variables.items()})
    data["count"].attrs["missing_value"] = -99
    encoding = gapless.zarr.encoding_for(
        data,
        pointwise_error={"density": 0.01},
        abs_error={"count": 3},
        rel_error={"phase": 1e-3},
        zarr_format=zarr_format,
    )
    files = zarr.storage.MemoryStore()
    encoding = {name: own | {"chunks": (64, 64)} for name, own in encoding.items()}
    data.to_zarr(files, encoding=encoding, zarr_format=zarr_format, consolidated=False)
    back = xarray.open_zarr(files, consolidated=False, mask_and_scale=False, chunks=None)

    for name, allowed in (("density", 0.01 * variables["density"]), ("count", 3), ("phase", 2e-3)):
        errors = abs(back[name].values - variables[name])
        assert errors.any()
        assert (errors <= allowed).all()
    assert ((back["count"] == -99) == (data["count"] == -99)).all()


@pytest.mark.parametrize(("dtype", "fill"), [("i8", 2 - 2**63), ("u8", 2**64 - 2), ("i2", -99)])
def test_the_fill_value_of_integers_is_left_out_of_their_range(dtype, fill):
    counts = np.arange(1001).astype(dtype)
    counts[5] = fill
    data = xarray.Dataset({"count": ("x", counts, {"_FillValue": fill})})
    encoding = gapless.zarr.encoding_for(data, rel_error={"count": 0.01})
    assert encoding["count"]["serializer"].abs_error == pytest.approx(10)


def test_integers_that_stand_for_unsigned_ones_take_no_bound():
    data = xarray.Dataset({"v": ("x", np.arange(256).astype("i1"), {"_Unsigned": "true"})})
    with pytest.raises(gapless.Error, match="_Unsigned=true"):
        gapless.zarr.encoding_for(data, abs_error={"v": 3})
    with pytest.raises(gapless.Error, match="_Unsigned=true"):
        gapless.compress(data.v, abs_error=3)


def test_wrong_options_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(gapless.Error, match="negative"):
        gapless.zarr.Codec(abs_error=-1)
    with pytest.raises(gapless.Error, match="not bool"):
        stored(tmp_path, np.ones(9, bool), (9,), abs_error=1)
    with pytest.raises(gapless.Error, match="up to 3 fill values"):
        stored(tmp_path, field((9,)), (16,), rel_error=0.1, fill_value=[1, 2, 3, 4])
    with pytest.raises(gapless.Error, match="no option 'level'"):
        numcodecs.get_codec({"id": "gapless", "level": 3})
    assert size_of(tmp_path) == 0


@FORMATS
def test_xarray_writes_what_a_process_that_never_imports_gapless_reads(tmp_path, zarr_format):
    heat, count = field((20, 60, 50)), np.arange(60)
    heat[:, :9] = np.nan
    data = xarray.Dataset({"heat": (("t", "y", "x"), heat), "count": ("y", count)})
    encoding = {"heat": coded(zarr_format, abs_error=0.01), "count": coded(zarr_format)}
    data.to_zarr(tmp_path / "a", encoding=encoding, zarr_format=zarr_format)
    assert size_of(tmp_path) < heat.nbytes / 5

    script = "import numpy, xarray; numpy.savez('back', **xarray.open_zarr('a').data_vars)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "back.npz") as back:
        np.testing.assert_allclose(back["heat"], heat, rtol=0, atol=0.01)
        np.testing.assert_array_equal(back["count"], count)


def test_numcodecs_makes_the_codec_from_its_config_and_fills_out():
    codec = numcodecs.get_codec(gapless.numcodecs.Codec(codec="zstd").get_config())
    out = bytearray(5000)
    codec.decode(codec.encode(b"bytes" * 1000), out)
    assert out == b"bytes" * 1000


@pytest.mark.parametrize("options", [{}, {"abs_error": 1e-3}])
@pytest.mark.parametrize("dtype", ["<f4", ">f2", ">f4", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_numcodecs_gives_back_the_chunks_memory(order, dtype, options):
    values = field((20, 30, 40)).astype(dtype, order=order)
    codec = gapless.numcodecs.Codec(**options)
    chunk = codec.encode(values)
    for back in (
        codec.decode(chunk).view(dtype).reshape(values.shape, order=order),
        np.frombuffer(codec.decode(chunk), dtype).reshape(values.shape, order=order),
        codec.decode(chunk, np.empty_like(values)),
    ):
        assert np.abs(back.astype("f8") - values).max() <= options.get("abs_error", 0)


@FORMATS
@pytest.mark.parametrize("options", [{"abs_error": 1e-3}, {"rel_error": 1e-4}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_big_endian_floats_take_a_bound(tmp_path, zarr_format, order, options):
    values = field((64, 128)).astype(">f4")
    values[5:9, 7] = -9999
    layout = {"order": order} if zarr_format == 2 else {"config": {"order": order}}
    back = stored(tmp_path, values, (64, 128), zarr_format, layout, **options)[...]
    np.testing.assert_allclose(back, values, rtol=0, atol=1e-3)
    assert size_of(tmp_path) < values.nbytes / 2


@pytest.mark.parametrize("options", [{}, {"abs_error": 1e-3}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_chunk_of_the_first_release_opens(tmp_path, order, options):
    """It is a bare frame of the chunk's memory, with the axes reversed in Fortran order."""
    values = field((30, 40))
    array = stored(tmp_path, values + 1, values.shape, 2, {"order": order}, **options)
    frame = gapless.compress(values if order == "C" else values.T, **options)
    (tmp_path / "0.0").write_bytes(frame.to_bytes())
    np.testing.assert_allclose(array[...], values, rtol=0, atol=options.get("abs_error", 0))
    assert gapless.numcodecs.Codec().decode(frame.to_bytes()).shape == frame.shape


def test_a_damaged_prefix_is_an_error():
    codec = gapless.numcodecs.Codec(abs_error=1e-3)
    chunk = codec.encode(field((30, 40)).astype(">f4", order="F"))
    for bit in range(16 * 8):
        damaged = bytearray(chunk)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(gapless.Error):
            codec.decode(damaged)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"abs_error": 1e-3}])
def test_gpu_buffers_stay_on_the_gpu(tmp_path, cupy, options):
    values = cupy.asarray(field((40, 50, 70)))
    with zarr.config.enable_gpu(), gapless.trace() as seen:
        back = stored(tmp_path, values, (32, 32, 64), **options)[...]
        codec = gapless.numcodecs.Codec(**options)
        frame = codec.encode(values)
        again = codec.decode(frame)
        turned = codec.decode(codec.encode(values.T)).reshape(values.shape)
    assert {type(back), type(frame), type(again)} == {cupy.ndarray}
    assert "gpu " in str(seen)
    assert "cpu " not in str(seen)
    for restored in (back, again, turned, cupy.asarray(zarr.open_array(tmp_path)[...])):
        assert float(abs(restored - values).max()) <= options.get("abs_error", 0)
