"""Reflectance models of grains, of their mixtures and of layers."""
