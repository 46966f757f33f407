"""Maps as GeoTIFF, netCDF and xarray Datasets."""
