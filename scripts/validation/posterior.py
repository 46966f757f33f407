"""The joint posterior, on synthetic polar caps whose physics is not the recipe's."""

import numpy as np
import xarray as xr

from grsir.apply.posterior import sample_posterior
from validation.measures import SHARED, Result, train_shipped_model

NUMERATOR, DENOMINATOR = "h2o_fraction", "h2o_grain_um"


def validate_posterior(indices, output_directory):
    """Check the 90 % interval of a ratio, which depends on the correlation of its two parameters."""
    model = train_shipped_model("polar_cap", indices)
    coverages, widths, independent_widths = [], [], []
    for path in sorted((SHARED / "bench" / "worlds").glob("*.nc")):
        world = xr.load_dataset(path)
        posterior = sample_posterior(model, world)
        numerator, denominator = (posterior.sel(parameter=name).values for name in (NUMERATOR, DENOMINATOR))
        has_draws = np.isfinite(numerator + denominator).all(axis=1)
        numerator, denominator = numerator[has_draws], denominator[has_draws]
        truth = (world[NUMERATOR] / world[DENOMINATOR]).values[has_draws]
        low, high = np.quantile(numerator / denominator, [0.05, 0.95], axis=1)
        coverages.append(np.mean((low <= truth) & (truth <= high)))
        widths.append(np.median(np.log(high / low)) / 2)
        # Pairing each draw with the next one removes the correlation.
        low, high = np.quantile(numerator / np.roll(denominator, 1, axis=1), [0.05, 0.95], axis=1)
        independent_widths.append(np.median(np.log(high / low)) / 2)
    yield Result(f"least coverage of `{NUMERATOR}` / `{DENOMINATOR}`", min(coverages), 0.85, form=".0%")
    yield Result("median width of that interval", np.median(widths))
    yield Result("the same if the correlation is ignored", np.median(independent_widths))
