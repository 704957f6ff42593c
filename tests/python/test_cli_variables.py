"""HDF5 and netCDF files on the command line, variable by variable."""

import json
import resource
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless._cli.main import main
from samples import field

h5py = pytest.importorskip("h5py")
netcdf = pytest.importorskip("netCDF4")

from gapless._cli.variables import blocks  # noqa: E402
from gapless.hdf5 import _grid  # noqa: E402

SHAPE = (20, 45, 70)
AXES = ("time", "y", "x")
LAND = np.broadcast_to(field(SHAPE[1:], seed=5) > 0.5, SHAPE)
FORMATS = [
    "NETCDF4",
    "NETCDF4_CLASSIC",
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that a variable spans several blocks, and a block several chunks."""
    monkeypatch.setattr(_grid, "CHUNK_BYTES", 1 << 15)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 17)


def write_ocean(path="ocean.nc", file_format="NETCDF4"):
    with netcdf.Dataset(path, "w", format=file_format) as file:
        file.title, file.raw = "Température", b"latin \xe9"
        file.levels = np.arange(3, dtype="i2")
        for name, extent in zip((*AXES, "letters"), (None, *SHAPE[1:], 4), strict=True):
            file.createDimension(name, extent)
        file.createVariable("time", "f8", "time")[:] = np.arange(SHAPE[0]) ** 1.5
        file.createVariable("nav", "f4", AXES[1:])[:] = 90 * field(SHAPE[1:], seed=1)
        file.createVariable("label", "S1", ("time", "letters"))[:] = np.full((SHAPE[0], 4), b"a")
        file.createVariable("crs", "i4")[...] = 7
        t = file.createVariable("t", "f4", AXES, fill_value=-9999)
        t.coordinates, t.missing_value = "nav", np.float32(1e20)
        t[:] = np.ma.masked_array(10 * field(SHAPE) + 280, LAND)
        file.createVariable("s", "f8", AXES)[:] = np.ma.masked_array(field(SHAPE, seed=2), LAND)
        packed = file.createVariable("packed", "i2", AXES, fill_value=-32768)
        packed.scale_factor, packed.add_offset = np.float32(0.001), np.float32(30)
        packed[:] = np.ma.masked_array(5 * field(SHAPE, seed=3) + 30, LAND)
        file.createVariable("count", "i4", AXES)[:] = 100 * field(SHAPE, seed=4)
        if file_format == "NETCDF4":
            group = file.createGroup("inner")
            group.createVariable("u", "f4", AXES, compression="zlib")[:] = field(SHAPE, seed=6)
            group.createVariable("names", str, "letters", fill_value="?")[:2] = np.array(
                ["é", ""], object
            )
            kind = file.createEnumType("u1", "cloud", {"none": 0, "some": 1})
            group.createVariable("sky", kind, "letters", fill_value=0)[:] = [0, 1, 1, 0]
            group.createVariable("x", "i2", "y")[:] = 1  # it has the name of another dimension


def described(group):
    """All but the values."""

    def attributes(owner):
        return [(name, repr(owner.getncattr(name, "latin-1"))) for name in owner.ncattrs()]

    return (
        attributes(group),
        [(name, len(each), each.isunlimited()) for name, each in group.dimensions.items()],
        [
            (name, str(each.datatype), each.dimensions, each.shape, attributes(each))
            for name, each in group.variables.items()
        ],
        [(name, described(each)) for name, each in group.groups.items()],
    )


def errors(path, original="ocean.nc"):
    """The largest error of each variable that has one. All else must be the same."""
    found = {}

    def visit(old, new):
        for name, each in old.variables.items():
            before, after = each[...], new[name][...]
            np.testing.assert_array_equal(np.ma.getmask(before), np.ma.getmask(after))
            if not np.ma.allequal(before, after):
                found[name] = abs(before.astype("f8") - after).max()
        for name, each in old.groups.items():
            visit(each, new[name])

    with netcdf.Dataset(original) as old, netcdf.Dataset(path) as new:
        assert described(new) == described(old)
        visit(old, new)
    return found


def listed(run, path):
    return {each["name"]: each for each in json.loads(run(f"info {path} --json"))["variables"]}


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_netcdf_file_keeps_all_but_the_digits_that_the_bounds_give_up(run, file_format, device):
    write_ocean(file_format=file_format)
    line = "compress ocean.nc --abs-error t=0.01,packed=0.02 --rel-error s=1e-3"
    assert "t within 0.01" in run(f"{line} --device {device}")
    found = errors("ocean.gpl.nc")
    assert found.keys() == {"t", "s", "packed"}
    assert 0.005 < found["t"] <= 0.01 < found["packed"] <= 0.02
    assert 0.5 < found["s"] / (1e-3 * np.ptp(field(SHAPE, seed=2)[~LAND])) <= 1
    assert Path("ocean.gpl.nc").stat().st_size < Path("ocean.nc").stat().st_size / 3
    assert "sound" in run("verify ocean.gpl.nc")

    Path("ocean.nc").rename("original.nc")
    run(f"decompress ocean.gpl.nc --device {device}")
    assert errors("ocean.nc", "original.nc") == found
    assert {each["codec"] for each in listed(run, "ocean.nc").values()} == {"none"}
    with netcdf.Dataset("ocean.nc") as file:
        assert file.data_model == file_format


def test_a_bound_that_names_no_variable_spares_coordinates_and_integers(run):
    write_ocean()
    run("compress ocean.nc --rel-error 1e-3")
    assert errors("ocean.gpl.nc").keys() == {"t", "s", "packed", "u"}
    variables = listed(run, "ocean.gpl.nc")
    assert [variables[name]["codec"] for name in ("time", "count", "inner/u")] == [
        "none",
        "lorenzo",
        "cosine",
    ]
    assert "inner/u" in run("info ocean.gpl.nc")


@pytest.mark.parametrize(
    ("flags", "coded", "bounded"),
    [
        ("ocean.nc --variables", {"t", "s", "packed", "count", "inner/u"}, set()),
        ("--variables ocean.nc", {"t", "s", "packed", "count", "inner/u"}, set()),
        ("ocean.nc --variables t,/inner/u --abs-error 0.1", {"t", "inner/u"}, {"t", "u"}),
        ("ocean.nc --variables s --pointwise-error t=0.01 --codec wavelet", {"s", "t"}, {"t"}),
    ],
)
def test_the_flags_choose_the_variables(run, flags, coded, bounded):
    write_ocean()
    run(f"compress {flags}")
    assert errors("ocean.gpl.nc").keys() == bounded
    codecs = {name: each["codec"] for name, each in listed(run, "ocean.gpl.nc").items()}
    assert {name for name, codec in codecs.items() if codec != "none"} - {
        "inner/u",
        "nav",
    } == coded - {"inner/u"}


def test_without_those_flags_the_file_comes_back_byte_for_byte(run):
    write_ocean()
    run("compress ocean.nc")
    run("decompress ocean.nc.gpl -o back.nc")
    assert Path("back.nc").read_bytes() == Path("ocean.nc").read_bytes()


def test_a_compressed_file_can_be_appended_to_and_read_by_xarray(run):
    write_ocean()
    run("compress ocean.nc --abs-error t=0.01")
    for path in ("ocean.nc", "ocean.gpl.nc"):
        with netcdf.Dataset(path, "a") as file:
            for step in range(SHAPE[0], SHAPE[0] + 3):
                file["t"][step] = field(SHAPE[1:], seed=step)
                file.sync()
    assert errors("ocean.gpl.nc")["t"] <= 0.01
    with pytest.importorskip("xarray").open_dataset("ocean.gpl.nc") as data:
        np.testing.assert_array_equal(data.t[: SHAPE[0]].isnull(), LAND)


@pytest.mark.parametrize("limits", [{"valid_range": [-0.2, 0.6]}, {"valid_min": 0.0}], ids=str)
def test_no_value_crosses_the_edge_of_its_valid_range(run, limits, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 15)
    with netcdf.Dataset("ocean.nc", "w") as file:
        for name, extent in zip(AXES, SHAPE, strict=True):
            file.createDimension(name, extent)
        file.createVariable("t", "f8", AXES)[:] = np.concatenate(
            [field(SHAPE)[:16].clip(0, 0.5), field(SHAPE)[16:]]
        )
        file["t"].setncatts(limits)
    run("compress ocean.nc --abs-error 0.05")
    assert 0 < errors("ocean.gpl.nc")["t"] <= 0.05


def test_a_fill_value_of_the_wrong_type_is_kept(run):
    scipy_io = pytest.importorskip("scipy.io")  # which, unlike netCDF, still writes one
    with scipy_io.netcdf_file("ocean.nc", "w") as file:
        file.createDimension("x", 20_000)
        t = file.createVariable("t", "f4", ("x",))
        t[:], t._FillValue, t.units = (
            np.where(np.arange(20_000) % 900, field((20_000,)), -99),
            np.float64(-99),
            "K",
        )
    run("compress ocean.nc --abs-error 0.01")
    run("decompress ocean.gpl.nc -o back.nc")
    assert errors("ocean.gpl.nc") == errors("back.nc") == {"t": pytest.approx(0.009, abs=0.001)}


def test_an_hdf5_files_links_references_and_user_block_are_kept(run):
    values = field(SHAPE).astype(">f4")
    with h5py.File("a.h5", "w", userblock_size=512, track_order=True) as file:
        data = file.create_dataset("z/data", data=values, maxshape=(None, None, 70))
        file["x"] = np.linspace(0, 1, 5000)
        file["again"], file["z/up"], file["soft"] = data, file["z"], h5py.SoftLink("/nowhere")
        file["far"] = h5py.ExternalLink("other.h5", "/x")
        file["kind"] = np.dtype("i2,f4")
        file.create_dataset("table", (3,), file["kind"])
        file.create_dataset("to", data=[data.ref, h5py.Reference()], dtype=h5py.ref_dtype)
        file["nothing"], file["words"] = h5py.Empty("f4"), "één"
        file.attrs.update(
            part=data.regionref[2:4, 1], empty=h5py.Empty("f4"), large=np.arange(30_000)
        )
        data.attrs["bytes"] = np.void(b"a\0b")
        order = list(file)
    with Path("a.h5").open("r+b") as file:
        file.write(b"MATLAB 7.3")
    run("compress a.h5 --abs-error 0.01")
    run("decompress a.gpl.h5 -o b.h5")
    for path in ("a.gpl.h5", "b.h5"):
        assert Path(path).read_bytes().startswith(b"MATLAB 7.3")
        with h5py.File(path) as file:
            data = file["z/data"]
            assert (list(file), data.dtype, data.maxshape) == (order, ">f4", (None, None, 70))
            assert 0 < abs(data[...] - values).max() <= 0.01
            np.testing.assert_array_equal(file["x"], np.linspace(0, 1, 5000))
            assert file["again"] == file["z/up/up/data"] == file[file["to"][0]] == data
            assert not file["to"][1]
            assert file.get("soft", getlink=True).path == "/nowhere"
            assert file.get("far", getlink=True).filename == "other.h5"
            assert file["table"].dtype == file["kind"].dtype == np.dtype("i2,f4")
            assert (file["nothing"].shape, file["words"].asstr()[()]) == (None, "één")
            np.testing.assert_array_equal(data[file.attrs["part"]].squeeze(), data[2:4, 1])
            assert list(file.attrs) == ["part", "empty", "large"]
            assert (file.attrs["large"][-1], data.attrs["bytes"].tobytes()) == (29_999, b"a\0b")


def test_decompress_removes_the_filter_from_datasets_of_any_type(run):
    table = np.array([(b"ab", 1.5), (b"cdef", -2)], "S4,>f8")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("table", data=table, **gapless.hdf5.Filter())
        file.create_dataset("words", data=["één", "two"], **gapless.hdf5.Filter())
        file.create_dataset("shuffled", data=field(SHAPE), shuffle=True, **gapless.hdf5.Filter())
    run("decompress a.h5 -o b.h5")
    with h5py.File("b.h5") as file:
        assert not any(each.id.get_create_plist().get_nfilters() for each in file.values())
        assert (file["table"][...] == table).all()
        assert file["words"].asstr()[...].tolist() == ["één", "two"]
        np.testing.assert_array_equal(file["shuffled"], field(SHAPE))


def test_a_variable_that_is_only_copied_keeps_its_stored_bytes(run, capsys):
    filtered = gapless.hdf5.Filter(codec="cosine", abs_error=0.05)
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_dataset("t", data=field((300, 300)), chunks=(150, 150), **filtered)
        file.create_dataset("u", data=field((300, 300)), chunks=(150, 150), scaleoffset=1)
        file.create_dataset("ragged", (2,), h5py.vlen_dtype(">i4"))[0] = np.arange(3, dtype=">i4")
        file.id.set_comment(b"u", b"a comment")
    run("compress a.h5 --variables")
    with h5py.File("a.h5") as old, h5py.File("a.gpl.h5") as new:
        assert new["t"].id.read_direct_chunk((0, 0)) == old["t"].id.read_direct_chunk((0, 0))
        np.testing.assert_array_equal(new["u"], old["u"])
        assert new["ragged"][0].tobytes() == old["ragged"][0].tobytes()
        assert new.id.get_comment(b"u") == b"a comment"
    assert main(["compress", "a.h5", "--abs-error", "t=0.5", "-o", "b.h5"]) == 0
    assert "t has errors of up to 0.05 already" in capsys.readouterr().err


def test_records_that_a_variable_lacks_stay_masked_in_netcdf_3(run):
    write_ocean(file_format="NETCDF3_CLASSIC")
    run("compress ocean.nc --variables")
    with netcdf.Dataset("ocean.gpl.nc", "a") as file:
        file["time"][SHAPE[0] + 1] = 1000
    run("decompress ocean.gpl.nc -o back.nc")
    with netcdf.Dataset("back.nc") as file:
        assert file["t"][SHAPE[0] :].mask.all()


def test_a_variable_whose_plugin_is_missing_is_copied_but_takes_no_bound(run):
    with h5py.File("a.h5", "w") as file:
        odd = file.create_dataset(
            "odd", (9, 9), "f4", chunks=(9, 9), compression=40000, allow_unknown_filter=True
        )
        odd.id.write_direct_chunk((0, 0), b"its own bytes")
    run("compress a.h5 --variables")
    with h5py.File("a.gpl.h5") as file:
        assert file["odd"].id.read_direct_chunk((0, 0)) == (0, b"its own bytes")
    assert "odd: reading it needs the HDF5 filter 40000" in run(
        "compress a.h5 --abs-error odd=1 -o b.h5", 1
    )


def test_a_region_of_a_variable_is_written_as_an_array(run):
    write_ocean()
    run("compress ocean.nc --abs-error t=0.01")
    run("decompress ocean.gpl.nc --variables t --region 3:,-1,::2")
    run("decompress ocean.gpl.nc --variables s --region ... -o s.bin")
    with h5py.File("ocean.gpl.nc") as file:
        np.testing.assert_array_equal(
            np.load("ocean.region.npy"), file["t"][3:, -1, ::2], strict=True
        )
        assert Path("s.bin").read_bytes() == file["s"][...].tobytes()
    assert "say which variable" in run("decompress ocean.gpl.nc --region 0 -o x.npy", 1)


def test_compare_tries_each_variable_with_its_own_fill_values(run):
    write_ocean()
    printed = run("compare ocean.nc --rel-error 1e-3 --device cpu")
    titles = [line.split(":")[0] for line in printed.splitlines() if line.startswith("ocean.nc")]
    assert titles == [
        f"ocean.nc, {name}" for name in ("t", "s", "packed", "count", "inner/u", "inner/x")
    ]
    assert f"{1e-2 * np.ptp(field(SHAPE)[~LAND]):.3g}" in printed
    assert run("compare ocean.nc --abs-error t=0.25 --device cpu").count("ocean.nc") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--abs-error salt=1", "no variable 'salt'; the file has time, nav"),
        ("--variables t,salt", "no variable 'salt'"),
        ("--abs-error label=1", "label: a bound needs numbers, but it holds text"),
        ("--abs-error inner/names=1", "it holds text"),
        ("--abs-error inner/sky=1", "enumeration"),
        ("--abs-error t=-1", "t: abs_error is negative"),
        ("--abs-error t=1 --rel-error /t=0.1", "two bounds"),
        ("--pointwise-error packed=0.1", "scale_factor"),
        ("--variables --dtype f32", "leave out the raw file's flags"),
        ("--variables --codec cosine", "needs either abs_error"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(run, flags, message):
    write_ocean()
    assert message in run(f"compress ocean.nc {flags}", 1)
    assert [path.name for path in Path().iterdir()] == ["ocean.nc"]


@pytest.mark.parametrize(
    "flags", ["--abs-error t=x", "--abs-error t=1,t=2", "--abs-error 1 --rel-error 1"]
)
def test_bounds_that_make_no_sense_are_wrong_usage(flags):
    with pytest.raises(SystemExit, match="2"):
        main(f"compress ocean.nc {flags}".split())


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_damaged_file_is_named_and_leaves_no_output(run, file_format):
    write_ocean(file_format=file_format)
    run("compress ocean.nc --abs-error t=0.01 -o small.nc")
    with h5py.File("small.nc") as file:
        at = file["t"].id.get_chunk_info(1).byte_offset + 300
    with Path("small.nc").open("r+b") as file:
        file.seek(at)
        file.write(b"damage")
    for line in ("decompress small.nc -o back.nc", "verify small.nc"):
        message = run(line, 1)
        assert "chunk of /t" in message
        assert "checksum" in message
    Path("ocean.nc").write_bytes(Path("ocean.nc").read_bytes()[:-100_000])
    assert "truncated" in run("compress ocean.nc --variables", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["ocean.nc", "small.nc"]


def command(*words, before="", **options):
    code = f"import sys; {before}\nfrom gapless._cli.main import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, **options)


@pytest.mark.parametrize("size", [3000, 60_000])
def test_a_full_disk_is_an_error_and_leaves_no_file(run, size):
    write_ocean()
    ran = command(
        *("compress", "ocean.nc", "--variables"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert (ran.returncode, b"File too large" in ran.stderr) == (1, True), ran.stderr
    assert b"Traceback" not in ran.stderr
    assert [path.name for path in Path().iterdir()] == ["ocean.nc"]


@pytest.mark.parametrize(("module", "extra"), [("h5py", "hdf5"), ("netCDF4", "netcdf")])
def test_a_missing_library_names_its_extra(run, module, extra):
    write_ocean(file_format="NETCDF3_CLASSIC")
    ran = command("compress", "ocean.nc", "--variables", before=f"sys.modules['{module}'] = None")
    assert (ran.returncode, f"gapless[{extra}]".encode() in ran.stderr) == (1, True)


def test_a_file_passes_through_pipes(run):
    write_ocean()
    small = command(
        "compress", "-", "--abs-error", "t=0.01", "-o", "-", input=Path("ocean.nc").read_bytes()
    )
    Path("back.nc").write_bytes(command("decompress", "-", "-o", "-", input=small.stdout).stdout)
    assert errors("back.nc").keys() == {"t"}


def test_memory_does_not_grow_with_the_variable(run):
    with h5py.File("a.h5", "w") as file:
        file["u"] = np.tile(field((64, 64, 64)), (4, 2, 2))
    run("compress a.h5 --variables -o warm.h5")
    tracemalloc.start()
    run("compress a.h5 --rel-error 1e-3")
    run("decompress a.gpl.h5 -o b.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("a.h5").stat().st_size / 8
    with h5py.File("a.gpl.h5") as file:
        assert file["u"].id.get_create_plist().get_filter(0)[0] == gapless.hdf5.FILTER_ID


@pytest.mark.parametrize("file_format", FORMATS[2:])
@pytest.mark.parametrize("record_variables", [0, 1, 2])
def test_a_netcdf3_file_that_lacks_its_last_byte_is_refused(run, file_format, record_variables):
    """A slice of 3 shorts is padded in a record, unless it is the only one there."""
    with netcdf.Dataset("a.nc", "w", format=file_format) as file:
        file.history, file.levels = "Température" * 9, np.arange(3, dtype="i2")
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("x", "f4", "x")[:] = 1.1
        file["x"].units = "m"
        for name in "ab"[:record_variables]:
            file.createVariable(name, "i2", ("time", "x"))[:] = np.full((6, 3), 257)
    whole = Path("a.nc").read_bytes()
    values_end = len(whole) - (2 if record_variables == 2 else 0)
    Path("a.nc").write_bytes(whole[:values_end])
    run("compress a.nc --variables")
    Path("a.nc").write_bytes(whole[: values_end - 1])
    assert "truncated" in run("compress a.nc --variables -f", 1)
