"""Regional trials against lme4, and on simulated trials with known truth."""

import numpy as np
import pandas as pd
import pytest

from warploci import InputError, variance_components

DESIGN = {"model": "regional", "variety": "gen", "year": "year", "location": "loc"}


def test_soybeans_match_lme4(data, device):
    folder = data / "statgen/soy_trial"
    plots, theirs = pd.read_table(folder / "yield.tsv"), f"{folder}/expected/lme4_regional"
    found = variance_components(plots, "yield", design=DESIGN, residual_by=[], device=device)
    expected = pd.read_table(f"{theirs}.varcomp.tsv", index_col=0).estimate.rename({"Residual": "residual"})
    np.testing.assert_allclose(
        found.components.variance, expected[found.components.component], rtol=1e-3, atol=0.5
    )
    means = pd.read_table(f"{theirs}.blue.tsv")
    np.testing.assert_allclose(found.varieties["mean"], means.estimate, atol=1e-3 * means.se.min())
    np.testing.assert_allclose(found.varieties.mean_standard_error, means.se, rtol=1e-3)


def simulated(traits, slopes=0.0):
    """Six varieties with means 0 to 5, in 3 years at 5 locations, with a fifth of the plots lost."""
    rng = np.random.default_rng(1)
    plots = pd.MultiIndex.from_product(
        [range(6), range(3), range(5), range(4)], names=["gen", "year", "loc", "rep"]
    )
    plots = plots.to_frame(index=False).sample(frac=0.8, random_state=1, ignore_index=True)

    def effects(*columns):
        return rng.normal(size=(len(plots), traits))[plots.groupby(list(columns)).ngroup()]

    gen = plots.gen.to_numpy()[:, None]
    values = gen + 3 * (effects("year") + effects("loc") + effects("year", "loc")) * (
        1 + slopes * (gen - 2.5)
    )
    values += (
        0.5 * (effects("gen", "year") + effects("gen", "loc") + effects("gen", "year", "loc")) * (not slopes)
    )
    values += effects("year", "loc", "rep") + rng.normal(size=values.shape) * (
        0.5 + plots[["loc"]].to_numpy() / 2
    )
    return plots.join(pd.DataFrame(values).add_prefix("y"))


def fit(plots, design, **settings):
    return variance_components(
        plots, plots.columns[4:], design=DESIGN | design, device="cpu", threads=1, **settings
    )


def covers(table, name, truth):
    return ((table[f"{name}_low"] < truth) & (truth < table[f"{name}_high"]))[table[name].notna()].mean()


def test_intervals_cover_and_each_environment_has_its_variance():
    found = fit(simulated(60), {"block": "rep", "check": 0})
    varieties, truth = found.varieties, found.varieties.variety.astype(int)
    assert 0.9 < covers(varieties, "difference", truth) < 0.99
    assert covers(varieties, "mean", truth) > 0.88  # which err together within a trait
    assert varieties.difference.isna().equals(truth == 0)
    assert (varieties.p_adjusted >= varieties.p_value)[truth > 0].all()
    variances = found.components.groupby("component").variance.mean()
    for location in range(5):
        own = [f"residual:{year}:{location}" for year in range(3)]
        assert variances[own].mean() == pytest.approx((0.5 + location / 2) ** 2, rel=0.12)
    assert (found.tests.df == 5).all()


def test_stability_finds_the_slopes():
    varieties = fit(simulated(100, 0.1), {}, method="minque", residual_by=[]).varieties
    assert 0.91 < covers(varieties, "slope", 1 + 0.1 * (varieties.variety.astype(int) - 2.5)) < 0.99
    assert (varieties.deviation_variance_low < varieties.deviation_variance).all()


def test_a_table_of_means_has_no_term_for_the_cells():
    means = simulated(1).groupby(["gen", "year", "loc"], as_index=False).mean()
    assert "gen:year:loc" not in set(fit(means, {}, residual_by=[]).components.component)
    with pytest.raises(InputError, match="the check '7' has no records"):
        fit(means, {"check": 7})


def test_means_that_a_fixed_term_confounds_are_missing():
    plots = simulated(1)
    plots["rep"] = np.where(plots.gen < 2, "early", "late")
    varieties = fit(plots, {"check": 0}, formula="rep", residual_by=[]).varieties
    assert varieties["mean"].isna().all()
    assert list(varieties.difference.notna()) == [False, True, False, False, False, False]


def test_one_year_needs_its_components_omitted():
    with pytest.raises(InputError, match=r"only the level '0'\. Name the components to leave out"):
        fit(simulated(1), {}, subset="year == 0")
    found = fit(simulated(1), {"omit": ["year", "year:loc", "gen:year", "gen:year:loc"]}, subset="year == 0")
    assert list(found.components.component[:2]) == ["loc", "gen:loc"]
