"""Inverting a block of spectra. Maps, tables and scores all pass through here."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from grsir.core.column_resampling import ColumnResampler
from grsir.core.cube import Encoding
from grsir.core.flags import IMPUTED, NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT, WITHHOLDING_FLAGS
from grsir.model.classifier import Classification, SurfaceClassifier
from grsir.model.goodness_of_fit import MAX_REDUCED_CHI2, compute_birge_ratio, compute_reduced_chi2
from grsir.model.links import Prediction
from grsir.model.model import Model
from grsir.model.parameter import (
    NEARLY_PURE,
    SUFFIXES,
    compute_physical_values,
    list_constrained_compositions,
    list_free_mixtures,
)
from grsir.model.projection import Block
from grsir.model.repair import RepairingProjector

ANGLE_MARGIN = 3.0  # degrees past the trained range that still count as within it
_MIN_POSITIVE_MEAN = 0.5  # in standard deviations: training spectra with a lower mean are centred, or derivatives
_MIN_BRIGHTNESS = 0.01  # of the mean training spectrum's; a darker pixel holds only noise or fill


class BlockPredictor:
    """A model, specialised for the band order and the encoding of one source.

    Parameters
    ----------
    positions
        The source's band index for each band of the model, or -1 where it has none.
    encoding, resampler
        How the source's stored values are decoded, and how its columns are interpolated to common wavelengths.
    iof
        Whether the source holds I/F. Each call then needs the incidence.
    """

    def __init__(
        self,
        model: Model,
        positions: np.ndarray | None = None,
        encoding: Encoding | None = None,
        resampler: ColumnResampler | None = None,
        *,
        targets: str | Iterable[str] | None = None,
        keep_flagged: bool = False,
        iof: bool = False,
    ) -> None:
        self.keep_flagged, self.iof, self.angles, self.terrains = keep_flagged, iof, model.angles, model.terrains
        target_rows = model.get_target_indices(targets)
        # A fraction depends on the others of its composition, whether or not those are requested.
        compositions = [
            rows for rows in list_constrained_compositions(model.parameters) if set(rows) & set(target_rows)
        ]
        self._rows = rows = list(dict.fromkeys(target_rows + [row for rows in compositions for row in rows]))
        self.parameters = [model.parameters[row] for row in rows]
        self.targets = self.parameters[: len(target_rows)]
        self.link, self.classifier = model.link.select(rows), model.classifier.select(rows)
        self.interval_multipliers, self.fit_tests = model.interval_multipliers[rows], model.fit_tests
        self.calibration = model.calibration and model.calibration.select(rows)
        measured_terrains = {parameter.terrain for parameter in model.parameters}
        self._unmeasured_codes = [code for code, name in enumerate(self.terrains) if name not in measured_terrains]

        has_mlp = isinstance(model.classifier, SurfaceClassifier)  # format 1 has none
        self._mixtures = list_free_mixtures(self.parameters) if has_mlp else []
        is_positive = model.imputer.mean.mean() > _MIN_POSITIVE_MEAN * model.imputer.deviation.mean()
        self._checks_brightness = has_mlp and is_positive

        weights = self.classifier.projection
        self._link_mixing = _solve_mixing(self.link.directions, weights)
        if self._link_mixing is None:
            weights = np.vstack([weights, self.link.directions])
        positions = np.arange(len(model.bands.wavelength)) if positions is None else positions
        self._projector = RepairingProjector(model, weights, positions, encoding, resampler)
        self.bands = self._projector.decoder.bands

    @property
    def layer_names(self) -> list[str]:
        names = [*(target.name + suffix for target in self.targets for suffix in SUFFIXES), "quality"]
        names += ["misfit"] * isinstance(self.classifier, SurfaceClassifier) + ["terrain"] * bool(self.terrains)
        return names + ["reduced_chi2"] * bool(self.fit_tests)

    def __call__(
        self,
        stored: np.ndarray,
        geometry: Mapping[str, np.ndarray],
        is_selected: np.ndarray | None = None,
        first_column: int = 0,
    ) -> np.ndarray:
        """Return float32 (layer, line, sample) from the source's `self.bands`, indexed (band, line, sample).

        `geometry` holds the available angles, and `is_selected` marks the pixels to map. Each has one value for each
        pixel. `first_column` is the index in the cube of the block's first sample.
        """
        with np.errstate(all="ignore"):  # fill overflows and NaN propagates; both end as flags
            quality = self._flag_geometry(geometry, stored.shape[1] * stored.shape[2])
            if is_selected is not None:
                quality[~is_selected] = NO_DATA
            block = Block(stored, np.cos(np.radians(geometry["incidence"])) if self.iof else None, first_column)
            projections, classification, imputation_factor = self._project_and_classify(block, quality)
            prediction = self.link(self._get_link_inputs(projections), geometry)
            if self.calibration:
                prediction = self.calibration(self.parameters, prediction, self.link, geometry)
            inflation, reduced_chi2 = classification.inflation, None
            if self.fit_tests and (features := classification.features) is not None:
                reduced_chi2 = compute_reduced_chi2(
                    self.fit_tests, features, prediction.uncorrected, classification.terrain
                )
                inflation = np.fmax(inflation, compute_birge_ratio(self.fit_tests, reduced_chi2))
            prediction.error_scale[...] *= inflation * imputation_factor
            layers = self._build_layers(prediction, classification, reduced_chi2, quality)
        return layers.reshape(-1, *stored.shape[1:])

    def invert(self, spectra: np.ndarray, geometry: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return (layer, spectrum) from a table (spectrum, band) of all the source's bands."""
        return self(spectra.T[self.bands, None], geometry)[:, 0]

    def _flag_geometry(self, geometry: Mapping[str, np.ndarray], pixel_count: int) -> np.ndarray:
        quality = np.zeros(pixel_count, np.uint8)
        for name, angle in geometry.items():
            if name in self.angles:
                low, high = self.angles[name]
                quality[(angle < low - ANGLE_MARGIN) | (angle > high + ANGLE_MARGIN)] |= OUT_OF_RANGE
            quality[angle >= 90] |= NO_DATA | OUT_OF_RANGE
            if name in self.link.angles or (self.iof and name == "incidence"):
                quality[np.isnan(angle)] |= NO_DATA
        return quality

    def _project_and_classify(self, block: Block, quality: np.ndarray) -> tuple[np.ndarray, Classification, np.ndarray]:
        """Return the projections, the classification and imputation's factor on the error scales. Update `quality`."""
        projector = self._projector
        quality |= _to_flag(projector.decoder.mark_empty_pixels(block.stored), NO_DATA)
        projections, repairs = projector.project(block, quality & NO_DATA == 0)
        fetch_spectra = partial(projector.read_repaired_spectra, block, repairs=repairs)
        classification = self.classifier(projections[: len(self.classifier.projection)], fetch_spectra)

        # Another kind of surface has large residuals in many bands. Those are not bad bands.
        is_corrupt = repairs.has_many_outliers & ~classification.is_out_of_distribution[repairs.pixels]
        quality[repairs.pixels] |= _to_flag(repairs.is_unrecoverable | is_corrupt, NO_DATA)
        quality[repairs.pixels] |= _to_flag(~repairs.has_many_outliers, IMPUTED)
        if projector.lacks_bands:
            quality |= np.uint8(IMPUTED)
        if self._checks_brightness:
            quality |= _to_flag(projections[0] < _MIN_BRIGHTNESS, NO_DATA)  # the first score is the brightness

        variance = 1 + projector.added_variance[self._rows]
        factor = np.sqrt(variance)
        if repairs.pixels.size:
            factor = np.repeat(factor, len(quality), axis=1)
            factor[:, repairs.pixels] = np.sqrt(variance + repairs.added_variance[self._rows])
        return projections, classification, factor

    def _get_link_inputs(self, projections: np.ndarray) -> np.ndarray:
        if self._link_mixing is None:
            inputs = projections[len(self.classifier.projection) :]
        else:
            inputs = self._link_mixing @ projections
        inputs += self.link.offsets.astype(np.float32)[:, None]
        return inputs

    def _mark_out_of_range(self, prediction: Prediction) -> np.ndarray:
        """Return (parameter, pixel). A pure material lies just past its mixtures, but is not out of range."""
        for rows in self._mixtures:
            fractions = np.array([self.parameters[row].from_unit(prediction.estimate[row]) for row in rows])
            is_pure = np.maximum(fractions.max(axis=0), 1 - fractions.sum(axis=0)) > NEARLY_PURE
            prediction.is_out_of_range[rows] &= ~is_pure
        return prediction.is_out_of_range

    def _build_layers(
        self,
        prediction: Prediction,
        classification: Classification,
        reduced_chi2: np.ndarray | None,
        quality: np.ndarray,
    ) -> np.ndarray:
        count, is_empty, terrain = len(self.targets), quality & NO_DATA != 0, classification.terrain
        is_rejected = classification.is_out_of_distribution.copy()
        for code in self._unmeasured_codes:
            is_rejected |= terrain == code
        quality |= _to_flag(is_rejected, OUT_OF_DISTRIBUTION)
        quality &= ~_to_flag(is_empty, OUT_OF_DISTRIBUTION | IMPUTED)

        is_other_terrain = np.zeros((count, len(quality)), bool)  # a parameter is undefined on another measured terrain
        if len(self.terrains) - len(self._unmeasured_codes) > 1:
            for row, target in zip(is_other_terrain, self.targets, strict=True):
                row[:] = (terrain != self.terrains.index(target.terrain or "")) & ~is_rejected
        is_out_of_range = self._mark_out_of_range(prediction)[:count] & ~(is_empty | is_rejected | is_other_terrain)
        diagnostics = []
        if classification.misfit is not None:
            diagnostics.append((classification.misfit, is_empty))
        if terrain is not None:
            diagnostics.append((terrain + 1, is_empty | classification.is_out_of_distribution))
        if reduced_chi2 is not None:
            quality |= _to_flag((reduced_chi2 > MAX_REDUCED_CHI2) & ~(is_empty | is_rejected), POOR_FIT)
            diagnostics.append((reduced_chi2, is_empty))
        is_withheld = is_empty if self.keep_flagged else (quality & WITHHOLDING_FLAGS != 0) | is_out_of_range

        layers = np.empty((len(self.layer_names), len(quality)), np.float32)
        values = compute_physical_values(
            self.parameters,
            prediction.estimate,
            prediction.error_scale,
            self.interval_multipliers,
            mask_unconstrained=bool(self.fit_tests) and not self.keep_flagged,  # formats 1 and 2 keep their values
        )[:count]
        np.add(values, _to_nan(is_withheld | is_other_terrain)[:, None], out=layers[: 3 * count].reshape(values.shape))
        layers[3 * count] = quality | _to_flag(is_out_of_range.any(axis=0), OUT_OF_RANGE)
        for layer, (diagnostic, is_hidden) in zip(layers[3 * count + 1 :], diagnostics, strict=True):
            np.add(diagnostic, _to_nan(is_hidden), out=layer)
        return layers


def _solve_mixing(directions: np.ndarray, projection: np.ndarray) -> np.ndarray | None:
    """Return M with directions = M @ projection, if one exists. Such directions need no pass over the bands."""
    mixing = np.linalg.lstsq(projection.T.astype(float), directions.T)[0].T
    is_exact = np.linalg.norm(mixing @ projection - directions, axis=1) <= 1e-5 * np.linalg.norm(directions, axis=1)
    return (
        np.ascontiguousarray(mixing, np.float32) if is_exact.all() and len(projection) < projection.shape[1] else None
    )


def _to_flag(is_marked: np.ndarray, bits: int) -> np.ndarray:
    return is_marked.view(np.uint8) * np.uint8(bits)


def _to_nan(is_hidden: np.ndarray) -> np.ndarray:
    """Return NaN where `is_hidden`, and 0 elsewhere. Adding it costs the same however the pixels are scattered."""
    return np.float32(0) / ~is_hidden
