"""Synthetic files in the layouts of missions' products, as their documentation gives them."""

from types import SimpleNamespace

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS

import cube_files as files
import grsir
from cube_files import decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube

VALUES, CENTRES = files.make_random_cube()
COUNTS = np.round(VALUES * 1e4).astype("i2")
FULL_WINDOW = slice(0, 7), slice(0, 5)
PLANE = VALUES[0] * 80


def write_emit(path, name, values, **band_lists):
    with netCDF4.Dataset(path, "w") as file:
        dims = ("downtrack", "crosstrack", "bands")
        for dim, size in zip(dims, (7, 5, len(values)), strict=True):
            file.createDimension(dim, size)
        file.setncatts({"spatial_ref": CRS.from_epsg(4326).to_wkt(), "geotransform": [10, 0.1, 0, 70, 0, -0.1]})
        file.time_coverage_start = "2023-03-16T04:51:33+0000"
        file.createVariable(name, "f4", dims, fill_value=-9999)[:] = values.transpose(1, 2, 0)
        for key, band_list in band_lists.items():
            kind = str if band_list.dtype == object else band_list.dtype
            file.createVariable(f"sensor_band_parameters/{key}", kind, dims[2:])[:] = band_list
        for key, plane in {"lat": PLANE, "lon": -PLANE}.items():
            file.createVariable(f"location/{key}", "f8", dims[:2], fill_value=-9999)[:] = plane
    return path


def test_emit_cube_is_read_with_geometry_file(tmp_path):
    good = (np.arange(12) != 4).astype("u1")
    lists = {"wavelengths": CENTRES * 1000, "fwhm": np.full(12, 8.5), "good_wavelengths": good}
    names = ["Path length (sensor-to-ground in meters)", "To-sensor azimuth (0 to 360 degrees CW from N)"]
    names += ["To-sensor zenith (0 to 90 degrees from zenith)", "To-sun azimuth (0 to 360 degrees CW from N)"]
    names += ["To-sun zenith (0 to 90 degrees from zenith)", "Cosine(i)"]
    obs = write_emit(tmp_path / "OBS.nc", "obs", VALUES[:6] * 80, observation_bands=np.array(names, object))
    cube = open_cube(write_emit(tmp_path / "RFL.nc", "reflectance", VALUES, **lists), geometry=obs)
    assert_array_equal(decode_cube(cube), VALUES)
    assert_allclose([cube.bands.wavelength, cube.bands.fwhm, cube.bands.good], [CENTRES, [0.0085] * 12, good])
    assert (cube.body, cube.quantity, cube.grid) == ("Earth", "reflectance", None)
    assert cube.observation == {"time": "2023-03-16T04:51:33"}
    truth = {"latitude": PLANE, "longitude": -PLANE, "emergence": VALUES[2] * 80, "incidence": VALUES[4] * 80}
    for name, plane in truth.items():
        assert_allclose(cube.geometry[name].read(FULL_WINDOW), plane)


def test_emit_uncertainty_file_raises(tmp_path):
    with pytest.raises(InputError, match="uncertainty"):
        open_cube(write_emit(tmp_path / "RFLUNCERT.nc", "reflectance_uncertainty", VALUES / 100, wavelengths=CENTRES))


@pytest.mark.parametrize(("zeniths", "incidence"), [([40], 40), ([40, 42], 41), ([30, 50], None)])
def test_neon_cube_is_read_with_metadata(tmp_path, zeniths, incidence):
    stored = COUNTS.transpose(1, 2, 0).copy()
    stored[0, 0] = -9999
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("NIWO/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [1020, 1045]
        cube = group.create_dataset("Reflectance_Data", data=stored, chunks=(4, 3, 5), compression="gzip")
        cube.attrs.update({"Scale_Factor": 10000.0, "Data_Ignore_Value": -9999.0})
        metadata = {
            "Spectral_Data/Wavelength": CENTRES * 1000,
            "Spectral_Data/FWHM": np.full(12, 5.7),
            "Coordinate_System/Map_Info": "UTM,  1.000,  1.000, 451000.00, 4433000.0, 1.0000000, 1.0000000,  13,  "
            "North,  WGS-84,  units=Meters, 0",
            "Coordinate_System/Coordinate_System_String": CRS.from_epsg(32613).to_wkt(),
            "Ancillary_Imagery/Weather_Quality_Indicator": np.zeros((7, 5, 3), "u1"),
            "to-sensor_zenith_angle": PLANE,
        }
        for name, value in (metadata | {f"Logs/15{zenith}00/Solar_Zenith_Angle": zenith for zenith in zeniths}).items():
            group[f"Metadata/{name}"] = value
    cube = open_cube(tmp_path / "a.h5")
    assert_allclose(decode_cube(cube), np.where(stored.transpose(2, 0, 1) < 0, np.nan, VALUES), atol=1e-7)
    assert_allclose([cube.bands.wavelength, cube.bands.fwhm], [CENTRES, [0.0057] * 12])
    assert np.flatnonzero(~cube.bands.good).tolist() == [2, 3]
    assert cube.grid.transform[:6] == (1, 0, 451000, 0, -1, 4433000)
    assert (CRS.from_wkt(cube.grid.crs_wkt).to_epsg(), cube.body, cube.quantity) == (32613, "Earth", "reflectance")
    assert_allclose(cube.geometry["emergence"].read(FULL_WINDOW), PLANE)
    assert getattr(cube.geometry.get("incidence"), "value", None) == incidence


def write_prisma(path, level):
    with h5py.File(path, "w") as file:
        swath = file.create_group(f"HDFEOS/SWATHS/PRS_{level}_HCO")
        for name, part, minimum, maximum in [("Vnir", slice(0, 4), 0, 1), ("Swir", slice(4, 12), 0.02, 0.95)]:
            counts = np.round((VALUES[part] - minimum) / (maximum - minimum) * 65535).astype("u2")
            swath[f"Data Fields/{name.upper()}_Cube"] = counts[::-1].transpose(1, 0, 2)
            file.attrs.update({f"L2Scale{name}Min": minimum, f"L2Scale{name}Max": maximum})
            file.attrs[f"List_Cw_{name}"] = CENTRES[part][::-1] * 1000
        swath["Geometric Fields/Solar_Zenith_Angle"] = PLANE
    return path


def test_prisma_joins_its_detectors(tmp_path):
    cube = open_cube(write_prisma(tmp_path / "a.he5", "L2D"))
    order = np.argsort(cube.bands.wavelength)
    assert_allclose(cube.bands.wavelength[order], CENTRES)
    assert_allclose(decode_cube(cube)[order], VALUES, atol=1e-5)
    assert_allclose(cube.geometry["incidence"].read(FULL_WINDOW), PLANE)


def test_prisma_pixel_of_zeros_is_missing(tmp_path):
    with h5py.File(write_prisma(tmp_path / "a.he5", "L2C"), "a") as file:
        for detector in ("VNIR", "SWIR"):
            file[f"HDFEOS/SWATHS/PRS_L2C_HCO/Data Fields/{detector}_Cube"][1, :, 2] = 0
    is_missing = np.isnan(decode_cube(open_cube(tmp_path / "a.he5")))
    assert is_missing[:, 1, 2].all()
    assert is_missing.sum() == 12


def test_prisma_rejects_variable(tmp_path):
    with pytest.raises(InputError, match="holds one cube"):
        open_cube(write_prisma(tmp_path / "a.he5", "L2C"), variable="SWIR_Cube")


def test_prisma_level_1_raises(tmp_path):
    with pytest.raises(InputError, match=r"PRISMA's L1 .* radiance"):
        open_cube(write_prisma(tmp_path / "b.he5", "L1"))


def write_enmap(directory, level="L2A", **angles):
    bands = "".join(
        f"<bandID><wavelengthCenterOfBand>{wavelength}</wavelengthCenterOfBand><GainOfBand>1e-4</GainOfBand></bandID>"
        for wavelength in CENTRES * 1000
    )
    geometry = "".join(f"<{name}><center>{value}</center></{name}>" for name, value in angles.items())
    text = f"<level_X><specific>{geometry}<bandCharacterisation>{bands}</bandCharacterisation></specific></level_X>"
    (directory / f"{level}-METADATA.XML").write_text(text)
    return files.write_geotiff(directory / f"{level}-SPECTRAL_IMAGE.TIF", COUNTS)


def test_enmap_cube_is_read_with_metadata(tmp_path):
    cube = open_cube(write_enmap(tmp_path, sunElevationAngle=30))
    assert_allclose(decode_cube(cube), VALUES, atol=1e-7)
    assert cube.geometry["incidence"].value == 60


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        ({"acrossOffNadirAngle": -20}, 20),
        ({"acrossOffNadirAngle": 45, "alongOffNadirAngle": -45}, np.degrees(np.arccos(3**-0.5))),  # a cube's diagonal
        ({"acrossOffNadirAngle": -20, "viewingZenithAngle": 22.1}, 22.1),
    ],
)
def test_enmap_emergence_is_read(tmp_path, angles, expected):
    assert open_cube(write_enmap(tmp_path, **angles)).geometry["emergence"].value == pytest.approx(expected)


def test_enmap_metadata_without_image_names_image(tmp_path):
    write_enmap(tmp_path).unlink()
    with pytest.raises(InputError, match=r"L2A-SPECTRAL_IMAGE\.TIF"):
        open_cube(tmp_path / "L2A-METADATA.XML")


def test_enmap_level_1_raises(tmp_path):
    with pytest.raises(InputError, match="radiance"):
        open_cube(write_enmap(tmp_path, "L1C"))


@pytest.mark.parametrize(("version", "group"), [(2, None), (3, "scene/l2")])
def test_zarr_cube_is_read_with_metadata(tmp_path, version, group):
    values = np.where(VALUES < 0.1, np.nan, VALUES)
    coords = {"wavelength": CENTRES, "lat": (("y", "x"), PLANE), "time": np.datetime64("2020-02-03T04:05:06")}
    packing = {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -5, "chunks": (4, 3, 5)}
    dataset = xr.Dataset({"refl": (("wavelength", "y", "x"), values)}, coords)
    dataset.to_zarr(
        tmp_path / "a.zarr", group=group, zarr_format=version, consolidated=False, encoding={"refl": packing}
    )
    cube = open_cube(tmp_path / "a.zarr")
    assert_allclose(decode_cube(cube), values, atol=1e-7)
    assert_allclose(cube.geometry["latitude"].read(FULL_WINDOW), PLANE)
    assert cube.observation == {"time": "2020-02-03T04:05:06"}


def make_omega_data(spectra, centres, name="ORB0041_1", orbit=41, shape=(40, 32), summation=1):
    """Stand in for omegapy: `cube_rf0` has every channel, and `cube_rf` lacks SWIR-C's first eight."""
    lam0, cube_rf0 = np.linspace(0.1, 0.3, 352), np.full((*shape, 352), 0.3)
    channels = 98 + np.arange(len(centres))
    lam0[channels], cube_rf0[..., channels] = centres, np.resize(spectra, (*shape, len(centres)))
    corrected = {"lam": lam0[channels[6:]], "cube_rf": cube_rf0[..., channels[6:]]}
    uncorrected = {"lam0": lam0, "cube_rf0": cube_rf0 / 1.1, "ic0": {"C": np.arange(96, 224)}}
    return SimpleNamespace(
        name=name, orbit=orbit, nscan=shape[0], npixel=shape[1], summation=summation, **corrected, **uncorrected
    )


def test_omegapy_first_channels_are_restored(polar_model, unseen):
    omega = make_omega_data(unseen.spectra.values, unseen.wavelength.values)
    control = np.resize(unseen.spectra.values, (40, 32, 184))[28:36]
    expected = grsir.map_cube(polar_model, control, wavelengths=unseen.wavelength.values)
    maps = grsir.map_cube(polar_model, omega)
    assert np.mean(maps.quality[28:36] == 0) > 0.8
    assert_allclose(maps.co2_grain_um[28:36], expected.co2_grain_um, rtol=1e-3)
    assert (maps.quality[:28] == 1).all()


@pytest.mark.parametrize(
    ("name", "orbit", "width", "summation", "first_line", "columns"),
    [
        ("ORB0041_0", 41, 16, 1, 192, []),
        ("ORB0041_A", 41, 64, 1, 14, []),
        ("ORB0510_0", 510, 128, 4, 6, []),
        ("ORB0511_2", 511, 128, 2, 3, range(80, 96)),
        ("ORB2124_2", 2124, 128, 4, 1, range(64, 128)),
    ],
)
def test_omegapy_mask_is_applied(name, orbit, width, summation, first_line, columns):
    omega = make_omega_data(VALUES[:, 0, 0], CENTRES, name, orbit, (first_line + 6, width), summation)
    lines, samples = np.isfinite(decode_cube(open_cube(omega))[0]).nonzero()
    assert set(lines) == {first_line, first_line + 1}
    assert set(range(width)) - set(samples) == set(columns)
    assert np.isfinite(omega.cube_rf).all()


def test_band_mismatch_in_memory_advises_python_call(polar_model, unseen):
    omega = make_omega_data(unseen.spectra.values[:, :80], unseen.wavelength.values[:80])
    with pytest.raises(InputError, match=r"`like=` to `grsir\.simulate\(\)` and `grsir\.train\(\)`"):
        grsir.map_cube(polar_model, omega)
