"""Optical constants: built in, from tables, or derived from a spectrum."""
