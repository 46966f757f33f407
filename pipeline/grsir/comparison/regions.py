"""The joint posterior of one pixel or of regions of a cube, from the values that its map holds."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from grsir.apply.lazy import map_cube
from grsir.apply.mapping import write_map
from grsir.apply.posterior import sample_from_intervals
from grsir.apply.verdict import format_percent
from grsir.comparison.pixels import format_pixel_name, get_pixel_window
from grsir.core.cube import Cube
from grsir.core.flags import FLAG_MEANINGS
from grsir.geo.regions import read_regions
from grsir.geo.statistics import region_stats
from grsir.io.maps.files import open_map
from grsir.io.storage.output import PathLike
from grsir.model.model import Model
from grsir.model.parameter import Parameter


def sample_pixel_posterior(
    model: Model, cube: Cube, line: int, sample: int, *, keep_flagged: bool = False, **sampling: Any
) -> xr.DataArray:
    """Return `sample_posterior`'s result for one pixel, counted from 0. `sampling` holds `draws` and `seed`."""
    dataset = map_cube(model, cube, window=get_pixel_window(cube, line, sample), keep_flagged=keep_flagged).compute()
    with open_map(dataset) as reader:
        layout = reader.layout
        names = [(name, *layout.get_interval_names(name)) for name in model.names]
        intervals = np.array([[reader.read(name, layout.full_window).ravel() for name in triple] for triple in names])
        flags, terrain_code = (int(array.item()) for array in reader.read_classification(layout.full_window))
    reasons = [meaning for bit, meaning in FLAG_MEANINGS.items() if flags & bit]
    if terrain_code and (terrain := layout.terrains[terrain_code - 1]) in layout.unmeasured_terrains:
        reasons.append(f"terrain {terrain}, which has no targets")
    posterior = sample_from_intervals(model, intervals, [format_pixel_name(cube, line, sample)], **sampling)
    return posterior.assign_coords(flags=("spectrum", ["; ".join(reasons) or "none"]))


def sample_region_posterior(model: Model, cube: Cube, regions: PathLike | None = None, **sampling: Any) -> xr.DataArray:
    """Return `sample_posterior`'s result with one "spectrum" for each region, or for the whole cube if there are none.

    The marginals are `region_stats`' ``median``, ``typical_low`` and ``typical_high``. Pixels share their systematic
    error, so a region is as uncertain as its typical pixel, whatever its size. `sampling` holds `draws` and `seed`.
    """
    if regions is not None:
        read_regions(regions)  # an invalid file is rejected before the cube is mapped
    with TemporaryDirectory(prefix="grsir-posterior-") as directory:  # the map of a large cube need not fit in memory
        write_map(model, cube, path := Path(directory, "map.nc"))
        with xr.open_dataset(path, cache=False) as dataset:
            table = region_stats(dataset, regions)
    names = list(dict.fromkeys(table["region"]))
    table = table.set_index(["parameter", "region"])
    intervals = np.array([_get_intervals(table.loc[p.name].loc[names], p) for p in model.parameters])
    flagged_fractions = table.loc[model.names[0]].loc[names, "flagged"]
    flags = [
        "no pixel with a value"
        if is_empty
        else f"{format_percent(fraction)} flagged and omitted"
        if fraction
        else "none"
        for is_empty, fraction in zip(np.isnan(intervals[:, 1]).all(axis=0), flagged_fractions, strict=True)
    ]
    return sample_from_intervals(model, intervals, names, **sampling).assign_coords(flags=("spectrum", flags))


def _get_intervals(rows: pd.DataFrame, parameter: Parameter) -> np.ndarray:
    """Return (estimate | low | high, region). The few values of a mostly unconstrained region are not typical of it."""
    unconstrained = rows["unconstrained"]
    is_unconstrained = (unconstrained * rows["observed_km2"] > rows["area_km2"]) | (unconstrained > 0.5)
    is_unconstrained |= (unconstrained > 0) & (rows["pixels"] == 0)  # a map with no position has no areas
    intervals = rows[["median", "typical_low", "typical_high"]].to_numpy(float)
    return np.where(is_unconstrained.to_numpy()[:, None], (np.nan, *parameter.limits), intervals).T
