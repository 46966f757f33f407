import json

import numpy as np
import pandas as pd
import pytest

from grsir import InputError
from grsir.io.tables.curve_tables import read_curve_sample

TIMES = [0, 0.5, 1, 2, 4.5, 8]


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    labels = pd.Index([f"site {row}" for row in range(30)], name="site")
    X = pd.DataFrame(rng.normal(size=(30, 4)), labels, ["a", "=b$_$", "c", "d"])
    return X, pd.DataFrame(2 + np.outer(X["=b$_$"], TIMES) + rng.normal(0, 0.05, (30, 6)), labels, TIMES)


@pytest.fixture
def save(tmp_path):
    def write(X, Y, **style):
        paths = tmp_path / "x.csv", tmp_path / "y.csv"
        for table, path in zip((X, Y), paths, strict=True):
            table.to_csv(path, **style)
        return paths

    return write


def test_command_recovers_the_true_curve_from_shuffled_rows(cli, tables, save, tmp_path):
    X, Y = tables
    arguments = "spcr", *save(X, Y[::-1]), "-o", tmp_path / "fit", "--json"

    summary = json.loads(cli(*arguments).stdout)

    assert summary["selected"] == ["=b$_$"]
    assert summary["cv_error"] == pytest.approx(0.05**2, rel=0.5)
    coefficients = pd.read_csv(tmp_path / "fit/coefficients.csv")
    assert coefficients.columns.tolist() == ["time", "intercept", "'=b$_$"]
    np.testing.assert_allclose(coefficients.T, [TIMES, [2] * 6, TIMES], atol=0.05)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "fit/fitted_curves.csv", index_col=0).loc[Y.index], Y, atol=0.2)
    assert (tmp_path / "fit/spcr.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in cli(*arguments, fails=True).stderr


def test_refused_fit_writes_nothing(cli, tables, save, tmp_path):
    assert "only 4" in cli("spcr", *save(*tables), "-o", tmp_path / "fit", "--components", 5, fails=True).stderr
    assert not (tmp_path / "fit").exists()


def index_rows(table, name):
    return table.set_axis(pd.RangeIndex(len(table), name=name))


LAYOUTS = {
    "no labels": lambda X, Y: (X, Y, {"index": False}),
    "numbers for names": lambda X, Y: (X.set_axis(range(4), axis=1), Y, {"index": False}),
    "semicolons": lambda X, Y: (X, Y[::-1], {"sep": ";", "decimal": ","}),
    "numeric labels": lambda X, Y: (index_rows(X, "id"), index_rows(Y, "ID")[::-1], {}),
    "numeric labels named apart": lambda X, Y: (index_rows(X, "id"), index_rows(Y, "subject")[::-1], {}),
    "shuffled row numbers": lambda X, Y: (index_rows(X, None), index_rows(Y, None)[::-1], {}),
    "prefixed times": lambda X, Y: (X, Y.add_prefix("day-"), {}),
    "dates": lambda X, Y: (X, Y.set_axis(pd.to_datetime(TIMES, unit="D"), axis=1), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_sample(tables, save, layout):
    X, Y, style = LAYOUTS[layout](*tables)
    sample = read_curve_sample(*save(X, Y, **style))
    np.testing.assert_allclose(np.hstack([sample.X, sample.Y]), np.hstack(tables))
    assert sample.times.tolist() == TIMES


def test_shuffled_row_numbers_in_one_table_do_not_reorder_the_other(tables, tmp_path):
    X, Y = (index_rows(table, None)[::-1] for table in tables)
    X.to_csv(tmp_path / "x.csv")
    Y.to_csv(tmp_path / "y.csv", index=False)
    sample = read_curve_sample(tmp_path / "x.csv", tmp_path / "y.csv")
    np.testing.assert_allclose(np.hstack([sample.X, sample.Y]), np.hstack([X, Y]))


def test_bare_numbers_lose_no_row(tables, save):
    X, Y = tables
    sample = read_curve_sample(*save(X, Y[[1, 0, 8, 2]], index=False, header=False))
    assert sample.Y.shape == (30, 4)


@pytest.mark.parametrize(
    ("change", "style", "message"),
    [
        (lambda Y: Y[1:], {}, "no row for 'site 0'"),
        (lambda Y: Y[1:], {"index": False}, "30 samples and .* 29"),
        (lambda Y: Y.rename({"site 3": "site 4"}), {}, "site 4"),
        (lambda Y: Y.mask(Y.eq(Y.iloc[2, 3])), {}, "line 4, column '2.0'"),
        (lambda Y: Y.assign(total=1.5), {}, "'total' among its times"),
        (lambda Y: Y[[1, 0, 8, 2]], {}, "times in order"),
    ],
)
def test_inconsistent_tables_are_refused(tables, save, change, style, message):
    with pytest.raises(InputError, match=message):
        read_curve_sample(*save(tables[0], change(tables[1]), **style))


def test_text_column_is_ignored(tmp_path, caplog):
    (tmp_path / "x.csv").write_text("rain,Remarks,wind\n" + "".join(f"{row}.5,checked,{-row}\n" for row in range(6)))
    (tmp_path / "y.csv").write_text("site,0,1\n" + "".join(f"s{row},{row},2.5\n" for row in range(6)))
    sample = read_curve_sample(tmp_path / "x.csv", tmp_path / "y.csv")
    assert (sample.predictors, sample.labels[2], sample.X[2].tolist()) == (["rain", "wind"], "s2", [2.5, -2])
    assert "'Remarks', which are passed over" in caplog.text
