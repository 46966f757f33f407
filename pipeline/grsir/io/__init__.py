"""Cubes, spectra, databases and maps. Units, fill values and axis order are settled here."""
