"""From recipe files to a database."""

from grsir.simulation.databases import build_channels, load_recorded_recipe, simulate, simulate_arrays, spectra_at

__all__ = ["build_channels", "load_recorded_recipe", "simulate", "simulate_arrays", "spectra_at"]
