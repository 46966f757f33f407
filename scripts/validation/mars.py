"""Mars: synthetic spectra from an independent code, whose physics, terrain or instrument is not the recipe's."""

import numpy as np
import xarray as xr

import grsir
from forward_models import recipe_channels, shipped_recipe, varied_spectra
from validation.measures import SHARED, SIZE, Evaluation, Result, measure_fraction, to_table, train_shipped_model

HAZY_SURFACES = (5000, 3e-4, 5e-4, 100), (20_000, 7e-4, 2e-4, 150), (60_000, 2e-3, 6e-5, 300)
PLANCK_UM_K, SUN_K, SUN_SOLID_ANGLE_AT_MARS = 14388, 5772, 2.93e-5


def load_benchmark(name):
    return xr.load_dataset(SHARED / "bench" / f"{name}.nc")


def evaluate_worlds(model):
    """Return, for evaluation parameter, its evaluation in evaluation of the nine worlds."""
    worlds = [xr.load_dataset(path) for path in sorted((SHARED / "bench" / "worlds").glob("*.nc"))]
    pairs = [(grsir.predict(model, world), world) for world in worlds]
    return {name: [Evaluation(predictions, name, world[name]) for predictions, world in pairs] for name in model.names}


def validate_recipe_spectra(indices, directory):
    spectra, is_default = load_benchmark("polar_test_ideal"), indices == 1
    cap, ices = (grsir.predict(train_shipped_model(name, indices), spectra) for name in ("polar_cap", "mars_ices"))
    errors = {name: Evaluation(cap, name, spectra[name]).log_errors for name in (SIZE, "h2o_fraction", "dust_fraction")}
    yield measure_fraction("spectra that keep a value", cap[SIZE].notna(), 0.95)
    yield Result(f"bias of ln `{SIZE}`", errors[SIZE].mean(), *((-0.03, 0.03) if is_default else (None, None)), "+.3f")
    for name, limit in zip(errors, (0.1, 0.22, 0.22), strict=True):
        yield Result(
            f"RMSE of ln `{name}`", np.sqrt(np.mean(errors[name] ** 2)), None, limit if is_default else None, ".3f"
        )
    yield Result("`mars_ices` over `polar_cap`, median size", (ices[SIZE] / cap[SIZE]).median(), 0.9, 1.1)


def validate_worlds(indices, directory):
    model, is_default = train_shipped_model("polar_cap", indices), indices == 1
    evaluations = evaluate_worlds(model)
    sizes, contrast = evaluations.pop(SIZE), model.scores[model.names.index(SIZE)]["contrast"]
    errors = [size.log_errors for size in sizes]
    scatter = np.mean([1.48 * np.median(np.abs(error - np.median(error))) for error in errors])
    contrast_coverage = np.mean([np.mean(np.abs(error - error[:, None]) <= contrast) for error in errors])
    other_coverages = [evaluation.coverage for worlds in evaluations.values() for evaluation in worlds]
    yield Result("least fraction that keeps a value", min(size.has_value.mean() for size in sizes), 0.95, form=".0%")
    yield Result("mean error", np.mean([size.error for size in sizes]), None, 0.19 if is_default else 0.14, ".3f")
    yield Result("within-scene scatter", scatter, None, 0.145, ".3f")
    yield Result("least coverage", min(size.coverage for size in sizes), 0.85, form=".0%")
    yield Result("median width", np.median([size.width for size in sizes]), None, 0.58)
    yield Result("stated contrast", contrast)
    yield Result("differences between pixels that it covers", contrast_coverage, 0.85, form=".0%")
    yield Result("mean coverage of the other three parameters", np.mean(other_coverages), 0.8, form=".0%")


def validate_artefacts(indices, directory):
    world, rng = load_benchmark("worlds/as_recipe"), np.random.default_rng(0)
    spectra, model = world.spectra.values, train_shipped_model("polar_cap", indices)

    def sample_noise(times):
        return np.sqrt(times**2 - 1) * world.noise.values * rng.normal(size=spectra.shape)

    artefacts = {
        "4 times the noise": spectra + sample_noise(4),
        "45 % of the brightness": 0.45 * spectra + sample_noise(np.sqrt(2 - 0.45**2)),
        "an offset of 0.03": spectra + 0.03,
        "5 % stripes": spectra * (1 + 0.05 * rng.normal(size=spectra.shape)),
        "a 15 % detector step": spectra * np.where(world.wavelength > 2.7, 1.15, 1),
        "a 15 % step at 1.7 µm": spectra * np.where(world.wavelength > 1.7, 0.85, 1),
    }
    evaluations = {
        name: Evaluation(grsir.predict(model, to_table(world, values)), SIZE, world[SIZE])
        for name, values in artefacts.items()
    }
    yield Result(
        "least fraction that keeps a value, of six artefacts",
        min(evaluation.has_value.mean() for evaluation in evaluations.values()),
        0.7,
        form=".0%",
    )
    yield Result(
        "least fraction flagged or covered",
        min(evaluation.is_safe.mean() for evaluation in evaluations.values()),
        0.8,
        form=".0%",
    )
    noisy = Evaluation(grsir.predict(model, to_table(world, spectra + sample_noise(8))), SIZE, world[SIZE])
    yield measure_fraction("8 times the noise: flagged or covered", noisy.is_safe, 0.8)

    low_sun = grsir.simulate(incidence=(80, 84), samples=600, seed=5)
    cos_incidence = np.cos(np.radians(low_sun.incidence.values))[:, None]
    iof = low_sun.spectra.values * cos_incidence + world.noise.values * rng.normal(size=spectra.shape)
    model_with_angles = train_shipped_model("polar_cap", indices, incidence=(60, 85))
    predictions = grsir.predict(
        model_with_angles, to_table(world, iof), quantity="iof", incidence=low_sun.incidence.values
    )
    yield measure_fraction(
        "I/F at 80-84°: flagged or covered", Evaluation(predictions, SIZE, low_sun[SIZE]).is_safe, 0.8
    )


def validate_terrains(indices, directory):
    cap, ices, auto = train_shipped_model("polar_cap", indices), train_shipped_model("mars_ices", indices), indices != 1
    sets = {name: load_benchmark(f"terrains/{name}") for name in ("granular", "frosted", "slab", "water", "ground")}
    predictions = {name: grsir.predict(cap, spectra) for name, spectra in sets.items()}
    sized = max(predictions[name][SIZE].notna().mean() for name in ("slab", "water", "ground"))
    yield Result("`polar_cap`: most slab, water or ground given a CO2 size", sized, None, 0.02, ".1%")
    yield measure_fraction("`polar_cap`: granular CO2 that keeps one", predictions["granular"][SIZE].notna(), 0.95)
    yield measure_fraction(
        "`polar_cap`: under frost, flagged or covered",
        Evaluation(predictions["frosted"], SIZE, sets["frosted"][SIZE]).is_safe,
        0.85,
        spread=0.03,
    )

    predictions = {name: grsir.predict(ices, spectra) for name, spectra in sets.items()}
    names = dict(zip(sets, ("co2_granular", "co2_granular", "co2_slab", "water_ice", "ground"), strict=True))
    named = min((predictions[name].terrain == terrain).mean() for name, terrain in names.items())
    yield Result("`mars_ices`: least fraction of a terrain classified rightly", named, 0.95, form=".0%")
    limits = {
        "granular": (SIZE, 0.2),
        "frosted": (SIZE, 0.2),
        "slab": ("co2_slab_um", 0.15),
        "water": ("ice_grain_um", 0.15),
    }
    evaluations = {
        name: Evaluation(predictions[name], target, sets[name][target]) for name, (target, _) in limits.items()
    }
    for name, (parameter, limit) in limits.items():
        yield Result(
            f"`mars_ices`: error in `{parameter}`, {name}",
            evaluations[name].error,
            None,
            limit if auto else None,
            spread=0.02,
        )
    yield Result(
        "`mars_ices`: least coverage", min(evaluation.coverage for evaluation in evaluations.values()), 0.85, form=".0%"
    )

    ice, ground, wavelength = (
        sets["granular"].spectra.values,
        sets["ground"].spectra.values,
        sets["ground"].wavelength.values,
    )
    mixed = [
        0.7 * ice + 0.3 * (ground + (1 - ground) * compute_thermal_emission(wavelength, kelvin))
        for kelvin in (240, 270)
    ]
    mixed.append((ice + sets["slab"].spectra.values) / 2)
    safe = [
        Evaluation(grsir.predict(cap, to_table(sets["slab"], values)), SIZE, sets["granular"][SIZE]).is_safe
        for values in mixed
    ]
    yield Result(
        "30 % warm ground, or half slab: flagged or covered", np.mean(safe, axis=1).min(), 0.8, form=".0%", spread=0.03
    )
    neither = to_table(sets["slab"], (sets["slab"].spectra.values + sets["water"].spectra.values) / 2)
    for name, model in {"polar_cap": cap, "mars_ices": ices}.items():
        yield measure_fraction(
            f"`{name}`: half slab, half water, given a CO2 size", grsir.predict(model, neither)[SIZE].notna()
        )


def compute_thermal_emission(wavelength, kelvin):
    """Return a black body's radiance over that of a white surface in Mars' sunlight, at 65 degrees of incidence."""
    ground, sun = (1 / np.expm1(PLANCK_UM_K / (wavelength * value)) for value in (kelvin, SUN_K))
    return ground / (sun * SUN_SOLID_ANGLE_AT_MARS / np.pi * np.cos(np.radians(65)))


def validate_haze(indices, directory):
    """Surfaces that do not change, under more and more dust, whose depth the model is not told."""
    model, recipe, rng = (
        train_shipped_model("polar_cap", indices, incidence=74),
        shipped_recipe(),
        np.random.default_rng(0),
    )
    channels, bands, count = recipe_channels(recipe), load_benchmark("worlds/as_recipe"), 400

    def predict(surface, depth):
        values = dict(zip((SIZE, "h2o_fraction", "dust_fraction", "h2o_grain_um"), surface, strict=True))
        values["incidence"] = 74
        spectra = varied_spectra(recipe, values, channels, strength=np.zeros(count), rng=rng, haze=(depth, depth))
        table = to_table(bands, rng.normal(spectra, channels.noise))
        return grsir.predict(model, table, keep_flagged=True)[[*model.names, "quality"]]

    layers = np.array([[predict(surface, depth) for depth in (0.05, 0.2, 0.45, 0.7)] for surface in HAZY_SURFACES])
    medians = np.median(layers[..., :-1], axis=2)
    drift = medians.max(axis=1) / medians.min(axis=1) - 1
    yield Result("least fraction with no flag", (layers[..., -1] == 0).mean(axis=2).min(), 0.9, form=".0%")
    yield Result("largest drift of the grain size", drift[:, model.names.index(SIZE)].max(), None, 0.2, ".0%")
    yield Result("largest drift of any parameter", drift.max(), None, None if indices == 1 else 0.2, ".0%")
