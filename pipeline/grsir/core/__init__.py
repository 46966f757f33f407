"""The values that every room shares: bands, cubes, flags, errors and provenance."""
