"""Look-up tables from other codes, with no recipe: PROSPECT-D for real leaves, and an independent Hapke model."""

import numpy as np
import pandas as pd

import grsir
from validation.mars import evaluate_worlds, load_benchmark
from validation.measures import REAL, SETTINGS, SHARED, SIZE, Evaluation, Result


def validate_leaves(indices, directory):
    spectra, output_directory = REAL / "leaves" / "angers_spectra.csv", directory / f"leaves-{indices}"
    training = {"indices": indices, "seed": SETTINGS.seed}
    grsir.run(spectra, output_directory, database=SHARED / "bench" / "leaf_lut.nc", training=training)
    truth = pd.read_csv(REAL / "leaves" / "angers_truth.csv", index_col=0)
    predictions = pd.read_csv(output_directory / spectra.name, index_col=0).loc[truth.index]
    traits = [Evaluation(predictions[truth[name] > 0], name, truth[name][truth[name] > 0]) for name in truth]
    yield Result("least fraction that keeps a value", min(trait.has_value.mean() for trait in traits), 0.85, form=".0%")
    yield Result("mean error of the four traits", np.mean([trait.error for trait in traits]), None, 0.19, ".3f")
    yield Result("mean coverage", np.mean([trait.coverage for trait in traits]), 0.85, form=".0%")
    yield Result("mean width", np.mean([trait.width for trait in traits]))


def validate_polar_table(indices, directory):
    model = grsir.train(SHARED / "bench" / "polar_train.nc", indices=indices, seed=SETTINGS.seed)
    sizes = evaluate_worlds(model)[SIZE]
    yield Result(
        "worlds: least fraction that keeps a value", min(size.has_value.mean() for size in sizes), 0.95, form=".0%"
    )
    yield Result("worlds: least coverage", min(size.coverage for size in sizes), 0.75, form=".0%")
    yield Result("worlds: median width", np.median([size.width for size in sizes]), None, 0.7)
    others = (grsir.predict(model, load_benchmark(f"terrains/{name}")) for name in ("slab", "water", "ground"))
    yield Result(
        "most slab, water or ground given a size", max(x[SIZE].notna().mean() for x in others), None, 0.03, ".1%"
    )
