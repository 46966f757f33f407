"""What a competent user would write without grsir. Usage: python baselines.py FUNCTION [ARGUMENT...]

Each baseline does the minimum that represents its job, and imports only what it needs.
"""

import runpy
import sys

PARAMETERS = ["co2_grain_um", "h2o_fraction", "dust_fraction", "h2o_grain_um"]


def run_script(path, *arguments):
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")


def map_cubes(peer, rows, *cubes):
    for cube in cubes:
        run_script(peer, cube, f"{cube}.tif", rows)


def apply_single_index(spectra):
    import numpy as np

    knots = np.linspace(0, 1, 256)
    return np.interp(spectra @ np.full(spectra.shape[-1], 0.005, "float32"), knots, knots**2).astype("float32")


def map_netcdf(path, rows):
    import xarray as xr

    cube = xr.open_dataset(path, chunks={"wavelength": -1, "y": int(rows), "x": -1}).Reflectance
    settings = {"input_core_dims": [["wavelength"]], "dask": "parallelized", "output_dtypes": ["float32"]}
    xr.apply_ufunc(apply_single_index, cube, **settings).to_netcdf("peer.nc")


def predict_database():
    import pandas as pd
    import xarray as xr

    spectra = xr.load_dataset("db.nc").spectra.values
    pd.DataFrame({name: apply_single_index(spectra) for name in PARAMETERS}).to_csv("peer.csv")


def fit_pls(parameter_count=4):
    import numpy as np
    import xarray as xr
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.model_selection import GridSearchCV

    database = xr.load_dataset("db.nc")
    spectra = database.spectra.values + np.random.default_rng(0).normal(0, 0.003, database.spectra.shape)
    return {
        name: GridSearchCV(PLSRegression(), {"n_components": [4, 8, 16]}, cv=3).fit(
            spectra, np.log(database[name].values)
        )
        for name in PARAMETERS[: int(parameter_count)]
    }


def plot_map(path="a.tif"):
    import matplotlib.pyplot as plt
    import rioxarray

    rioxarray.open_rasterio(path)[:3].plot.imshow(col="band")
    plt.savefig("peer.png", dpi=200)


def plot_neighbours():
    """Draw the parameters of the 300 database spectra that are nearest to one pixel, as an approximate posterior."""
    import matplotlib.pyplot as plt
    import numpy as np
    import pandas as pd
    import rioxarray
    import xarray as xr

    database, spectrum = xr.load_dataset("db.nc"), rioxarray.open_rasterio("cube.img")[:, 5, 5].values
    nearest = np.linalg.norm(database.spectra.values - spectrum, axis=1).argsort()[:300]
    pd.plotting.scatter_matrix(pd.DataFrame({name: np.log(database[name].values[nearest]) for name in PARAMETERS}))
    plt.savefig("peer.png", dpi=200)


def merge_maps():
    import rioxarray
    from rioxarray.merge import merge_arrays

    merge_arrays([rioxarray.open_rasterio(name) for name in ("a.tif", "b.tif")]).drop_attrs().rio.to_raster("peer.tif")


def print_quartiles():
    import rioxarray

    for name in ("a.tif", "b.tif"):
        print(rioxarray.open_rasterio(name)[0].quantile([0.25, 0.5, 0.75]))


def fit_lasso(cross_validate=False):
    import numpy as np
    from sklearn.linear_model import MultiTaskLassoCV
    from sklearn.model_selection import cross_val_predict

    X, Y = (np.loadtxt(name, delimiter=",", skiprows=1) for name in ("x.csv", "y.csv"))
    MultiTaskLassoCV().fit(X, Y)
    if cross_validate:
        cross_val_predict(MultiTaskLassoCV(), X, Y)


def run_workflow(peer, plain_hapke):
    run_script(plain_hapke)
    fit_pls()
    run_script(peer, "cube.img", "peer.tif")
    plot_map("peer.tif")


def run_table_workflow(plain_hapke):
    import matplotlib.pyplot as plt
    import pandas as pd

    run_script(plain_hapke)
    spectra = pd.read_csv("spectra.csv", index_col=0).to_numpy().T
    estimates = pd.DataFrame({name: model.predict(spectra) for name, model in fit_pls().items()})
    estimates.to_csv("peer.csv")
    estimates.hist()
    plt.savefig("peer.png", dpi=200)


def predict_files(*paths):
    """Read spectra one file at a time, interpolate them to 184 bands, and apply a linear model."""
    import numpy as np
    import pandas as pd

    centres = np.linspace(1, 4, 184)
    spectra = np.array([np.interp(centres, *pd.read_csv(path, sep="\t").to_numpy().T) for path in paths])
    pd.DataFrame({"spectrum": paths, "size": spectra @ np.ones(184)}).to_csv("baseline.csv")
    return spectra


def calibrate_pls():
    import pandas as pd
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    truth = pd.read_csv("truth.csv")
    cross_val_predict(PLSRegression(3), predict_files(*truth.file), truth.co2_grain_um, cv=LeaveOneOut())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
