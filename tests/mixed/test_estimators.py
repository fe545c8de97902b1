"""MINQUE, Henderson's method III, predictors, tests and the jackknife, against their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

from mixed import textbook
from warploci import InputError, variance_components
from warploci.mixed import quadratic

FORMULA = "x + (1|a) + (1|b) + (1|a:b)"


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    plots = pd.DataFrame(
        {"a": rng.integers(0, 7, 150), "b": rng.integers(0, 9, 150), "x": rng.normal(size=150)}
    )
    plots["cell"] = plots.groupby(["a", "b"]).ngroup()
    for name in ("y", "z"):
        plots[name] = sum(rng.normal(size=150)[plots[each]] for each in ("a", "b", "cell")) + rng.normal(
            size=150
        )
    plots["y"] += plots.a / 2
    plots["z"] += plots.a % 3
    return plots.assign(z=50 * (plots.z + plots.y), block=np.arange(150) % 5)


def explicit(plots):
    zs = [pd.get_dummies(plots[each]).to_numpy(float) for each in ("a", "b", "cell")] + [np.eye(len(plots))]
    return np.column_stack([np.ones(len(plots)), plots.x]), zs, [z @ z.T for z in zs]


def minque_forms(plots, priors=(1, 1, 1, 1)):
    x, _, parts = explicit(plots)
    p = textbook.projection(x, np.tensordot(priors, parts, 1))
    return [p @ each @ p for each in parts]


def fit(plots, traits="y", formula=FORMULA, **settings):
    return variance_components(plots, traits, formula, **{"device": "cpu", "threads": 1} | settings)


def assert_quadratic(found, forms, plots, rtol=1e-6):
    parts = explicit(plots)[2]
    v = np.tensordot(found.variance.clip(0), parts, 1)
    expected, covariance = textbook.quadratic_estimates(forms, parts, plots.y.to_numpy(), v)
    np.testing.assert_allclose(found.variance, expected, rtol=rtol)
    np.testing.assert_allclose(found.standard_error, np.sqrt(covariance.diagonal()), rtol=rtol)


@pytest.mark.parametrize(
    ("priors", "rtol"), [((1, 1, 1, 1), 1e-6), ((3, 0.1, 2, 5), 1e-6), ((0, 0, 0, 1), 2e-3)]
)
def test_minque(trial, priors, rtol, device):
    """The equations raise a prior of zero to 1e-4 of the variance of a level's mean."""
    named = dict(zip(("a", "b", "a:b", "residual"), priors, strict=True))
    found = fit(trial, method="minque", priors=named, device=device).components
    assert_quadratic(found, minque_forms(trial, priors), trial, rtol)


def test_few_probes_give_the_same_errors_where_the_terms_have_low_rank(trial, monkeypatch):
    monkeypatch.setattr(quadratic, "_MOST_PROBES", 90)
    assert_quadratic(fit(trial, method="minque").components, minque_forms(trial), trial)


def test_hendersons_method(trial):
    x, zs, _ = explicit(trial)
    spans = [np.hstack([x, *zs[:n]]) for n in range(5)]
    forms = np.diff([each @ np.linalg.pinv(each) for each in spans], axis=0)
    found = fit(trial, formula="x + (1|a:b) + (1|a) + (1|b)", method="henderson3").components
    assert_quadratic(found.iloc[[1, 2, 0, 3]], forms, trial)


def test_a_negative_estimate_is_kept_and_flagged():
    plots = pd.DataFrame({"a": np.arange(12) // 2, "y": np.tile([1.0, -1.0], 6)})
    found = fit(plots, formula="(1|a)", method="minque").components
    np.testing.assert_allclose(found.variance, [-1, 2])
    assert list(found.negative) == [True, False]


@pytest.mark.parametrize("prediction", ["lup", "aup"])
def test_linear_predictions_and_their_errors(trial, prediction):
    found, (x, zs, parts) = fit(trial, method="minque", prediction=prediction), explicit(trial)
    p, variances = textbook.projection(x, sum(parts)), found.components.variance.to_numpy()
    v, weights = np.tensordot(variances, parts, 1), zs[1].T @ p
    if prediction == "aup":
        weights *= np.sqrt(8 * variances[1]) / np.linalg.norm(weights @ trial.y)
    errors = weights @ v @ weights.T - 2 * variances[1] * weights @ zs[1] + variances[1] * np.eye(9)
    own = found.random[found.random.component == "b"]
    np.testing.assert_allclose(own.estimate, weights @ trial.y, rtol=1e-6)
    np.testing.assert_allclose(own.standard_error**2, errors.diagonal(), rtol=1e-6)
    gls = np.linalg.solve(x.T @ np.linalg.solve(sum(parts), x), np.linalg.solve(sum(parts), x).T)
    np.testing.assert_allclose(found.fixed.estimate, gls @ trial.y, rtol=1e-6)
    np.testing.assert_allclose(found.fixed.standard_error**2, np.diag(gls @ v @ gls.T), rtol=1e-6)


@pytest.mark.parametrize("method", ["reml", "minque", "henderson3"])
def test_the_jackknife_is_the_spread_of_refits(trial, method):
    settings = {"traits": ["y", "z"], "method": method}
    found = fit(trial, jackknife="block", **settings)
    refits = [fit(trial[trial.block != n], **settings) for n in range(5)]
    np.testing.assert_allclose(found.components.variance, fit(trial, **settings).components.variance)
    for column, errors in (("variance", "standard_error"), ("proportion", "proportion_standard_error")):
        spread = np.std([each.components[column] for each in refits], axis=0)
        np.testing.assert_allclose(found.components[errors], 2 * spread, rtol=1e-3)
    if method == "minque":
        effects = [each.random.query("component == 'a'") for each in (found, *refits)]
        spread = np.std([each.estimate for each in effects[1:]], axis=0)
        np.testing.assert_allclose(effects[0].standard_error, 2 * spread, rtol=1e-5)


def test_a_trait_does_not_depend_on_the_others(trial):
    data = trial.assign(gappy=trial.z.where(trial.block > 0))
    together = fit(data, ["y", "gappy", "z"], method="minque")
    for name in ("components", "fixed", "random", "tests"):
        alone = pd.concat(getattr(fit(data, each, method="minque"), name) for each in ("y", "gappy", "z"))
        pd.testing.assert_frame_equal(getattr(together, name), alone.reset_index(drop=True))


def test_minque_covariances(trial):
    found = fit(trial, ["y", "z"], method="minque", multivariate=True)
    forms, parts, between = minque_forms(trial), explicit(trial)[2], found.covariances[:4]
    inverse = np.linalg.inv([[np.vdot(a, b) for b in parts] for a in forms])
    np.testing.assert_allclose(
        between.covariance, inverse @ [trial.y @ a @ trial.z for a in forms], rtol=1e-6
    )
    yy, zz, yz = (
        np.tensordot(each, parts, 1)
        for each in (*found.components.variance.to_numpy().reshape(2, 4), between.covariance)
    )
    assert (between.correlation.abs() < 1).all()  # so none was clipped
    spread = [[np.trace(a @ yy @ b @ zz + a @ yz @ b @ yz) for a in forms] for b in forms]
    np.testing.assert_allclose(between.standard_error**2, np.diag(inverse @ spread @ inverse.T), rtol=1e-6)
    assert found.covariances.covariance.iloc[4] == pytest.approx(between.covariance.sum())


@pytest.fixture(scope="module")
def balanced():
    rng = np.random.default_rng(2)
    plots = pd.MultiIndex.from_product(
        [list("pqr"), range(6), list("uv"), range(2)], names=["whole", "plot", "sub", "rep"]
    )
    plots = plots.to_frame(index=False).assign(unit=np.arange(72) // 4)
    plots["y"] = 2 * rng.normal(size=18)[plots.unit] + rng.normal(size=72) + (plots["sub"] == "u")
    plots["z"] = plots.y + 3 * rng.normal(size=18)[plots.unit] + rng.normal(size=72)
    return plots


@pytest.mark.parametrize("intercept", ["", "0 +"])
def test_wald_tests_of_a_split_plot_are_the_exact_ones(balanced, intercept):
    found = fit(balanced, formula=f"{intercept} whole * sub + (1|unit)").tests.set_index("term")
    whole = anova_lm(smf.ols("y ~ whole", balanced.groupby(["whole", "unit"]).y.mean().reset_index()).fit())
    cells = {name: (balanced.whole == name) & (balanced["sub"] == "u") for name in "pq"}
    within = anova_lm(smf.ols("y ~ C(unit) + sub + p + q", balanced.assign(**cells)).fit())
    np.testing.assert_allclose(found.denominator_df, [15, 51, 51], rtol=1e-3)
    assert list(found.df) == [2, 1, 2]
    np.testing.assert_allclose(
        found.p_value[:2], [whole["PR(>F)"]["whole"], within["PR(>F)"]["sub"]], rtol=1e-3
    )


def test_unbalanced_tests_are_of_type_two(trial):
    found = fit(trial, formula="C(a) * x + C(b)").tests.set_index("term")
    expected = anova_lm(smf.ols("y ~ C(a) * x + C(b)", trial).fit(), typ=2).loc[found.index]
    np.testing.assert_allclose(
        found[["statistic", "df", "p_value"]], expected[["F", "df", "PR(>F)"]], rtol=1e-6
    )


def test_likelihood_ratios(trial):
    found = fit(trial, likelihood_ratios=True)
    ratio = fit(trial, formula="x + (1|a) + (1|b)").fit.reml_criterion[0] - found.fit.reml_criterion[0]
    assert found.components.likelihood_ratio[2] == pytest.approx(ratio)
    assert found.components.p_value[2] == pytest.approx(stats.chi2.sf(ratio, 1) / 2)


def test_joint_reml_of_balanced_groups_is_manova_and_conditions_by_regression(balanced, device):
    found = fit(balanced, ["y", "z"], "(1|unit)", multivariate=True, conditional="previous", device=device)
    values = balanced[["y", "z"]].to_numpy().reshape(18, 4, 2)
    within = np.mean([np.cov(each.T) for each in values], axis=0)
    between = np.cov(values.mean(axis=1).T) - within / 4
    variances = found.components.set_index("trait").variance
    np.testing.assert_allclose(variances["z"], [between[1, 1], within[1, 1]], rtol=1e-4)
    expected = [each[0, 1] / np.sqrt(each[0, 0] * each[1, 1]) for each in (between, within, between + within)]
    np.testing.assert_allclose(found.covariances.correlation, expected, rtol=1e-4)
    np.testing.assert_allclose(
        variances["z|y"], [1 / np.linalg.inv(each)[1, 1] for each in (between, within)], rtol=1e-4
    )
    y, z, given = found.random.estimate.to_numpy().reshape(3, -1)
    np.testing.assert_allclose(given, z - between[0, 1] / between[0, 0] * y, atol=1e-3)


def test_traits_on_different_records_have_no_residual_covariance(balanced, caplog):
    data = balanced.assign(y=balanced.y.where(balanced.rep == 0), z=balanced.z.where(balanced.rep == 1))
    found = fit(data, ["y", "z"], "sub + (1|unit)", multivariate=True).covariances
    assert list(found.covariance.isna()) == [False, True, True]
    assert 0 < found.correlation[0] < 1
    assert "share no level of 'residual'" in caplog.text


def test_given_variances_give_the_same_effects(trial):
    estimated = fit(trial, ["y", "z"], multivariate=True)
    own, shared = estimated.components.variance.to_numpy().reshape(2, 4), estimated.covariances.covariance
    given = {
        name: [[own[0, n], shared[n]], [shared[n], own[1, n]]]
        for n, name in enumerate(estimated.components.component[:4])
    }
    found = fit(trial, ["y", "z"], multivariate=True, variances=given)
    pd.testing.assert_frame_equal(found.random, estimated.random, atol=1e-5)
    assert found.components.standard_error.isna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "minqe"}, "Did you mean 'minque'"),
        ({"jacknife": "a"}, "Did you mean 'jackknife'"),
        ({"method": "minque", "priors": {"ab": 1}}, "Did you mean 'a:b'"),
        ({"method": "minque", "priors": {"a": -1}}, "not those of any effects"),
        ({"method": "minque", "likelihood_ratios": True}, "need REML"),
        ({"method": "henderson3", "residual_by": "a"}, "one residual variance"),
        ({"variances": {"a": 1}}, "lacks 'b', 'a:b', 'residual'"),
        ({"variances": {"a": "high", "b": 1, "a:b": 1, "residual": 1}}, "not one number"),
        ({"jackknife": "block", "subset": "block == 1"}, "needs 2 to"),
        ({"jackknife": "a", "subset": "a < 2"}, "without '0'"),
        ({"conditional": {"y": "y"}}, "needs other traits"),
        ({"traits": ["y", "twice"], "multivariate": True}, "a sum of others"),
    ],
)
def test_mistakes_are_explained(trial, settings, message):
    with pytest.raises(InputError, match=message):
        fit(trial.assign(twice=2 * trial.y), **settings)


def test_a_jackknife_leaves_the_degrees_of_freedom_alone(trial):
    pd.testing.assert_frame_equal(fit(trial, jackknife="block").fixed, fit(trial).fixed)


@pytest.mark.parametrize("formula", ["kind + C(a)", "C(a) + kind"])
def test_a_term_is_tested_only_where_the_others_leave_it_room(trial, formula):
    data = trial.assign(kind=np.where(trial.a < 3, "early", "late"))
    found = fit(data, formula=formula).tests.set_index("term")
    expected = anova_lm(smf.ols("y ~ kind", data).fit(), smf.ols("y ~ C(a)", data).fit()).iloc[1]
    assert list(found.df[["kind", "C(a)"]]) == [0, 5]
    assert found.statistic["C(a)"] == pytest.approx(expected.F)
