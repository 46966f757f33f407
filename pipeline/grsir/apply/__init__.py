"""From a model and cubes to maps: tiles, the dask graph and archives."""
