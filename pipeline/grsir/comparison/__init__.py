"""Observed spectra against the forward model, or against the look-up table."""

from grsir.comparison.against_recipe import SceneComparison, SpectrumComparison, compare_scene, compare_spectrum
from grsir.comparison.examples import FitSummary, summarize_fit
from grsir.comparison.pixels import pixel_spectrum, scattered_spectra

__all__ = [
    "FitSummary",
    "SceneComparison",
    "SpectrumComparison",
    "compare_scene",
    "compare_spectrum",
    "pixel_spectrum",
    "scattered_spectra",
    "summarize_fit",
]
