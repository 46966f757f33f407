"""Mosaics on any body and in any projection, checked against pyproj alone."""

import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine

import grsir
from grsir.core.cube import Grid
from grsir.io.maps.files import read_layout
from synthetic_maps import (
    RADIUS,
    compute_centres,
    compute_south_lonlat,
    compute_swath_xy,
    make_polar_grid,
    read_layers,
    write_synthetic_map,
)

BODIES = {"Mars": 49900, "Enceladus": 60200, "Ganymede": 50300, "Moon": 30100, "Ceres": 200000100, "Earth": 39900}
# The offsets of the IAU codes of geographic, equirectangular, sinusoidal, Mollweide and Robinson maps.
GLOBAL_CODE_OFFSETS = [0, 10, 15, 20, 25, 40, 45, 50, 55]
EARTH_CODES = ["EPSG:4326", "EPSG:4087", "EPSG:6933", "EPSG:8857"]


def transform(source, target, x, y):
    return np.array(pyproj.Transformer.from_crs(source, target, always_xy=True).transform(x, y))


def measure_area_and_centroid(path, plane):
    """Measure the valid pixels of a map on an equal-area `plane`.

    Each is measured across its middle half. One that a pole or a limb cuts is split into quarters, recursively.
    """
    with rasterio.open(path) as raster:
        centres = np.array(np.nonzero(np.isfinite(raster.read(1)))) + 0.5
        t, crs = raster.transform, raster.crs.to_wkt()
    cross, quarters = np.array([[[-1, 1, 0, 0], [0, 0, -1, 1]], [[-1, -1, 1, 1], [-1, 1, -1, 1]]])[..., None] / 4
    areas, positions = [], []
    for side in (1, 1 / 2, 1 / 4, 1 / 8):
        lines, samples = centres[:, None] + side * cross
        points = transform(crs, plane, t.c + t.a * samples + t.b * lines, t.f + t.d * samples + t.e * lines)
        is_on_body = np.isfinite(points).all(axis=0)
        points = points[:, :, is_on_body.all(axis=0)]
        down, across = points[:, 1] - points[:, 0], points[:, 3] - points[:, 2]
        areas.append(4 * abs(down[0] * across[1] - down[1] * across[0]))
        positions.append(points.mean(axis=1))
        centres = (centres[:, None, is_on_body.any(axis=0) & ~is_on_body.all(axis=0)] + side * quarters).reshape(2, -1)
        if not centres.size:
            break
    return np.hstack(areas).sum(), np.average(np.hstack(positions), axis=1, weights=np.hstack(areas))


def write_random_map(rng, path):
    """Write a random swath or grid. Return a CRS for its mosaic, an equal-area plane, the pixel size and the truth."""
    body = rng.choice(list(BODIES))
    lonlat = pyproj.CRS("EPSG:4326" if body == "Earth" else f"IAU_2015:{BODIES[body]}")
    radii = f"+a={lonlat.ellipsoid.semi_major_metre} +b={lonlat.ellipsoid.semi_minor_metre}"
    lon = rng.choice([rng.uniform(0, 360), 0, 180], p=[0.7, 0.15, 0.15])
    lat = rng.choice([np.degrees(np.arcsin(rng.uniform(-1, 1))), rng.uniform(-90, -80), 90], p=[0.8, 0.15, 0.05])
    plane = f"+proj=laea +lon_0={lon} +lat_0={lat} {radii}"
    pixel = lonlat.ellipsoid.semi_major_metre * 10 ** rng.uniform(-2.5, -2)
    shape, heading = rng.integers(40, 70, 2), rng.uniform(0, 360)
    dropped = rng.random(shape[0]) < 0.08
    value = np.where(dropped[:, None], np.nan, np.ones(shape))
    quality = np.isnan(value).astype(int)

    kind = rng.choice(["zeros", "missing", "omitted", "rotated grid", "cylindrical grid"])
    if kind.endswith("grid"):
        cos, sin = pixel * np.cos(np.radians(heading)), pixel * np.sin(np.radians(heading))
        grid = Grid(Affine(cos, sin, -20 * (cos + sin), sin, -cos, 20 * (cos - sin)), plane)
        if kind == "cylindrical grid" and abs(lat) < 60:  # with longitudes from 0 to 360
            metres = lonlat.ellipsoid.semi_major_metre * np.pi / 180
            unit, crs = (1, lonlat) if rng.random() < 0.5 else (metres, f"+proj=eqc {radii}")
            size = pixel / metres * unit
            grid = Grid(Affine(size, 0, lon * unit - 20 * size, 0, -size, lat * unit + 20 * size), crs)
        write_synthetic_map(
            path, value, quality=quality, grid=Grid(grid.transform, pyproj.CRS(grid.crs_wkt).to_wkt()), body=None
        )
        truth = measure_area_and_centroid(path, plane)
    else:
        x, y = compute_swath_xy(*shape, pixel, heading, bend=rng.uniform(0, 0.2))
        truth = (~dropped).sum() * shape[1] * pixel**2, np.array([x[~dropped].mean(), y[~dropped].mean()])
        positions = transform(plane, lonlat, x, y)
        positions[0] %= 360
        positions[:, dropped] = 0 if kind == "zeros" else np.nan
        lines = ~dropped if kind == "omitted" else np.s_[:]
        write_synthetic_map(path, value[lines], quality=quality[lines], lonlat=positions[:, lines], body=body)

    choices = (
        EARTH_CODES if body == "Earth" else [f"IAU_2015:{BODIES[body] + number}" for number in GLOBAL_CODE_OFFSETS]
    )
    polar = ("EPSG:3031", "EPSG:3413") if body == "Earth" else [f"IAU_2015:{BODIES[body] + n}" for n in (35, 30)]
    local = f"+proj={rng.choice(['ortho', 'tmerc', 'aeqd'])} +lon_0={lon + 15} +lat_0={0.9 * lat} {radii}"
    return rng.choice([None, local, polar[int(lat > 0)], *choices]), plane, pixel, truth


def measure_mosaic_errors(seed, directory):
    """Return the errors of a random mosaic: relative, of its area and that of `stats`; in pixels, of its centroid."""
    crs, plane, pixel, (area, centroid) = write_random_map(np.random.default_rng(seed), directory / "map.tif")
    grsir.mosaic(directory / "map.tif", directory / "mosaic.tif", crs=crs, overwrite=True)
    mosaic_area, mosaic_centroid = measure_area_and_centroid(directory / "mosaic.tif", plane)
    measured = grsir.region_stats(directory / "map.tif")["area_km2"][0] * 1e6
    return abs(mosaic_area / area - 1), abs(measured / area - 1), np.hypot(*(mosaic_centroid - centroid)) / pixel


# The last four have edges along the mosaic's rows (66, 442, 886), or a row of pixels that the pole cuts (197).
@pytest.mark.parametrize("seed", [*range(10), 66, 442, 886, 197])
def test_mosaic_conserves_area_and_centroid(tmp_path, seed):
    mosaic_area, measured_area, centroid = measure_mosaic_errors(seed, tmp_path)
    assert mosaic_area < 0.03
    assert measured_area < 0.01
    assert centroid < 1


def write_greenland_swath(path, body):
    """Write a swath of 400 km²."""
    plane = "+proj=laea +lon_0=-45 +lat_0=72 +ellps=WGS84"
    return write_synthetic_map(
        path, np.ones((20, 20)), lonlat=transform(plane, 4326, *compute_swath_xy(20, 20, 1000, 20)), body=body
    )


def test_swath_uses_stored_or_requested_body(tmp_path, cli):
    earth, unlabelled, output = (
        write_greenland_swath(tmp_path / "a.nc", "Earth"),
        write_greenland_swath(tmp_path / "b.tif", None),
        tmp_path / "m.tif",
    )
    assert grsir.region_stats(earth)["area_km2"][0] == pytest.approx(400, rel=1e-3)
    assert grsir.region_stats(unlabelled, body="earth")["area_km2"][0] == pytest.approx(400, rel=1e-3)
    for arguments in [
        (earth,),
        (unlabelled, "--body", "EARTH"),
        (unlabelled, earth),
        (unlabelled, "--crs", "EPSG:3413"),
    ]:
        cli("mosaic", *arguments, "-o", output, "--overwrite")
        assert read_layout(output).body == "Earth"
        assert grsir.region_stats(output)["area_km2"][0] == pytest.approx(400, rel=0.02)


@pytest.mark.parametrize("command", ["stats", "mosaic"])
def test_missing_or_wrong_body_is_refused(tmp_path, cli, command):
    arguments = command, "-o", tmp_path / ("new.csv" if command == "stats" else "new.tif")
    unlabelled = write_greenland_swath(tmp_path / "a.tif", None)
    projected = write_synthetic_map(tmp_path / "b.tif", np.ones((4, 4)), grid=make_polar_grid(4, 1000))
    assert "--body Mars" in cli(*arguments, unlabelled, fails=True).output
    assert "Enceladus" in cli(*arguments, unlabelled, "--body", "Enceladas", fails=True).output
    assert "is on Mars" in cli(*arguments, projected, "--body", "Earth", fails=True).output


def test_maps_of_different_bodies_are_refused(tmp_path, cli):
    earth, mars = write_greenland_swath(tmp_path / "a.tif", "Earth"), write_greenland_swath(tmp_path / "b.tif", "Mars")
    assert "one body" in cli("mosaic", earth, mars, "-o", tmp_path / "new.tif", fails=True).output


@pytest.mark.parametrize("code", [49901, 49902, 49911, 49912, 49936, 49937])
def test_unstorable_crs_is_refused_with_an_alternative(tmp_path, code):
    path = write_synthetic_map(tmp_path / "a.tif", np.ones((4, 4)), grid=make_polar_grid(4, 1000))
    with pytest.raises(grsir.InputError, match=f'crs="IAU_2015:{code // 5 * 5}"'):
        grsir.mosaic(path, tmp_path / "mosaic.tif", crs=f"IAU_2015:{code}")


@pytest.mark.parametrize("fill", [(0, 0), (-1, -1), (0, -90), (-999, -999)])
@pytest.mark.parametrize("scans", [np.s_[25], np.s_[0], np.s_[10:13], np.s_[:, 7]])
def test_fill_positions_do_not_affect_neighbours(tmp_path, fill, scans):
    lonlat, value = np.array(compute_south_lonlat(*compute_swath_xy(50, 50, 1000, 30, (2e5, 3e5)))), np.ones((50, 50))
    lonlat[0][scans], lonlat[1][scans], value[scans] = *fill, np.nan
    path = write_synthetic_map(tmp_path / "a.tif", value, quality=np.isnan(value), lonlat=lonlat)
    layout = grsir.mosaic(path, tmp_path / "mosaic.tif")
    assert max(layout.lines, layout.samples) < 75
    assert np.nansum(read_layers(tmp_path / "mosaic.tif", "grain_um")[0]) == pytest.approx(np.nansum(value), rel=0.01)


def test_full_disc_mosaic_has_no_holes(tmp_path):
    """Its pixels are twice as tall as they are wide, and stretch toward the limb."""
    up, right = np.meshgrid(np.arange(-1.2, 1.2, 0.1) + 0.013, np.arange(-1.2, 1.2, 0.05) + 0.007, indexing="ij")
    view = "+proj=ortho +lat_0=-20 +lon_0=30 +R=252100"
    lonlat = transform(view, "IAU_2015:60200", 252100 * right, 252100 * up)
    sky = ~np.isfinite(lonlat[0])
    path = write_synthetic_map(
        tmp_path / "disc.tif", np.where(sky, np.nan, 1), quality=sky, lonlat=lonlat, body="Enceladus"
    )
    assert grsir.region_stats(path)["area_km2"][0] == pytest.approx(2 * np.pi * 252.1**2, rel=0.15)
    grsir.mosaic(path, tmp_path / "mosaic.tif", crs=view, resolution=3000)
    value, x, y = read_layers(tmp_path / "mosaic.tif", "grain_um")
    assert np.isfinite(value[np.hypot(x, y) < 0.93 * 252100]).all()


def test_x_past_the_seam_wraps(tmp_path):
    wkt, degree = pyproj.CRS("IAU_2015:49910").to_wkt(), RADIUS * np.pi / 180
    east, west = (
        write_synthetic_map(
            tmp_path / f"{lon}.tif", np.ones((8, 20)), grid=Grid(Affine(degree, 0, lon * degree, 0, -degree, 0), wkt)
        )
        for lon in (200, -160)
    )
    assert grsir.mosaic(east, tmp_path / "alone.tif").grid.transform.almost_equals(read_layout(east).grid.transform)
    for crs in (None, "IAU_2015:49900"):
        grsir.mosaic([east, west], tmp_path / "both.tif", crs=crs, overwrite=True)
        assert np.array_equal(read_layers(tmp_path / "both.tif", "count")[0], np.full((8, 20), 2))


def test_map_outside_the_projection_is_refused(tmp_path, cli):
    grid, output = make_polar_grid(40, 10_000), tmp_path / "mosaic.tif"
    cap = write_synthetic_map(tmp_path / "cap.tif", np.ones((40, 40)), grid=grid)
    message = cli("mosaic", cap, "-o", output, "--crs", "IAU_2015:49965", fails=True).output  # a hemisphere's view
    assert "outside the projection" in message
    assert 45 <= float(message.partition(" %")[0].split()[-1]) <= 55
    assert not output.exists()


def test_map_smaller_than_a_mosaic_pixel_is_refused(tmp_path, cli):
    grid, output = make_polar_grid(40, 10_000), tmp_path / "mosaic.tif"
    cap = write_synthetic_map(tmp_path / "cap.tif", np.ones((40, 40)), grid=grid)
    speck = write_synthetic_map(
        tmp_path / "speck.tif", np.ones((2, 2)), grid=Grid(Affine(10, 0, 100, 0, -10, 100), grid.crs_wkt)
    )
    assert "speck.tif falls between" in cli("mosaic", cap, speck, "-o", output, "--resolution", 1e4, fails=True).output
    assert not output.exists()


def test_foreign_pixels_may_lie_outside_the_projection(tmp_path):
    grid = make_polar_grid(40, 10_000)
    near_side = np.where(compute_centres(grid, (40, 40))[1] > 0, 1, np.nan)
    path = write_synthetic_map(tmp_path / "cap.tif", near_side, grid=grid)
    grsir.mosaic(path, tmp_path / "mosaic.tif", crs="IAU_2015:49965", resolution=500)
    assert np.isfinite(read_layers(tmp_path / "mosaic.tif", "grain_um")[0]).any()


def test_fill_around_a_global_map_hides_no_data(tmp_path):
    """The corners of a sinusoidal map extend to longitudes that its other end shows."""
    pixel = 2 * np.pi * RADIUS / 1200
    grid = Grid(Affine(pixel, 0, -600 * pixel, 0, -pixel, 200 * pixel), pyproj.CRS("IAU_2015:49920").to_wkt())
    x, y = compute_centres(grid, (80, 1200))
    sky = abs(x) > np.pi * RADIUS * np.cos(y / RADIUS)
    path = write_synthetic_map(tmp_path / "a.tif", np.where(sky, np.nan, 1), quality=sky, grid=grid)
    grsir.mosaic(path, tmp_path / "mosaic.tif", crs="IAU_2015:49900", resolution=1)
    value, lon, lat = read_layers(tmp_path / "mosaic.tif", "grain_um")
    assert np.isfinite(value[(lat > 37) & (lat < 59) & (abs(lon) < 178)]).all()


QUANTIZERS = {
    "repeated lines": lambda lonlat: lonlat[:, 1::3].repeat(3, axis=1),
    "blocks": lambda lonlat: lonlat[:, 1::3, 1::3].repeat(3, axis=1).repeat(3, axis=2),
    "rounded": lambda lonlat: (lonlat * 20).round() / 20,  # to 3 km of latitude
}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize(("lat", "lines"), [(-20, np.r_[:60]), (-80, np.r_[:60]), (-20, np.r_[:24, 36:60])])
def test_quantized_positions_conserve_area(tmp_path, caplog, quantizer, lat, lines):
    plane, (x, y) = f"+proj=laea +lon_0=40 +lat_0={lat} +R={RADIUS}", compute_swath_xy(60, 48, 1000, 30)
    lonlat = QUANTIZERS[quantizer](transform(plane, "IAU_2015:49900", x, y))[:, lines]
    path = write_synthetic_map(tmp_path / "a.tif", 1e5 + x[lines], lonlat=lonlat)
    assert grsir.region_stats(path)["area_km2"][0] == pytest.approx(48 * lines.size, rel=0.03)
    grsir.mosaic(path, tmp_path / "mosaic.tif", crs=plane, resolution=500)
    value, x, _ = read_layers(tmp_path / "mosaic.tif", "grain_um")
    assert np.isfinite(value).sum() / 4 == pytest.approx(48 * lines.size, rel=0.03)
    assert (
        np.nanmean(abs(value - 1e5 - x)) < 400
    )  # each value is its pixel's true x; nearest-neighbour sampling alone costs 240 m
    assert "no position" not in caplog.text
