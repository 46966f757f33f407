"""Write a benchmark input to the current directory. Usage: python inputs.py FUNCTION JSON_ARGUMENTS

The inputs are synthetic, except for the spectra of `write_real_cube`.
"""

import json
import sys
from functools import cache
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import rasterio

import grsir
from grsir.core.cube import Bands
from grsir.io.tables import database_writing

CRS = "+proj=stere +lat_0=-90 +R=3376200 +units=m"
ICY_MOONS = Path(__file__).resolve().parents[3] / "shared/data/real/icy_moons"
OMEGA_BAND_COUNT = 184
POOL_SIZE = 20_000  # distinct spectra of the surface, and as many of the ground
FILL_VALUE = 65535
MAX_ANGLE = 70  # degrees, of the real pixels that are tiled


def make_bands(band_count):
    """Return evenly spaced bands, or None for the recipe's own."""
    if band_count == OMEGA_BAND_COUNT:
        return None
    return Bands(np.linspace(1, 3.9, band_count), np.full(band_count, 0.01), np.ones(band_count, bool))


@cache
def simulate_pool(band_count=OMEGA_BAND_COUNT, recipe=None, noise_scale=1):
    """Return wavelengths, and spectra of the surface and then of the ground, each with its own gain, tilt and noise."""
    bands = make_bands(band_count)
    database = grsir.simulate(recipe, like=bands, wavelengths=(0.5, 4.2) if bands else None, samples=POOL_SIZE, seed=99)
    database = database.isel(sample=np.resize(np.arange(database.sizes["sample"]), POOL_SIZE))
    rng, wavelength = np.random.default_rng(0), database.wavelength.values
    gain = np.exp(rng.normal(0, 0.05, (POOL_SIZE, 1)) + rng.normal(0, 0.02, (POOL_SIZE, 1)) * (wavelength - 1.8))
    noise = noise_scale * rng.normal(size=database.spectra.shape) * database.noise.values
    ground = database.background.values[rng.integers(2, size=POOL_SIZE)]
    return wavelength, np.vstack([database.spectra.values * gain + noise, ground * gain + noise]).astype("float32")


def write_model(recipe=None, indices=1, band_count=OMEGA_BAND_COUNT):
    grsir.train(grsir.simulate(recipe, like=make_bands(band_count)), indices=indices).save("model.npz")


def write_database(samples):
    database_writing.write_database(grsir.simulate(samples=samples, seed=1), "db.nc")


def write_cube(
    lines,
    samples,
    *,
    path="cube.img",
    layout="bil",
    dtype="float32",
    band_count=OMEGA_BAND_COUNT,
    recipe=None,
    noise_scale=1,
    fill_fraction=0.0,
    ground_fraction=0.0,
    gap_fraction=0.0,
    spike_fraction=0.0,
    missing_fraction=0.0,
    has_dead_band=False,
    is_foreign=False,
):
    """Write a cube of spectra drawn from the pool.

    A gap or a spike corrupts one random band of a pixel. `missing_fraction` is a fraction of the values, and the
    others are fractions of the pixels. `is_foreign` adds three absorption bands that no recipe's material has.
    """
    wavelength, spectra = simulate_pool(band_count, recipe, noise_scale)
    rng, spectra = np.random.default_rng(lines), spectra.copy()
    rows = rng.integers(POOL_SIZE, size=(lines, samples)) + POOL_SIZE * (rng.random((lines, samples)) < ground_fraction)
    rows[:, : int(fill_fraction * samples)] = -1
    for fraction, error in ((gap_fraction, np.nan), (spike_fraction, 0.5)):
        corrupted = np.flatnonzero(rng.random(len(spectra)) < fraction)
        spectra[corrupted, rng.integers(band_count, size=len(corrupted))] += error
    if missing_fraction:
        spectra[rng.random(spectra.shape) < missing_fraction] = np.nan
    if is_foreign:
        for centre in (1.2, 1.75, 2.25):
            spectra *= 1 - 0.5 * np.exp(-(((wavelength - centre) / 0.1) ** 2))
    spectra = np.vstack([spectra, np.full((1, band_count), FILL_VALUE, "float32")])
    if has_dead_band:
        spectra[:, 60] = np.nan
    if dtype == "int16":
        spectra = np.round(np.minimum(spectra, 3) * 1e4).astype(dtype)
    writer = {".img": write_envi, ".tif": write_geotiff, ".nc": write_netcdf}[Path(path).suffix]
    writer(Path(path), spectra, rows, wavelength, layout)


def write_archive(cube_count):
    for index in range(cube_count):
        write_cube(128, 64, path=f"cube{index}.img")


def write_column_wavelengths(samples):
    """Write band centres with a parabolic smile of 3 nm. The cube's spectra are not shifted to match."""
    wavelength = grsir.simulate(samples=1).wavelength.values
    np.save("centres.npy", wavelength[:, None] + 0.003 * np.linspace(-1, 1, samples) ** 2)


def write_real_cube(lines, samples, path="cube.img"):
    """Tile the well-lit pixels of a Cassini VIMS cube of Enceladus, as reflectance factors, with their artefacts."""
    source = ICY_MOONS / "C1711573513_1_ir.cub"
    with rasterio.open(source) as cube, rasterio.open(ICY_MOONS / "C1711573513_1_geometry.img") as geometry:
        angles = dict(zip(geometry.descriptions, geometry.read(), strict=True))
        incidence, emergence = angles["incidence"], angles["emission"]
        is_lit = (incidence < MAX_ANGLE) & (emergence < MAX_ANGLE)
        spectra = (cube.read()[:, is_lit] / np.cos(np.radians(incidence[is_lit]))).T.astype("float32")
    rows = np.resize(np.arange(len(spectra)), (lines, samples))
    write_envi(Path(path), spectra, rows, grsir.open_cube(source).bands.wavelength, "bil")


def write_real_model():
    """Train as `run` does on the real spectra, at one geometry, since the tiled cube has no angles."""
    Path("training").mkdir()
    write_real_cube(20, 32, "training/cube.img")
    reading = {"quantity": "reflectance", "incidence": 40, "emergence": 40}
    (model,) = grsir.run("training/cube.img", "training/run", recipe="water_ice", **reading).models.values()
    model.save("model.npz")


def write_envi(path, spectra, rows, wavelength, layout):
    """Write the cube whose pixel (line, sample) is ``spectra[rows[line, sample]]``."""
    with path.open("wb") as file:
        if layout == "bsq":
            file.writelines(np.ascontiguousarray(band)[rows] for band in spectra.T)
        else:
            file.writelines(
                np.ascontiguousarray(spectra[line].T if layout == "bil" else spectra[line]) for line in rows
            )
    encoding = "data type = 2\nreflectance scale factor = 10000" if spectra.dtype == "int16" else "data type = 4"
    path.with_suffix(".hdr").write_text(
        f"ENVI\nlines = {len(rows)}\nsamples = {rows.shape[1]}\nbands = {len(wavelength)}\n{encoding}\n"
        f"interleave = {layout}\nbyte order = 0\nwavelength = {{{', '.join(map(str, wavelength))}}}\n"
        "map info = {Polar Stereographic, 1, 1, 0, 0, 100, 100}\n"
        f"coordinate system string = {{{rasterio.CRS.from_string(CRS).to_wkt()}}}\n"
    )


def write_geotiff(path, spectra, rows, wavelength, layout):
    shape = {"height": len(rows), "width": rows.shape[1], "count": len(wavelength), "dtype": spectra.dtype}
    storage = {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus", "tiled": "tiles" in layout}
    step = 512 if layout == "large tiles" else 256
    storage |= {"blockxsize": step, "blockysize": step} if storage["tiled"] else {}
    with rasterio.open(path, "w", crs=CRS, transform=rasterio.Affine.scale(100, -100), **shape, **storage) as file:
        for band, centre in enumerate(wavelength, 1):
            file.update_tags(band, wavelength=centre)
        for top in range(0, len(rows), step):
            block = spectra[rows[top : top + step]]
            file.write(block.transpose(2, 0, 1), window=((top, top + len(block)), (0, file.width)))


def write_netcdf(path, spectra, rows, wavelength, layout):
    chunks = (23, min(64, len(rows)), 256)
    storage = {"zlib": True, "complevel": 1, "chunksizes": chunks} if layout == "chunks" else {}
    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip(("wavelength", "y", "x"), (len(wavelength), *rows.shape), strict=True):
            file.createDimension(name, size)
        file.createVariable("wavelength", "f8", ("wavelength",))[:] = wavelength
        variable = file.createVariable("Reflectance", "f4", ("wavelength", "y", "x"), **storage)
        for first in range(0, len(wavelength), chunks[0]):
            variable[first : first + chunks[0]] = spectra.T[first : first + chunks[0]][:, rows]


def write_maps():
    """Write two maps of the cube, which overlap by half."""
    lines = grsir.open_cube("cube.img").lines
    for name, span in (("a.tif", slice(0, 2 * lines // 3)), ("b.tif", slice(lines // 3, lines))):
        window = span, slice(None)
        grsir.write_map("model.npz", "cube.img", name, window=window, targets="co2_grain_um", quantity="reflectance")


def write_spectra_table(spectrum_count):
    wavelength, spectra = simulate_pool()
    table = pd.DataFrame(spectra[:spectrum_count].T, pd.Index(wavelength, name="wavelength_um"))
    table.add_prefix("site_").to_csv("spectra.csv", float_format="%.5f")


def write_spectrometer_files(file_count):
    """Write one spectrum to each file, sampled more finely than the model's bands, and the true sizes of ten."""
    fine_bands = Bands(np.arange(0.94, 4.2, 0.002), np.full(1630, 0.002), np.ones(1630, bool))
    database = grsir.simulate(like=fine_bands, wavelengths=(0.9, 4.3), samples=file_count, seed=2)
    Path("files").mkdir()
    for index, spectrum in enumerate(database.spectra.values):
        table = np.column_stack([database.wavelength, spectrum])
        np.savetxt(f"files/{index}.txt", table, "%.5f", "\t", header="wavelength_um\treflectance", comments="")
    rows = (f"files/{index}.txt,{size:.0f}\n" for index, size in enumerate(2 * database.co2_grain_um.values[:10]))
    Path("truth.csv").write_text("file,co2_grain_um\n" + "".join(rows))


def write_curves(n, p):
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 50)
    X = rng.normal(size=(n, p))
    Y = X[:, :3] @ [np.cos(3 * times), np.sin(6 * times), 2 * times] + rng.normal(0, 0.5, (n, 50))
    for name, table, header in (("x.csv", X, [f"x{j}" for j in range(p)]), ("y.csv", Y, times)):
        np.savetxt(name, table, "%.5f", ",", header=",".join(map(str, header)), comments="")


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
