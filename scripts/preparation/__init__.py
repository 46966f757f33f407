"""Scripts that derive the data files of forward_models from measured tables."""
