"""The experimental design of a recipe."""

import numpy as np
import pytest
from scipy.stats import beta, kstest, qmc

from forward_models import RecipeError, draw_parameters, shipped_recipe
from forward_models.recipe.design import generate_halton_points
from forward_models.recipe.text import build_recipe


def build_mixture(*fractions, **sampling):
    materials = {f"m{i}": {"constants": "mars_dust", "grain_um": 50, "fraction": f} for i, f in enumerate(fractions)}
    return build_recipe({"materials": materials, "sampling": {"samples": 2000, **sampling}})


def test_halton_points_have_lower_discrepancy_than_random_ones():
    random = np.random.default_rng(0).random((500, 4))
    assert qmc.discrepancy(generate_halton_points(np.arange(500), 4, seed=1).T) < qmc.discrepancy(random) / 10


def test_design_depends_only_on_seed():
    first, again, other = (draw_parameters(shipped_recipe(), seed)["co2_grain_um"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert not np.isin(first, other).any()


def test_log_range_is_sampled_uniformly_in_logarithm():
    sizes = draw_parameters(shipped_recipe())["co2_grain_um"]
    assert len(np.unique(sizes)) == 12_000
    assert kstest(np.log(sizes / 1000) / np.log(150), "uniform").statistic < 0.002


@pytest.mark.parametrize("count", [2, 3, 9])
def test_free_fractions_are_uniform_on_simplex(count):
    design = np.array(list(draw_parameters(build_mixture(*[[0, 1]] * count)).values()))
    assert design.shape == (count, 2000)
    assert design.sum(axis=0) == pytest.approx(1)
    assert max(kstest(column, beta(1, count - 1).cdf).statistic for column in design) < 0.03


def test_fractions_stay_in_range_with_fixed_fraction():
    design = draw_parameters(build_mixture(0.2, [0.1, 0.5], [0, 0.3], [0.2, 0.7]))
    assert sum(design.values()) == pytest.approx(0.8)
    assert [column.min() for column in design.values()] == pytest.approx([0.1, 0, 0.2], abs=0.02)
    assert [column.max() for column in design.values()] == pytest.approx([0.5, 0.3, 0.7], abs=0.02)


def test_rest_fraction_is_never_negative():
    design = draw_parameters(build_mixture("rest", [0, 0.8], [0, 0.8]))
    assert 0.99 < sum(design.values()).max() <= 1


def test_grid_keeps_nodes_whose_fractions_sum_to_one():
    level = {"min": 0, "max": 1, "steps": 11}
    design = np.array(list(draw_parameters(build_mixture(level, level, level, design="grid")).values()))
    assert design.shape == (3, 66)
    assert design * 10 == pytest.approx(np.round(design * 10))


def test_grid_without_steps_divides_samples_between_axes():
    design = draw_parameters(build_mixture("rest", [0, 0.1], [0, 0.2], [0, 0.3], design="grid", samples=1000))
    assert [(column.size, np.unique(column).size) for column in design.values()] == [(1000, 10)] * 3


def test_nearly_infeasible_fraction_ranges_are_rejected():
    with pytest.raises(RecipeError, match="Narrow the ranges"):
        draw_parameters(build_mixture(*[[0, 0.2001]] * 5))


def test_at_min_puts_point_mass_on_minimum():
    values = draw_parameters(build_mixture("rest", {"min": 0.1, "max": 0.5, "at_min": 0.3}))["m1_fraction"]
    assert np.mean(values == 0.1) == pytest.approx(0.3, abs=0.002)
    assert kstest(values[values > 0.1], "uniform", (0.1, 0.4)).statistic < 0.005
