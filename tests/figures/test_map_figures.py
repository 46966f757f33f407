"""Figures of synthetic maps, checked by the colours that they render."""

import numpy as np
import pytest
import xarray as xr
from affine import Affine
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm, to_rgb
from matplotlib.figure import Figure
from PIL import Image

from grsir import InputError
from grsir.core.cube import Grid
from grsir.core.flags import IMPUTED, OUT_OF_DISTRIBUTION, POOR_FIT
from grsir.figures.maps import (
    add_legend,
    map_figure,
    maps_figure,
    plot_misfit,
    plot_quality,
    plot_reduced_chi2,
    plot_terrain,
    plot_uncertainty,
    plot_value,
)
from synthetic_maps import (
    LONLAT,
    SOUTH,
    compute_centres,
    compute_south_lonlat,
    compute_swath_xy,
    make_polar_grid,
    write_synthetic_map,
    write_terrain_map,
)

RAMP = np.geomspace(10, 1000, 400).reshape(20, 20)
GRID = make_polar_grid(20, 20_000)
QUADRANT_GRID = make_polar_grid(2, 1000)
QUADRANT_POINTS = [(-700, 550), (700, 550), (-700, -550), (700, -550)]  # in row-major order, and off the graticule
QUADRANT_VALUES = np.array([[0.01, 0.02], [0.03, 0.04]])
FLOAT32_EPSILON = np.finfo(np.float32).eps


def render_colours(ax, points):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    columns, rows = ax.transData.transform(points).astype(int).T
    return np.asarray(canvas.buffer_rgba())[-rows, columns, :3] / 255


def get_legend_colours(figure):
    add_legend(figure)
    return {patch.get_label(): patch.get_facecolor()[:3] for patch in figure.legends[0].get_patches()}


def get_x_ticks(ax):
    return {label.get_text(): x for label, x in zip(ax.get_xticklabels(), ax.get_xticks(), strict=True)}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def ramp_map(tmp_path_factory):
    return write_synthetic_map(tmp_path_factory.mktemp("ramp") / "map.tif", RAMP, grid=GRID, name=r"cost $\oops$")


@pytest.fixture(scope="module")
def polar_axes(tmp_path_factory):
    ax = Figure().subplots()
    with xr.open_dataset(write_synthetic_map(tmp_path_factory.mktemp("polar") / "map.nc", RAMP, grid=GRID)) as dataset:
        plot_value(ax, dataset)
    return ax


@pytest.fixture(scope="module")
def terrain_map(tmp_path_factory):
    layers = {"misfit": QUADRANT_VALUES, "reduced_chi2": 100 * QUADRANT_VALUES}
    path = tmp_path_factory.mktemp("terrain") / "map.nc"
    return write_terrain_map(path, [[1, 2], [3, np.nan]], 5, grid=QUADRANT_GRID, **layers)


def test_plot_value_positions_rotated_map_and_masked_pixel(tmp_path, ax):
    grid = Grid(Affine(8660, 5000, 1e5, 5000, -8660, 4e5), SOUTH)
    value = np.full((5, 8), 10.0)
    value[1, 6], value[3, 5] = 1000, np.nan
    image = plot_value(ax, write_synthetic_map(tmp_path / "map.tif", value, grid=grid), limits=(10, 1000))
    x, y = compute_centres(grid, value.shape)
    colours = render_colours(ax, [(x[1, 6], y[1, 6]), (x[3, 5], y[3, 5])])
    np.testing.assert_allclose(colours, [image.cmap(1.0)[:3], to_rgb("#d0d0d0")], atol=0.02)


def test_plot_value_uses_scale_and_units_of_layer(polar_axes):
    image = polar_axes.images[-1]
    assert isinstance(image.norm, LogNorm)
    assert image.colorbar.ax.get_ylabel() == "grain_um (µm)"


def test_meridian_ticks_match_projection(polar_axes):
    offset = 200_000 * np.tan(np.radians(30))
    assert get_x_ticks(polar_axes) == pytest.approx({"210°E": -offset, "180°E": 0, "150°E": offset}, abs=200)


def test_parallel_label_lies_on_its_parallel(polar_axes):
    label = next(text for text in polar_axes.texts if text.get_text() == "88°S")
    assert compute_south_lonlat(*label.get_position())[1] == pytest.approx(-88, abs=0.01)


def test_scale_bar_has_labelled_length(polar_axes):
    (bar,) = polar_axes.artists
    kilometres = float(bar.txt_label.get_text().removesuffix(" km"))
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(kilometres / 400, rel=1e-3)


def test_meridians_are_labelled_on_frame_past_pole(tmp_path, ax):
    grid = Grid(Affine(18, 0, -180, 0, -1, -70.5), LONLAT)
    plot_value(ax, write_synthetic_map(tmp_path / "map.tif", RAMP, grid=grid))
    ticks = get_x_ticks(ax)
    assert len(ticks) > 3
    assert all(label == f"{round(x) % 360}°E" for label, x in ticks.items())


@pytest.mark.parametrize(("scale", "expected"), [("log", 25), ("linear", (125 - 80) / 2)])
def test_plot_uncertainty_draws_half_width(tmp_path, ax, scale, expected):
    path = write_synthetic_map(tmp_path / "map.tif", [[100, 100]], factor=1.25, scale=scale)
    # Subtracting 1 from 1.25 magnifies the rounding fivefold.
    np.testing.assert_allclose(plot_uncertainty(ax, path).get_array(), expected, rtol=20 * FLOAT32_EPSILON)


def test_plot_terrain_colours_match_its_bar(terrain_map, ax):
    bar = plot_terrain(ax, terrain_map).colorbar
    ticks = zip(bar.ax.get_yticklabels(), bar.get_ticks(), strict=True)
    colours = {label.get_text(): bar.cmap(bar.norm(position))[:3] for label, position in ticks}
    expected = [colours["ground"], colours["ice"], colours["slab"], to_rgb("#d0d0d0")]
    np.testing.assert_allclose(render_colours(ax, QUADRANT_POINTS), expected, atol=0.02)


def test_plot_misfit_draws_every_pixel(terrain_map, ax):
    np.testing.assert_allclose(plot_misfit(ax, terrain_map).get_array(), QUADRANT_VALUES, rtol=FLOAT32_EPSILON)


def test_plot_reduced_chi2_omits_targetless_terrains(terrain_map, ax):
    values = plot_reduced_chi2(ax, terrain_map).get_array().filled(np.nan)
    np.testing.assert_allclose(values, [[np.nan, 2], [np.nan, 4]], rtol=FLOAT32_EPSILON)


@pytest.mark.parametrize(("plot", "role"), [(plot_terrain, "terrain"), (plot_reduced_chi2, "reduced_chi2")])
def test_plot_rejects_map_without_layer(ramp_map, ax, plot, role):
    with pytest.raises(InputError, match=f"no {role} layer"):
        plot(ax, ramp_map)


def test_map_figure_has_panel_for_each_auxiliary_layer(terrain_map):
    assert {"Terrain", "Misfit", "Reduced χ²"} < {ax.get_title() for ax in map_figure(terrain_map).axes}


def test_plot_quality_does_not_call_targetless_terrain_foreign(terrain_map, ax):
    plot_quality(ax, terrain_map)
    legend = get_legend_colours(ax.figure)
    expected = [legend[name] for name in ("another terrain", "good", "another terrain", "foreign surface")]
    np.testing.assert_allclose(render_colours(ax, QUADRANT_POINTS), expected, atol=0.02)


@pytest.mark.parametrize("plot", [plot_value, plot_quality])
def test_poor_fit_outranks_imputation_but_not_foreign_surface(tmp_path, ax, plot):
    quality = [[POOR_FIT, POOR_FIT | IMPUTED], [POOR_FIT | OUT_OF_DISTRIBUTION, 0]]
    value = np.where(quality, np.nan, 5)
    plot(ax, write_synthetic_map(tmp_path / "map.tif", value, grid=QUADRANT_GRID, quality=quality, reduced_chi2=9))
    legend = get_legend_colours(ax.figure)
    expected = [legend["poor fit"], legend["poor fit"], legend["foreign surface"]]
    np.testing.assert_allclose(render_colours(ax, QUADRANT_POINTS[:3]), expected, atol=0.02)


def test_plot_value_marks_unconstrained_pixel(tmp_path, ax):
    dataset = xr.load_dataset(write_synthetic_map(tmp_path / "map.nc", QUADRANT_VALUES, grid=QUADRANT_GRID))
    for name, value in [("grain_um", np.nan), ("grain_um_low", 0), ("grain_um_high", np.inf)]:
        dataset[name][0, 0] = value
    plot_value(ax, dataset)
    expected = get_legend_colours(ax.figure)["unconstrained"]
    np.testing.assert_allclose(render_colours(ax, QUADRANT_POINTS[:1]), [expected], atol=0.02)


def test_disc_is_round_and_excludes_sky(tmp_path, ax):
    y, x = np.meshgrid(np.arange(-3, 2, 0.1), np.arange(-2, 2, 0.05), indexing="ij")
    with np.errstate(invalid="ignore"):
        lonlat = np.degrees([np.arctan2(x, np.sqrt(1 - y**2 - x**2)), np.arcsin(y)])
    plot_value(ax, write_synthetic_map(tmp_path / "disc.tif", lonlat[0] * 0 + 1, lonlat=lonlat))
    assert ax.get_box_aspect() == pytest.approx(1, abs=0.1)
    assert 40 <= np.ptp(ax.get_xlim()) <= 44


def test_maps_figure_shares_one_scale(tmp_path):
    paths = [write_synthetic_map(tmp_path / f"{gain}.tif", RAMP * gain, grid=GRID) for gain in (1, 10)]
    first, second = (ax.images[-1].get_clim() for ax in maps_figure(paths, ["truth", "estimate"]).axes[:2])
    assert first == second == pytest.approx((10, 10_000), rel=0.05)


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (RAMP * np.nan, {"grid": GRID}),
        (np.ones((1, 1)), {}),
        (RAMP * 5000, {"grid": Grid(GRID.transform, 'LOCAL_CS["bench",UNIT["metre",1]]')}),
        (RAMP[:4], {"terrain": 1, "terrains": ("ice", "a_terrain_with_a_very_long_name"), "misfit": 1e-5 * RAMP[:4]}),
        (np.ones((5000, 16)), {"lonlat": compute_south_lonlat(*compute_swath_xy(5000, 16, 300, 10))}),
    ],
    ids=["empty", "one pixel", "large numbers", "wide", "long"],
)
def test_map_figure_clips_and_overlaps_nothing(tmp_path, value, options):
    figure = map_figure(write_synthetic_map(tmp_path / ("a long name " * 12 + "$_^$.tif"), value, **options))
    extent = figure.get_tightbbox()
    boxes = [artist.get_tightbbox() for artist in [*figure.axes, *figure.texts, *figure.legends]]
    assert (extent.min >= 0).all()
    assert (extent.max <= figure.get_size_inches()).all()
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_long_map_is_subsampled(tmp_path, ax):
    image = plot_value(ax, write_synthetic_map(tmp_path / "map.tif", np.ones((5000, 16))))
    assert image.get_array().shape == (1000, 16)


def test_plot_command_records_provenance(ramp_map, tmp_path, cli):
    cli("plot", ramp_map, "-o", tmp_path / "figure.png")
    with Image.open(tmp_path / "figure.png") as image:
        assert "map.tif" in image.info["provenance"]


@pytest.mark.parametrize(("name", "signature"), [("figure.pdf", b"%PDF"), ("figure.svg", b"<?xml")])
def test_plot_command_writes_vector_format(ramp_map, tmp_path, cli, name, signature):
    cli("plot", ramp_map, ramp_map, "-o", tmp_path / name, "--title", "<b>", "--title", "$^$", "--limits", "20:500")
    assert (tmp_path / name).read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("existing.png", [], "--overwrite"),
        ("new.bmp", [], ".png, .pdf or .svg"),
        ("new.png", ["--target", "dust"], "Choose among"),
        ("new.png", ["--limits", "0:5"], "log scale, --limits must be positive"),
    ],
)
def test_plot_command_rejects_invalid_arguments(ramp_map, tmp_path, cli, name, options, message):
    (tmp_path / "existing.png").touch()
    assert message in cli("plot", ramp_map, "-o", tmp_path / name, *options, fails=True).output
    assert not list(tmp_path.glob("new*"))
