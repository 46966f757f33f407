"""One synthetic look-up table, written as other codes write them, must always give the same database."""

import logging

import click
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import grsir
from grsir.cli.database_options import add_database_options
from grsir.io.tables.database import list_parameter_names, load_database, make_database, read_database
from grsir.io.tables.database_layout import ReadOptions
from grsir.io.tables.database_writing import write_database
from grsir.io.tables.parameter_arrays import read_parameter_source

WAVELENGTH = np.array([1.0, 1.125, 1.25, 1.5, 1.75, 2.0, 2.25])
AXES = {"depth": np.array([0.125, 0.25, 0.375, 0.5]), "grain_um": np.geomspace(1, 1024, 6).round()}
MESH = dict(zip(AXES, np.meshgrid(*AXES.values(), indexing="ij"), strict=True))
GRID = (1 - MESH["depth"][..., None]) * np.exp(-np.sqrt(MESH["grain_um"][..., None]) * WAVELENGTH / 50)
GRID = GRID.astype("f4")
SPECTRA, PARAMETERS = GRID.reshape(-1, 7), {name: values.ravel() for name, values in MESH.items()}
MATRIX, NAMES = np.column_stack([*PARAMETERS.values()]), list(PARAMETERS)
LISTED = {"wavelength": WAVELENGTH, "spectra": SPECTRA, **PARAMETERS}
GRIDDED = {"wl": WAVELENGTH, "R": GRID, **AXES}
EXPECTED = xr.Dataset(
    {
        "spectra": (("sample", "wavelength"), SPECTRA),
        "depth": ("sample", PARAMETERS["depth"], {"scale": "linear", "units": "1"}),
        "grain_um": ("sample", PARAMETERS["grain_um"], {"scale": "log", "units": "um"}),
    },
    {"wavelength": ("wavelength", WAVELENGTH, {"units": "um"})},
)


def assert_expected(database):
    xr.testing.assert_identical(database, EXPECTED)
    assert list_parameter_names(database) == NAMES
    assert database["spectra"].dtype == "f4"


def write_npz(path, arrays):
    np.savez(path.with_suffix(".npz"), **arrays)
    return path.with_suffix(".npz")


def write_matlab(path, arrays):
    savemat(path.with_suffix(".mat"), arrays)
    return path.with_suffix(".mat")


def write_matlab_struct(path, arrays):
    cells = {name: np.array(values, object) for name, values in arrays.items() if np.asarray(values).dtype.kind == "U"}
    savemat(path.with_suffix(".mat"), {"lut": arrays | cells}, do_compression=True, oned_as="column")
    return path.with_suffix(".mat")


def write_matlab_hdf5(path, arrays):
    """Write version 7.3: HDF5 behind a 512-byte header, with reversed axes, 2-D vectors and UTF-16 characters."""
    path = path.with_suffix(".mat")
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if is_text := np.asarray(values).dtype.kind == "U":
                values = np.array([[ord(letter) for letter in text.ljust(12)] for text in values], "u2")
            file[name] = np.atleast_2d(values).T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def write_hdf5(path, arrays):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        for name, values in arrays.items():
            file[f"run/{name}"] = np.array(values, "S") if np.asarray(values).dtype.kind == "U" else values
    return path.with_suffix(".h5")


def write_netcdf(path, arrays):
    EXPECTED.to_netcdf(path.with_suffix(".nc"))
    return path.with_suffix(".nc")


WRITERS = [write_npz, write_matlab, write_matlab_struct, write_matlab_hdf5, write_hdf5]
LAYOUTS = {
    "list": LISTED,
    "transposed": LISTED | {"spectra": SPECTRA.T},
    "matrix": {"wavelength_nm": 1000 * WAVELENGTH, "X": SPECTRA, "y": MATRIX, "names": NAMES},
    "transposed matrix": {"lambda": WAVELENGTH, "refl": SPECTRA.T, "params": MATRIX.T, "param_names": NAMES},
    "grid": GRIDDED,
    "grid, bands first": GRIDDED | {"R": np.moveaxis(GRID, -1, 0)},
    "grid with meshes": GRIDDED | MESH,
    "other quantities": {"wl": WAVELENGTH, "transmittance": 1 - SPECTRA, "out": SPECTRA, "seed": 7, **PARAMETERS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("write", WRITERS)
def test_every_format_and_layout_gives_the_same_database(tmp_path, write, layout):
    assert_expected(read_database(write(tmp_path / "lut", LAYOUTS[layout])))


GRID_ARRAY = xr.DataArray(GRID, AXES | {"wavelength": WAVELENGTH}, name="reflectance")
FRAME = pd.DataFrame(SPECTRA, columns=WAVELENGTH)
IN_MEMORY = {
    "dict": (SPECTRA, PARAMETERS, WAVELENGTH),
    "DataFrame of parameters": (SPECTRA.T, pd.DataFrame(PARAMETERS), (1000 * WAVELENGTH).tolist()),
    "structured array": (SPECTRA, pd.DataFrame(PARAMETERS).to_records(index=False), WAVELENGTH),
    "records": (SPECTRA, pd.DataFrame(PARAMETERS).to_dict("records"), WAVELENGTH),
    "dict of all arrays": (LISTED,),
    "descending bands": (SPECTRA[:, ::-1], PARAMETERS, WAVELENGTH[::-1]),
    "grid": (GRID, AXES, WAVELENGTH),
    "two DataFrames": (FRAME, pd.DataFrame(PARAMETERS)),
    "one DataFrame": (FRAME.assign(**PARAMETERS),),
    "MultiIndex": (FRAME.set_axis(pd.MultiIndex.from_frame(pd.DataFrame(PARAMETERS))),),
    "DataArray": (EXPECTED.drop_attrs().set_coords(NAMES)["spectra"],),
    "DataArray and Dataset": (EXPECTED["spectra"], EXPECTED[NAMES]),
    "gridded DataArray": (GRID_ARRAY.transpose("wavelength", ...),),
    "gridded Dataset": (GRID_ARRAY.to_dataset(),),
    "stacked DataArray": (GRID_ARRAY.stack(case=NAMES),),
    "Dataset with a matrix": (
        xr.Dataset(
            {"rho": (("run", "wl"), SPECTRA), "theta": (("run", "name"), MATRIX)}, {"wl": WAVELENGTH, "name": NAMES}
        ),
    ),
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_make_database_accepts_objects_in_memory(kind):
    assert_expected(make_database(*IN_MEMORY[kind]))


def test_reading_a_database_again_does_not_change_it(tmp_path):
    write_database(make_database(GRID_ARRAY), tmp_path / "a.nc")
    assert_expected(read_database(read_database(tmp_path / "a.nc")))


@pytest.mark.parametrize("spectra_name", ["a.npy", "a.txt", "transposed.txt", "headed.csv"])
@pytest.mark.parametrize(
    ("parameters_name", "centres_name"), [("p.csv", "w.txt"), ("p.npz", "w.npy"), ("p.mat", "w.csv")]
)
def test_spectra_parameters_and_centres_in_separate_files(tmp_path, spectra_name, parameters_name, centres_name):
    np.save(tmp_path / "a.npy", SPECTRA)
    np.savetxt(tmp_path / "a.txt", SPECTRA)
    np.savetxt(tmp_path / "transposed.txt", SPECTRA.T)
    FRAME.to_csv(tmp_path / "headed.csv", index=False)
    pd.DataFrame(PARAMETERS).to_csv(tmp_path / "p.csv")
    write_npz(tmp_path / "p", PARAMETERS), write_matlab(tmp_path / "p", PARAMETERS)
    np.savetxt(tmp_path / "w.txt", WAVELENGTH), np.save(tmp_path / "w.npy", WAVELENGTH)
    np.savetxt(tmp_path / "w.csv", [1000 * WAVELENGTH], "%d", ",")
    paths = [tmp_path / name for name in (spectra_name, parameters_name, centres_name)]
    database = read_database(paths[0], parameters=paths[1], wavelengths=paths[2])
    assert_expected(database)
    assert set(database.encoding["files"]) == set(paths)


def test_unnamed_parameters_are_numbered(tmp_path):
    np.save(tmp_path / "p.npy", MATRIX)
    database = make_database(SPECTRA, tmp_path / "p.npy", WAVELENGTH)
    assert list_parameter_names(database) == ["parameter_1", "parameter_2"]
    assert_array_equal(database["parameter_2"], PARAMETERS["grain_um"])


@pytest.fixture
def named_tables(tmp_path):
    """A file with one named spectrum in each column, and its parameters in a shuffled order."""
    names = [f"leaf {index}" for index in range(len(SPECTRA))]
    FRAME.set_axis(names).T.to_csv(tmp_path / "a.csv", index_label="wavelength_um")
    return tmp_path / "a.csv", pd.DataFrame({"id": names, **PARAMETERS}).sample(frac=1, random_state=0)


def test_named_rows_are_paired_by_name(named_tables):
    assert_expected(read_database(named_tables[0], parameters=named_tables[1]).drop_vars("label"))


def test_a_spectrum_with_no_row_of_parameters_is_named(named_tables):
    parameters = named_tables[1].replace("leaf 3", "laef 3")
    with pytest.raises(grsir.InputError, match="0 rows for the spectrum 'leaf 3'"):
        read_database(named_tables[0], parameters=parameters)


def test_rows_with_other_names_are_not_paired_in_order(named_tables):
    parameters = named_tables[1].assign(id=named_tables[1]["id"].str.upper())
    with pytest.raises(grsir.InputError, match="not as the spectra are named"):
        read_database(named_tables[0], parameters=parameters)


def test_dataframes_are_paired_by_their_index():
    frame, parameters = FRAME.set_axis(range(100, 124)), pd.DataFrame(PARAMETERS, range(100, 124))
    assert_expected(make_database(frame, parameters[::-1]).drop_vars("label"))


@pytest.mark.parametrize("seed", range(10))
def test_each_row_of_a_random_grid_has_its_own_parameters(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([2, 3, 4, 5])[: rng.integers(2, 5)]
    axes = {f"p{axis}": rng.uniform(0, 1, size) for axis, size in enumerate(sizes)}
    weights = rng.uniform(0, 0.25, (len(sizes), 7))
    spectra = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1) @ weights
    arrays = {"wl": WAVELENGTH, "R": spectra.transpose(rng.permutation(spectra.ndim)), **axes}
    database = read_database(WRITERS[seed % len(WRITERS)](tmp_path / "a", arrays), least_rows=1)
    expected = np.column_stack([database[name] for name in axes]) @ weights
    assert database.sizes["sample"] == sizes.prod()
    assert_allclose(database["spectra"], expected, rtol=np.finfo("f4").eps)


SQUARE_AXES = {"depth": AXES["depth"], "grain_um": AXES["grain_um"][:4]}


def test_axes_of_equal_length_follow_the_order_of_a_table(tmp_path):
    pd.DataFrame(SQUARE_AXES).to_csv(tmp_path / "p.csv", index=False)
    path = write_npz(tmp_path / "a", GRIDDED | SQUARE_AXES | {"R": GRID[:, :4]})
    database = read_database(path, parameters=tmp_path / "p.csv", least_rows=1)
    xr.testing.assert_equal(database, EXPECTED.isel(sample=PARAMETERS["grain_um"] < 100))


def test_axes_of_equal_length_follow_hdf5_dimension_scales(tmp_path):
    path = write_hdf5(tmp_path / "a", GRIDDED | SQUARE_AXES | {"R": GRID[:, :4].swapaxes(0, 1)})
    with h5py.File(path, "r+") as file:
        for axis, name in enumerate(["grain_um", "depth"]):
            file["run/R"].dims[axis].attach_scale(file[f"run/{name}"])
    database = read_database(path, least_rows=1).sortby(NAMES)
    xr.testing.assert_equal(database, EXPECTED.isel(sample=PARAMETERS["grain_um"] < 100))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (GRIDDED | SQUARE_AXES | {"R": GRID[:, :4]}, {}, "fits several axes"),
        (LISTED | {"spectra": SPECTRA[:7]}, {}, "several axes could hold the 7 bands"),
        ({"wl": WAVELENGTH, "R": GRID, "depth": AXES["depth"]}, {}, "no parameter for the axis of length 6"),
        ({"wl": WAVELENGTH, "a": SPECTRA, "b": SPECTRA, **PARAMETERS}, {}, "a, b. Choose with `variable=`"),
        ({"wl": WAVELENGTH, "radiance": SPECTRA, **PARAMETERS}, {}, "needs an array of reflectance spectra"),
        (LISTED, {"variable": "c"}, r"`variable=` must name one array .* got 'c'"),
        ({"spectra": SPECTRA, **PARAMETERS}, {}, "has no wavelengths"),
        (LISTED, {"wavelengths": [1, 2]}, "no axis has one value for each of the 2 wavelengths"),
        (LISTED, {"parameters": {"depth": np.arange(23)}}, r"depth \(23,\), which does not fit"),
        (GRIDDED, {"parameters": PARAMETERS}, "no parameter for the axis"),
        ({"wl": WAVELENGTH, "R": SPECTRA}, {}, "has no parameter"),
        (LISTED | {"names": np.array(NAMES, object)}, {}, "pickled Python objects"),
        (LISTED, {"log": "size"}, r"`log=` must name a parameter .*\(depth, grain_um\), got 'size'"),
        (LISTED, {"log": "depth", "linear_scale": ["depth"]}, "both"),
        (LISTED | {"depth": PARAMETERS["depth"] - 0.125}, {"log": "depth"}, "if every value is positive"),
        (LISTED | {"format_version": 2}, {}, "is a model"),
    ],
)
def test_ambiguous_or_inconsistent_arrays_are_rejected(tmp_path, arrays, options, message):
    with pytest.raises(grsir.InputError, match=message):
        read_database(write_npz(tmp_path / "a", arrays), **options)


def test_a_square_array_in_memory_has_its_spectra_in_rows():
    database = make_database(SPECTRA[:7], {"depth": np.arange(7)}, WAVELENGTH)
    assert_array_equal(database["spectra"], SPECTRA[:7])


def test_make_database_accepts_the_result_of_read_spectra():
    assert_expected(make_database(grsir.read_spectra(FRAME), PARAMETERS).drop_vars("label"))


def test_whole_micrometres_name_the_bands_of_a_dataframe():
    assert_array_equal(make_database(FRAME.set_axis(range(8, 15), axis=1), PARAMETERS)["wavelength"], range(8, 15))


def test_a_dataframe_with_no_wavelengths_is_not_read_by_columns():
    with pytest.raises(grsir.InputError, match="no column is named by a wavelength"):
        grsir.read_spectra(FRAME.set_axis(list("abcdefg"), axis=1))


def test_an_image_cube_is_not_a_grid():
    with pytest.raises(grsir.InputError, match="is an image cube"):
        make_database(GRID_ARRAY.rename(depth="y", grain_um="x"))


def test_variable_selects_the_spectra(tmp_path):
    assert_expected(read_database(write_hdf5(tmp_path / "a", GRIDDED | {"R": GRID / 2, "S": GRID}), variable="S"))


def test_arrays_that_are_not_used_are_reported(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "grsir"):
        read_database(write_npz(tmp_path / "a", LISTED | {"temperature": np.arange(23)}))
    assert "were ignored: temperature (23,)" in caplog.text


def test_declared_scales_override_inferred_and_stored_ones():
    database = read_database(EXPECTED, log="depth", linear_scale=["grain_um"])
    assert [database[name].attrs["scale"] for name in NAMES] == ["log", "linear"]


def test_command_line_options_become_keywords(tmp_path):
    received = {}
    command = click.command()(add_database_options(lambda database_reading: received.update(database_reading)))
    path = write_npz(tmp_path / "p", PARAMETERS)
    arguments = f"--parameters {path} --centres 1,2 --log a --log b --linear-scale c"
    CliRunner().invoke(command, arguments.split(), catch_exceptions=False)
    assert received == {"parameters": path, "wavelengths": [1, 2], "log": ("a", "b"), "linear_scale": ("c",)}


@pytest.mark.parametrize(
    ("attrs", "bounds"),
    [
        ({"valid_min": 0}, {"lower_bound": 0}),
        ({"valid_range": np.array([0.125, 1], "f4")}, {"lower_bound": 0.125, "upper_bound": 1}),
        ({"upper_bound": 0.5, "valid_min": -np.inf}, {"upper_bound": 0.5}),
    ],
)
def test_declared_bounds_become_attributes(tmp_path, attrs, bounds):
    EXPECTED.assign(depth=EXPECTED["depth"].assign_attrs(attrs)).to_netcdf(tmp_path / "a.nc")
    with h5py.File(write_hdf5(tmp_path / "a", LISTED), "r+") as file:
        file["run/depth"].attrs.update(attrs)
    for name in "a.nc", "a.h5":
        assert read_database(tmp_path / name)["depth"].attrs == EXPECTED["depth"].attrs | bounds


def test_values_outside_their_bounds_are_rejected():
    with pytest.raises(grsir.InputError, match=r"outside its declared bounds of -inf to 0\.3"):
        read_database(EXPECTED.assign(depth=EXPECTED["depth"].assign_attrs(valid_max=0.3)))


def test_packed_hdf5_spectra_are_unpacked(tmp_path):
    with h5py.File(
        write_hdf5(tmp_path / "a", LISTED | {"spectra": (SPECTRA * 1e4).round().astype("i2")}), "r+"
    ) as file:
        file["run/spectra"].attrs["scale_factor"] = 1e-4
    assert_allclose(read_database(tmp_path / "a.h5")["spectra"], SPECTRA, atol=0.51e-4)


@pytest.mark.parametrize(("name", "value"), [("sun_zenith", 60), ("SZA (rad)", np.pi / 3), ("solar elevation", 30)])
def test_an_angle_takes_the_names_and_units_of_a_cube(tmp_path, name, value):
    FRAME.assign(**PARAMETERS, **{name: value}).to_csv(tmp_path / "a.csv", index=False)
    for source in tmp_path / "a.csv", write_npz(tmp_path / "a", LISTED | {name: value}), EXPECTED.assign({name: value}):
        assert list_parameter_names(read_database(source)) == NAMES
        assert_allclose(read_database(source)["incidence"], 60)
        assert_allclose(grsir.read_spectra(source).geometry["incidence"], 60)


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_albedo_is_recognised_and_survives_writing(tmp_path, suffix):
    write_database(make_database(GRID_ARRAY.rename("albedo")), tmp_path / f"a{suffix}")
    assert read_database(tmp_path / f"a{suffix}").attrs == {"quantity": "albedo"}
    assert grsir.read_spectra(tmp_path / f"a{suffix}").quantity == "albedo"


def test_iof_is_converted_with_the_incidence():
    database = make_database((GRID_ARRAY / 2).rename("iof").assign_coords(incidence=60.0))
    assert_allclose(read_database(database)["spectra"], SPECTRA, rtol=4 * np.finfo("f4").eps)


def test_awkward_gridded_table_equals_its_control(shared):
    actual, expected = (read_database(shared / f"data/awkward/gridded_table/{name}.nc") for name in ("bad", "twin"))
    xr.testing.assert_identical(actual, expected)


def test_real_leaves_are_paired_with_their_measurements(shared):
    directory = shared / "data/real/leaves"
    truth = pd.read_csv(directory / "angers_truth.csv")
    # Some leaves lack bands, which `read_database` would reject.
    database = load_database(
        directory / "angers_spectra.csv", ReadOptions(parameters=read_parameter_source(truth[::-1]))
    )
    spectra = pd.read_csv(directory / "angers_spectra.csv")[truth["spectrum"]]
    assert_array_equal(database["water_g_cm2"], truth["water_g_cm2"])
    assert_array_equal(database["spectra"], spectra.values.T.astype("f4"))


def write_npy(path, arrays):
    np.save(path.with_suffix(".npy"), SPECTRA)
    return path.with_suffix(".npy")


def write_classic_netcdf(path, arrays):
    EXPECTED.to_netcdf(path.with_suffix(".nc"), format="NETCDF3_64BIT")
    return path.with_suffix(".nc")


def write_csv(path, arrays):
    FRAME.assign(**PARAMETERS).to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


def write_workbook(path, arrays):
    FRAME.assign(**PARAMETERS).to_excel(path.with_suffix(".xlsx"), index=False)
    return path.with_suffix(".xlsx")


def iter_corrupted_files(path, seeds):
    """Yield copies of a file in which one random block is overwritten with zeros, ones or noise."""
    original = np.fromfile(path, "u1")
    for seed in seeds:
        rng, content = np.random.default_rng(seed), original.copy()
        block = content[rng.integers(len(content)) :][: rng.choice([1, 8, 64, 512])]
        block[:] = (0, 255, rng.integers(256, size=len(block)))[seed % 3]
        content.tofile(corrupted := path.with_stem(f"corrupted_{seed}"))
        yield corrupted


@pytest.mark.filterwarnings("ignore")  # the libraries warn about the nonsense that they read
@pytest.mark.parametrize("write", [*WRITERS, write_netcdf, write_classic_netcdf, write_npy, write_csv, write_workbook])
def test_a_corrupted_database_gives_a_result_or_an_input_error(tmp_path, write):
    options = {"parameters": PARAMETERS, "wavelengths": WAVELENGTH} if write is write_npy else {}
    # A failure restarts the process that parses HDF5 and MATLAB files, which takes far longer than a read.
    seeds = range(40 if write in (write_npz, write_npy, write_csv, write_workbook) else 6)
    for path in iter_corrupted_files(write(tmp_path / "a", LISTED), seeds):
        try:
            database = read_database(path, **options)
        except grsir.InputError as error:
            assert path.name in str(error) or "`parameters=`" in str(error)
        else:
            assert np.isfinite(database["spectra"]).all()
