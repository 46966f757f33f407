"""A model against data: each spectrum beside its simulation, and a scene over the database in index space."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from forward_models import Recipe
from grsir.apply.table_input import invert_spectra, prepare_spectra
from grsir.comparison.adjustment import fit_nuisance_parameters
from grsir.comparison.pixels import take_spectra
from grsir.core.errors import InputError
from grsir.core.flags import NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT
from grsir.core.progress import track_progress
from grsir.core.spectra import Spectra
from grsir.io.maps.layout import clear_terrain_flag
from grsir.model.links import CurveLink
from grsir.model.model import Model
from grsir.model.projection import get_imputation_limit
from grsir.simulation import load_recorded_recipe, spectra_at

GROUPS = ("covered", "poorly fitted", "beyond the trained range", "foreign", "terrain with no targets")
VALID_GROUP, POOR_FIT_GROUP, OUT_OF_RANGE_GROUP, OUT_OF_DISTRIBUTION_GROUP, TARGETLESS_GROUP = GROUPS
_BATCH_SIZE = 250  # a Jacobian evaluates each spectrum of a batch once for each unknown
_COMPONENT_COUNT, _MAX_STANDARD_DEVIATIONS = 8, 3.0  # the box of principal component scores that training fills


@dataclass(frozen=True, eq=False)
class SpectrumComparison:
    """One observed spectrum, and the recipe's spectrum at its `estimates`.

    `matched` holds the best-fitting values of the parameters that have no estimate. `adjusted` is `simulated` with the
    best-fitting `adjustments` among the augmentation's perturbations. `miss` is the noise-normalised residual: the RMS
    of ``observed - adjusted`` over the valid bands, divided by the noise. `quality` and `reduced_chi2` are those of the
    map. `reduced_chi2` is NaN on a terrain with no targets, and None for a model of format 1 or 2.
    """

    name: str
    wavelength: np.ndarray
    observed: np.ndarray
    simulated: np.ndarray
    estimates: dict[str, float]
    matched: dict[str, float]
    quality: int
    adjusted: np.ndarray
    adjustments: dict[str, float]
    miss: float
    terrain: str | None = None
    reduced_chi2: float | None = None
    quantity: str | None = None  # as `Model.quantity`

    def rms(self, spectrum: np.ndarray) -> float:
        """Return the RMS of the observed spectrum less `spectrum`, such as `simulated` or `adjusted`."""
        return float(np.sqrt(np.nanmean((self.observed - spectrum) ** 2)))


@dataclass(frozen=True, eq=False)
class SceneComparison:
    """`database` and `scene` are (index, spectrum). Each index has a label, and may belong to a terrain.

    An index is NaN on the other terrains. Each spectrum of the scene has the map's `quality` and `reduced_chi2`, the
    `group` among `GROUPS` that its quality implies, and a `miss`: its residual divided by the `noise`. If the spectra
    can be `simulated`, that is the residual of a `SpectrumComparison`. Otherwise it is the distance from the principal
    components of the training spectra, which is less sensitive.
    """

    name: str
    labels: list[str]
    terrains: list[str | None]
    database: np.ndarray
    scene: np.ndarray
    quality: np.ndarray
    group: np.ndarray
    miss: np.ndarray
    noise: float
    simulated: bool
    reduced_chi2: np.ndarray | None = None

    @property
    def groups(self) -> dict[str, np.ndarray]:
        """A mask of the members of each group. That of the terrains with no targets is omitted if it is empty."""
        return {name: self.group == name for name in GROUPS if name != TARGETLESS_GROUP or name in self.group}

    def typical_miss(self, group: str | None = None) -> float | None:
        """Return the median noise-normalised residual of a `group` or of the whole scene, or None if it is empty."""
        return self.compute_median(self.miss, group)

    def compute_median(self, values: np.ndarray | None, group: str | None = None) -> float | None:
        """Return the median of `values`, such as `reduced_chi2`, over a `group`, or None if there are none."""
        if values is None:
            return None
        values = values[~np.isnan(values) & (True if group is None else self.group == group)]
        return float(np.median(values)) if values.size else None


class InvertedSpectra:
    """The spectra that have data, on a model's bands, with the layers that `predict` gives for them.

    `valid_values` is NaN in the bands that the model imputed, and `imputed_values` has those filled in. `terrain` names
    the terrain that each spectrum is compared with: for an out-of-distribution one, that of the first parameter.
    """

    def __init__(self, model: Model, spectra: Spectra) -> None:
        if not len(spectra.values):
            raise InputError(f"{spectra.origin} has no data where it was sampled. Check it with `grsir.open_cube()`.")
        spectra = prepare_spectra(model, spectra)
        layers = invert_spectra(model, spectra, keep_flagged=True)
        rows = np.flatnonzero(layers["quality"].astype(int) & NO_DATA == 0)
        if not rows.size:
            name = spectra.names[0] if len(spectra.names) == 1 else spectra.origin
            raise InputError(f"{name} has no usable data in the model's bands. Check it with `grsir.open_cube()`.")
        self.model, self.spectra, self.noise = model, take_spectra(spectra, rows), model.provenance["settings"]["noise"]
        self.layers = {name: layer[rows] for name, layer in layers.items()}
        self.quality = self.layers["quality"].astype(np.uint8)
        self.imputed_values, self.valid_values = _impute_bands(model, self.spectra.values)
        terrain_codes = np.nan_to_num(self.layers["terrain"] if model.terrains else 0 * rows).astype(int)
        self.terrain = np.array([model.parameters[0].terrain, *model.terrains], object)[terrain_codes]
        self.group = _assign_groups(self.quality, terrain_codes)
        self.reduced_chi2 = None
        if model.fit_tests:  # on a terrain with no targets it is against another terrain's model, and tests nothing
            self.reduced_chi2 = np.where(self.group == TARGETLESS_GROUP, np.nan, self.layers["reduced_chi2"])

    def compare_with_recipe(self, recipe: Recipe, rows: np.ndarray) -> list[SpectrumComparison]:
        """Compare each of these spectra with its simulation."""
        # Spectra are fitted together if they have the same terrain and the same free parameters.
        rows_by_problem = defaultdict(list)
        for row in rows:
            rows_by_problem[self.terrain[row], tuple(self.get_estimates(row))].append(row)
        comparisons: dict[int, SpectrumComparison] = {}
        with track_progress("Fitting the spectra", len(rows)) as advance:
            for (terrain, names), members in rows_by_problem.items():
                for batch in np.array_split(members, -(-len(members) // _BATCH_SIZE)):
                    comparisons.update(zip(batch, self._compare_batch(recipe, terrain, names, batch), strict=True))
                    advance(len(batch))
        return [comparisons[row] for row in rows]

    def get_estimates(self, row: int) -> dict[str, float]:
        """Return one spectrum's estimates of the parameters of its terrain, without the unconstrained ones."""
        names = [parameter.name for parameter in self.model.parameters if parameter.terrain == self.terrain[row]]
        return {name: float(self.layers[name][row]) for name in names if np.isfinite(self.layers[name][row])}

    def compute_distances(self) -> np.ndarray:
        """Return the RMS distance, over the noise, from the box that training fills along its principal components."""
        imputer = self.model.imputer
        count = min(_COMPONENT_COUNT, len(imputer.mean) // 2)
        precisions, axes = (array[..., :count] for array in np.linalg.eigh(imputer.precision))
        centred, max_scores = self.imputed_values - imputer.mean, _MAX_STANDARD_DEVIATIONS / np.sqrt(precisions)
        residuals = centred - np.clip(centred @ axes, -max_scores, max_scores) @ axes.T
        return np.sqrt(np.square(residuals).mean(axis=1)) / self.noise

    def build_comparison(
        self,
        row: int,
        simulated: np.ndarray,
        matched: dict[str, float],
        adjusted: np.ndarray,
        adjustments: dict[str, float],
    ) -> SpectrumComparison:
        """Return the comparison of one spectrum with a reference spectrum. The arguments are its fields."""
        valid = self.valid_values[row]
        residual = np.sqrt(np.mean(np.square(valid - adjusted), where=np.isfinite(valid))) / self.noise
        return SpectrumComparison(
            name=self.spectra.names[row],
            wavelength=self.model.bands.wavelength,
            observed=self.spectra.values[row],
            simulated=simulated,
            estimates=self.get_estimates(row),
            matched=matched,
            quality=int(self.quality[row]),
            adjusted=adjusted,
            adjustments=adjustments,
            miss=np.inf if np.isnan(residual) else float(residual),  # NaN if the estimates are an infeasible mixture
            terrain=self.terrain[row],
            reduced_chi2=None if self.reduced_chi2 is None else float(self.reduced_chi2[row]),
            quantity=self.model.quantity,
        )

    def _compare_batch(
        self, recipe: Recipe, terrain: str | None, estimated_names: tuple[str, ...], rows: np.ndarray
    ) -> Iterator[SpectrumComparison]:
        fixed = {name: self.layers[name][rows] for name in estimated_names}
        for name, angle in self.spectra.geometry.items():
            if np.isfinite(angle).any():
                fixed[name] = np.nan_to_num(angle[rows], nan=np.nanmedian(angle))
        recipe, perturbations = _select_terrain(recipe, terrain), _get_terrain_perturbations(self.model, terrain)
        fit = fit_nuisance_parameters(recipe, fixed, self.valid_values[rows], self.model.bands, perturbations)
        for index, row in enumerate(rows):
            matched, adjustments = _get_row(fit.matched, index), _get_row(fit.adjustments, index)
            yield self.build_comparison(row, fit.simulated[index], matched, fit.adjusted[index], adjustments)


def compare_spectrum(model: Model, spectra: Spectra, row: int = 0, recipe: Recipe | None = None) -> SpectrumComparison:
    """Simulate one spectrum from its estimates, flagged or not. `recipe` replaces the one that `model` records."""
    recipe = recipe or load_recorded_recipe(model.recipe)
    inverted = InvertedSpectra(model, take_spectra(spectra, np.array([row])))
    return inverted.compare_with_recipe(recipe, np.array([0]))[0]


def compare_scene(model: Model, spectra: Spectra, recipe: Recipe | None = None) -> SceneComparison:
    """Locate spectra among the database's in the space of the model's indices, and measure their residuals.

    `recipe` replaces the one that `model` records.
    """
    inverted, recipe = InvertedSpectra(model, spectra), recipe or get_runnable_recipe(model)
    if recipe:
        comparisons = inverted.compare_with_recipe(recipe, np.arange(len(inverted.quality)))
        residuals = np.array([comparison.miss for comparison in comparisons])
    else:
        residuals = inverted.compute_distances()
    scene, database = model.link.indices(model.link.project(inverted.imputed_values)), model.held_out["indices"]
    labels = [f"index {number}" for number in range(1, len(scene) + 1)]
    terrains: list[str | None] = [None] * len(scene)
    if isinstance(model.link, CurveLink):  # each parameter has its own index, which is undefined on another terrain
        labels = [f"index of {name}" for name in model.names]
        terrains = [parameter.terrain for parameter in model.parameters]
        scene = np.where(np.array(terrains, object)[:, None] == inverted.terrain, scene, np.nan)
        database = np.where(np.isnan(model.held_out["truth"]), np.nan, database)
    return SceneComparison(
        name=spectra.origin if spectra.files else "The scene",
        labels=labels,
        terrains=terrains,
        database=database,
        scene=scene,
        quality=inverted.quality,
        group=inverted.group,
        miss=residuals,
        noise=inverted.noise,
        simulated=recipe is not None,
        reduced_chi2=inverted.reduced_chi2,
    )


def get_runnable_recipe(model: Model) -> Recipe | None:
    """Return the recorded recipe, if it can simulate the model's estimates.

    It cannot if it is the user's code, which is never run from a record, or if the parameters have been renamed.
    The estimates of a calibrated model are no longer those at which the recipe's spectra fit.
    """
    if model.calibration:
        return None
    try:
        recipe, terrain = load_recorded_recipe(model.recipe), model.parameters[0].terrain
        terrain_recipe = _select_terrain(recipe, terrain)
        values = {varying.name: varying.default for varying in terrain_recipe.varying}
        values |= {parameter.name: parameter.low for parameter in model.parameters if parameter.terrain == terrain}
        spectra_at(terrain_recipe, values, model.bands)
    except InputError:
        return None
    return recipe


def get_recorded_perturbations(model: Model) -> dict[str, Any]:
    """Return the magnitudes of the augmentation. A model of format 1 records only the fields of `Errors`."""
    settings = model.provenance["settings"]
    return dict(settings.get("allowed") or settings["errors"])


def _impute_bands(model: Model, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` with their missing and outlying bands imputed, and with NaN in those bands."""
    limit, is_missing = get_imputation_limit(model), model.imputer.mark_missing(values)
    imputed_values, is_imputed = model.imputer.repair(values, limit)
    # A spectrum of another surface is an outlier in many bands, which are then not bad bands.
    is_other_surface = (is_imputed & ~is_missing).sum(axis=1) > limit
    is_imputed[is_other_surface] = is_missing[is_other_surface]
    return imputed_values, np.where(is_imputed, np.nan, values)


def _assign_groups(quality: np.ndarray, terrain_codes: np.ndarray) -> np.ndarray:
    """Return the name of each spectrum's group. Only the quality bits decide it, so that it agrees with the map."""
    flags = clear_terrain_flag(quality, terrain_codes)
    conditions = {
        TARGETLESS_GROUP: flags != quality,
        OUT_OF_DISTRIBUTION_GROUP: flags & OUT_OF_DISTRIBUTION != 0,
        OUT_OF_RANGE_GROUP: flags & OUT_OF_RANGE != 0,
        POOR_FIT_GROUP: flags & POOR_FIT != 0,
    }
    return np.select(list(conditions.values()), list(conditions), VALID_GROUP)


def _select_terrain(recipe: Recipe, terrain: str | None) -> Recipe:
    return recipe.select_terrain(terrain) if terrain in recipe.terrain_names else recipe


def _get_terrain_perturbations(model: Model, terrain: str | None) -> dict[str, Any]:
    perturbations = get_recorded_perturbations(model)
    ground_fractions = dict(zip(model.terrains, perturbations.get("ground_by_terrain", ()), strict=False))
    return perturbations | {"ground": ground_fractions.get(terrain or "", perturbations["ground"])}


def _get_row(columns: Mapping[str, np.ndarray], index: int) -> dict[str, float]:
    return {name: float(column[index]) for name, column in columns.items()}
