"""Parsing and validating a recipe, and sampling its parameters."""
