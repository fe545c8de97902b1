"""Binary traits against one regression at a time, and against exact distributions."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

from warploci.device.select import use
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.scan.api import scan_markers
from warploci.scan.binary import fits, statistics
from warploci.scan.binary.saddlepoint import saddlepoint_statistics
from warploci.simulate.cohort import polygenic_values, simulate_families


def study(samples=900, markers=12, missing_rate=0.0, fractional=False, intercept=0.0, lowest=0.25):
    random = np.random.default_rng(5)
    dosages = random.binomial(2, random.uniform(lowest, 0.6, (markers, 1)), (markers, samples)).astype(float)
    age, site = random.normal(size=samples), random.choice(list("abc"), samples)
    log_odds = intercept + 0.6 * age + 0.4 * (site == "a") + 0.5 * (dosages[0] - 1)
    if fractional:
        dosages *= random.uniform(0.8, 1, dosages.shape)
    dosages[random.random(dosages.shape) < missing_rate] = np.nan
    genotypes, cases = Genotypes.from_array(dosages), random.binomial(1, special.expit(log_odds))
    return genotypes, pd.DataFrame(
        {"id": genotypes.samples, "age": 5e4 + 1e3 * age, "site": site, "y": cases}
    )


def scan(genotypes, records, device, test="gwas", **settings):
    settings = {"traits": "y", "covariates": ["age", "site"], "relatedness": "none"} | settings
    return scan_markers(genotypes, records, tests=test, device=device, threads=1, **settings).tables[test][
        "y"
    ]


def covariates_of(records):
    return np.column_stack([pd.get_dummies(records["site"]).to_numpy(float), records["age"] / 1e3 - 50])


def textbook_fits(genotypes, records, columns_of=lambda dosage: [dosage], fill=False):
    for dosage in genotypes.dosages().astype(float):
        columns = np.column_stack(columns_of(dosage))
        columns = np.where(np.isnan(columns), np.nanmean(columns, axis=0), columns) if fill else columns
        design = np.column_stack([covariates_of(records), columns])
        yield sm.Logit(records["y"].to_numpy(), design, missing="drop").fit(disp=0, tol=1e-12)


def assert_equal_fits(found, expected, tolerance):
    expected = np.array([(fit.params[-1], fit.bse[-1], fit.pvalues[-1], fit.nobs) for fit in expected])
    assert set(found["method"]) == {"wald"}
    np.testing.assert_array_less(abs(found["beta"] - expected[:, 0]), tolerance * expected[:, 1])
    np.testing.assert_allclose(found[["standard_error", "n"]], expected[:, [1, 3]], rtol=tolerance)
    np.testing.assert_allclose(found["p_value"], expected[:, 2], rtol=50 * tolerance)


@pytest.mark.parametrize("way", ["direct", "series", "many covariates"])
@pytest.mark.parametrize(("missing_calls", "fractional"), [("drop", False), ("mean", False), ("drop", True)])
def test_additive_fits(device, monkeypatch, way, missing_calls, fractional):
    genotypes, records = study(missing_rate=0.03, fractional=fractional)
    monkeypatch.setattr(statistics, "FEWEST_TO_EXPAND", 10**9 if way == "direct" else 0)
    if way == "many covariates":
        monkeypatch.setattr(fits, "_MOST_PAIR_VALUES", 0)
    expected = textbook_fits(genotypes, records, fill=missing_calls == "mean")
    found = scan(genotypes, records, device, missing_calls=missing_calls)
    assert_equal_fits(found, expected, 1e-4 if way == "series" else 1e-5)  # each way's own stopping rule


@pytest.mark.parametrize("intercept", [0, -4.5])
def test_the_series_fits_most_markers_and_changes_nothing(device, monkeypatch, intercept):
    genotypes, records = study(12_000, 80, 0.01, intercept=intercept, lowest=0.0)
    dosages = genotypes.dosages()
    dosages[1], dosages[2], dosages[3] = 1, np.nan, 2 * (records["site"] == "b")
    genotypes, refitted, fit = Genotypes.from_array(dosages), [], fits.Regressions.fit
    direct = scan(genotypes, records, device)
    monkeypatch.setattr(statistics, "FEWEST_TO_EXPAND", 0)
    monkeypatch.setattr(fits.Regressions, "fit", lambda *x, **y: refitted.append(len(x[1])) or fit(*x, **y))
    pd.testing.assert_frame_equal(scan(genotypes, records, device), direct, rtol=1e-4, atol=2e-5)
    assert direct["p_value"].isna().tolist()[:5] == [False, True, True, True, False]
    assert sum(refitted) < 16


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_predictors_in_any_units(device, monkeypatch, unit):
    monkeypatch.setattr(statistics, "FEWEST_TO_EXPAND", 0)
    _, records = study()
    levels = np.random.default_rng(1).lognormal(size=(5, len(records))).astype(np.float32)
    predictors = pd.DataFrame(unit * levels.T, columns=list("pqrst")).assign(id=records["id"])
    found = scan(None, records, device, predictors=predictors)
    found[["beta", "standard_error"]] *= unit
    designs = (np.column_stack([covariates_of(records), each]) for each in levels)
    assert_equal_fits(found, (sm.Logit(records["y"].to_numpy(), each).fit(disp=0) for each in designs), 1e-4)


def test_dominance_fits(device):
    genotypes, records = study(missing_rate=0.03)
    expected = textbook_fits(genotypes, records, lambda dosage: [dosage, dosage == 1])
    assert_equal_fits(scan(genotypes, records, device, "dominance"), expected, 1e-5)


@pytest.mark.parametrize("environment", ["age", "site"])
def test_classical_interactions(device, environment):
    genotypes, records = study(missing_rate=0.03)
    by = [records["age"] - 5e4] if environment == "age" else [records["site"] == level for level in "bc"]
    expected = list(
        textbook_fits(genotypes, records, lambda dosage: [dosage, *(dosage * each for each in by)])
    )
    found = scan(genotypes, records, device, "gxe", environment=environment, gxe_errors="classical")
    for column, count in (("p_value", len(by)), ("p_joint", len(by) + 1)):
        tests = [fit.wald_test(np.eye(len(fit.params))[-count:], scalar=True) for fit in expected]
        np.testing.assert_allclose(found[column], [test.pvalue for test in tests], rtol=1e-4)
    if environment == "age":
        assert_equal_fits(found, expected, 1e-5)


def test_separation_gets_firths_estimate(device):
    _, records = study(300, 2)
    dosages = np.zeros((2, 300))
    dosages[0, np.flatnonzero(records["y"])[:25]], dosages[1, np.flatnonzero(records["y"] == 0)[:7]] = 1, 2
    found = scan(Genotypes.from_array(dosages), records, device)
    assert set(found["method"]) == {"firth"}
    assert found["p_value"][0] < 1e-3
    for dosage, beta in zip(dosages, found["beta"], strict=True):
        design = np.column_stack([covariates_of(records), dosage])

        def loss(effects, design=design):
            means = special.expit(design @ effects)
            penalty = np.linalg.slogdet(design.T * means * (1 - means) @ design)[1] / 2
            return -stats.bernoulli.logpmf(records["y"], means).sum() - penalty

        assert beta == pytest.approx(optimize.minimize(loss, np.zeros(5), jac="3-point").x[-1], rel=1e-4)


def test_saddlepoint_tails_are_near_the_exact_ones(device):
    """Given the number of cases, with equal risks, every set of cases is as likely as another."""
    column = np.random.default_rng(2).gamma(4, size=40)
    weight, cases = 0.125 * 0.875, np.array(list(itertools.combinations(range(40), 5)))
    columns = np.array([np.ones(40), (column - column.mean()) / column.std()]) / np.sqrt(40 * weight)
    every, scores = columns[1][cases].sum(axis=1), np.array([-2.1, 2.1, 2.5, 3, 3.5])
    with use(device) as chosen:
        arrays = map(chosen.upload, (np.tile(columns, (5, 1, 1)), np.full((1, 40), special.logit(0.125))))
        found = saddlepoint_statistics(*arrays, np.column_stack([0 * scores, scores]), chosen)
    exact = [np.mean(abs(every) >= abs(score)) for score in scores]
    np.testing.assert_allclose(stats.chi2.sf(found, 1), exact, rtol=0.1)


@pytest.mark.parametrize("missing_rate", [0, 0.2])
def test_carriers_who_are_all_cases_get_nearly_fishers_p(device, missing_rate):
    dosages = (np.arange(2000) < np.arange(2, 7)[:, None]).astype(float)
    dosages[:, 2000 - int(2000 * missing_rate) :] = np.nan
    genotypes = Genotypes.from_array(dosages)
    records = pd.DataFrame({"id": genotypes.samples, "y": (np.arange(2000) < 20).astype(int)})
    found = scan(genotypes, records, device, covariates=[])
    exact = [
        stats.hypergeom.pmf(carriers, 2000 * (1 - missing_rate), 20, carriers) for carriers in range(2, 7)
    ]
    np.testing.assert_allclose(found["neg_log_10_p_value"], -np.log10(exact), atol=0.4)


def test_p_values_do_not_underflow(device):
    genotypes, records = study(12_000, 2, lowest=0.5)
    for share in (0.5, 0.1):
        liability = genotypes.dosages()[0] + np.random.default_rng(0).logistic(size=12_000) / 5
        records["y"] = liability > np.quantile(liability, 1 - share)
        top = scan(genotypes, records.astype({"y": int}), device).iloc[0]
        assert 308 < top["neg_log_10_p_value"] < 5000
        assert top["p_value"] > 0


def test_swapping_cases_or_alleles_only_changes_signs(device):
    genotypes, records = study(2000, 60, intercept=-4, lowest=0.0)
    found = scan(genotypes, records, device)
    for other in (
        scan(Genotypes.from_array(2 - genotypes.dosages()), records, device),
        scan(genotypes, records.assign(y=1 - records["y"]), device),
    ):
        np.testing.assert_allclose(
            other[["beta", "p_value"]], found[["beta", "p_value"]] * [-1, 1], rtol=1e-5
        )


def test_a_level_with_no_case_is_left_out(caplog):
    genotypes, records = study()
    records.loc[records["site"] == "c", "y"] = 0
    pd.testing.assert_frame_equal(
        scan(genotypes, records, "cpu"), scan(genotypes, records[records["site"] != "c"], "cpu")
    )
    assert "only cases or only controls" in caplog.text


def test_a_covariate_that_separates_is_refused():
    genotypes, records = study()
    records["y"] = (records["age"] > records["age"].median()).astype(int)
    with pytest.raises(InputError, match=r"column 'y'.*tell cases from controls perfectly in \d\d\d of 900"):
        scan(genotypes, records, "cpu")


def families(repeats=1):
    random = np.random.default_rng(3)
    genotypes = simulate_families(40, 8, 450, chromosomes=3, min_frequency=0.15, seed=3).genotypes()
    own = 1.5 * polygenic_values(genotypes.dosages(), 1, random)[:, 0] + (repeats > 1) * random.normal(
        size=320
    )
    records = pd.DataFrame({"id": genotypes.samples, "own": own}).loc[np.repeat(np.arange(320), repeats)]
    records = records.assign(
        age=random.normal(5e4, 1e3, len(records)), site=random.choice(list("abc"), len(records))
    )
    return genotypes, records.assign(y=random.binomial(1, special.expit(records["own"]))).reset_index(
        drop=True
    )


def textbook_pql(cases, fixed, matrices):
    """P and P z, alternating between the working response and its restricted likelihood."""
    log_odds, variances = np.zeros(len(cases)), np.full(len(matrices), 0.5)
    for _ in range(7):
        means = special.expit(log_odds)
        weights = means * (1 - means)
        response = log_odds + (cases - means) / weights

        def projection(variances, weights=weights):
            inverse = np.linalg.inv(np.diag(1 / weights) + np.tensordot(variances, matrices, 1))
            return inverse - inverse @ fixed @ np.linalg.solve(fixed.T @ inverse @ fixed, fixed.T @ inverse)

        def gradient(variances, response=response, projection=projection):
            p = projection(variances)
            return [response @ p @ each @ p @ response - np.vdot(p, each) for each in matrices]

        variances = optimize.fsolve(gradient, variances, xtol=1e-3)
        log_odds = response - projection(variances) @ response / weights
    return projection(variances), projection(variances) @ response, weights


def dispersed(columns, projection, residuals, weights, relationship, repeats):
    """The variances under the mix of P and P inverse(W) P that has the right two moments."""
    matrices, same = (
        (projection, projection / weights @ projection),
        np.kron(np.eye(320), np.ones((repeats,) * 2)),
    )
    expected = [[np.vdot(matrix, kind) for matrix in matrices] for kind in (relationship, same)]
    mix = np.linalg.solve(expected, [residuals @ kind @ residuals for kind in (relationship, same)])
    return np.vecdot(columns @ np.tensordot(mix, matrices, 1), columns)


@pytest.mark.parametrize(("relatedness", "repeats"), [("loco", 1), ("none", 2), ("all", 2)])
def test_mixed_model_scores(device, relatedness, repeats):
    genotypes, records = families(repeats)
    found = scan(
        genotypes, records, device, relatedness=relatedness, markers=genotypes.markers["marker"][:150]
    )
    centred = np.repeat(
        genotypes.dosages() - genotypes.dosages().mean(axis=1, keepdims=True), repeats, axis=1
    )
    background = centred[150 * (relatedness == "loco") :].astype(float)
    matrices = [background.T @ background / 150] * (relatedness != "none")
    matrices += [np.kron(np.eye(320), np.ones((2, 2)))] * (repeats > 1)
    projection, residuals, weights = textbook_pql(
        records["y"].to_numpy(), covariates_of(records), np.array(matrices)
    )
    scores, variances = centred[:150] @ residuals, np.vecdot(centred[:150] @ projection, centred[:150])
    if relatedness != "none":
        variances = dispersed(centred[:150], projection, residuals, weights, matrices[0], repeats)
    # The variances are settled to 0.001 in log likelihood. Common alleles have tails that are nearly normal.
    plain = (found["method"] != "firth").to_numpy()
    np.testing.assert_allclose(found["standard_error"][plain], variances[plain] ** -0.5, rtol=0.01)
    np.testing.assert_allclose(found["beta"][plain], (scores / variances)[plain], rtol=0.01, atol=0.002)
    np.testing.assert_allclose(
        stats.chi2.isf(found["p_value"], 1), scores**2 / variances, rtol=0.03, atol=0.01
    )


@pytest.mark.parametrize(("test", "repeats"), [("gwas", 1), ("dominance", 1), ("gxe", 2)])
def test_no_matrix_gives_nearly_the_same(device, test, repeats):
    genotypes, records = families(repeats)
    exact, free = (
        scan(genotypes, records, device, test, relatedness="loco", environment="age", mixed_model=kind)
        for kind in ("exact", "matrix_free")
    )
    exact, free = (each["beta"] / each["standard_error"] for each in (exact, free))
    assert exact.corr(free) > 0.99
    assert free.std() == pytest.approx(exact.std(), rel=0.06)


def test_a_hit_under_relatedness_has_its_true_effect(device):
    random = np.random.default_rng(4)
    genotypes = simulate_families(125, 8, 900, chromosomes=3, min_frequency=0.3, seed=4).genotypes()
    dosages = genotypes.dosages()
    log_odds = (
        0.8 * polygenic_values(dosages[300:], 8, random) + (dosages[0] - dosages[0].mean())[:, None] - 1
    )
    records = pd.DataFrame(random.binomial(1, special.expit(log_odds)), columns=list("abcdefgh"))
    found = scan_markers(
        genotypes,
        records.assign(id=genotypes.samples),
        markers=genotypes.markers["marker"][:20],
        device=device,
        threads=1,
    )
    planted = found.hits[found.hits["marker1"] == genotypes.markers["marker"][0]]
    assert planted["significant"].sum() == 8
    assert planted["beta"].mean() == pytest.approx(1, abs=0.15)  # quasi-likelihood shrinks effects a little


@pytest.mark.parametrize("relatedness", ["none", "loco"])
def test_markers_with_nothing_to_test(device, relatedness):
    """The first chromosome does not vary, and on the second no carrier is a case, or every one is."""
    genotypes, records = families()
    dosages, random = genotypes.dosages(), np.random.default_rng(6)
    dosages[:150] = np.resize([0, 1, 2, np.nan], 150)[:, None]
    dosages[150:250] = (random.random((100, 320)) < 0.1) & (
        records["y"].to_numpy() == np.arange(100)[:, None] % 2
    )
    genotypes = Genotypes.from_array(dosages, markers=genotypes.markers)
    found = scan(genotypes, records, device, "gxe", environment="age", relatedness=relatedness)
    assert found[["beta", "p_value", "p_joint", "method"]][:150].isna().all(axis=None)
    assert found["p_value"][150:].min(skipna=False) > 1e-4
