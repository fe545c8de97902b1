"""Scans against one regression at a time, and against known truth."""

from itertools import combinations

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from warploci import variance_components
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.scan.api import scan_markers
from warploci.scan.tails import chi_square_tail, f_tail
from warploci.simulate.cohort import polygenic_values, simulate_families

UNFILTERED = {"min_cell_count": 0, "max_pair_r2": 1}


def study(families=25, children=6, markers=24, missing_rate=0.0, fractional=False, seed=3):
    random = np.random.default_rng(seed)
    genotypes = simulate_families(families, children, markers, chromosomes=3, seed=seed).genotypes(
        missing_rate
    )
    if fractional:
        genotypes = Genotypes.from_array(
            genotypes.dosages() * random.uniform(0.8, 1, genotypes.shape), markers=genotypes.markers
        )
    n = genotypes.shape[1]
    records = pd.DataFrame(
        {"id": genotypes.samples, "age": random.normal(5e4, 1e3, n), "site": random.choice(list("abc"), n)}
    )
    records["y"] = (
        polygenic_values(genotypes.dosages(), 1, random)[:, 0] + random.normal(size=n) + records["age"] / 2e3
    )
    records.loc[::11, "y"] = np.nan
    return genotypes, records


def analysed(genotypes, records, fill):
    known = records["y"].notna().to_numpy()
    dosages = genotypes.dosages()[:, known].astype(float)
    if fill:
        dosages = np.where(np.isnan(dosages), np.nanmean(dosages, axis=1, keepdims=True), dosages)
    records = records[known]
    sites = pd.get_dummies(records["site"]).to_numpy(float)
    return dosages, records["y"].to_numpy(), np.column_stack([sites, records["age"] / 1e3 - 50])


def reml(y, x, relationship):
    """The GLS fit at the variance ratio that maximises the restricted likelihood."""

    def covariance(log_ratio):
        return np.exp(log_ratio) * relationship + np.eye(len(y))

    def criterion(log_ratio):
        fit = sm.GLS(y, x, sigma=covariance(log_ratio)).fit()
        determinants = (
            np.linalg.slogdet(covariance(log_ratio))[1] - np.linalg.slogdet(fit.normalized_cov_params)[1]
        )
        return determinants + fit.df_resid * np.log(fit.ssr)

    return covariance(optimize.minimize_scalar(criterion, bounds=(-9, 9), options={"xatol": 1e-7}).x)


def relationship_of(genotypes, records, markers=slice(None)):
    dosages = genotypes.dosages()[markers].astype(float)
    z = np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))[:, records["y"].notna()]
    return z.T @ z / len(z)


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize(("missing_rate", "missing_calls"), [(0, "drop"), (0.08, "drop"), (0.08, "mean")])
def test_linear_scans(device, missing_rate, missing_calls, fractional):
    genotypes, records = study(missing_rate=missing_rate, fractional=fractional, markers=12)
    found = scan_markers(
        genotypes, records.sample(frac=1, random_state=0), tests=["gwas", "gxe", "epistasis"], traits="y",
        covariates=["age", "site"], environment="site", gxe_errors="classical", relatedness="none",
        missing_calls=missing_calls, report_p=1, device=device, **UNFILTERED,
    ).tables  # fmt: skip
    dosages, y, fixed = analysed(genotypes, records, fill=missing_calls == "mean")

    def fit(*columns):
        return sm.OLS(y, np.column_stack([fixed, *columns]), missing="drop").fit()

    for n, g in enumerate(dosages):
        main, full = fit(g), fit(g[:, None] * fixed[:, :3])
        row = found["gwas"]["y"].loc[n, ["beta", "standard_error", "p_value", "n"]].to_numpy(float)
        np.testing.assert_allclose(
            row, [main.params[-1], main.bse[-1], main.pvalues[-1], main.nobs], rtol=1e-7
        )
        row = found["gxe"]["y"].loc[n, ["statistic", "p_value", "df", "p_joint"]].to_numpy(float)
        np.testing.assert_allclose(
            row, [*full.compare_f_test(main), full.f_test(np.eye(7)[4:]).pvalue], rtol=1e-7
        )
    pairs = found["epistasis"]["y"].set_index(["marker1", "marker2"])
    assert len(pairs) >= 64
    for (i, a), (j, b) in combinations(enumerate(dosages, 1), 2):
        if (key := (f"marker{i}", f"marker{j}")) in pairs.index:
            pair = fit(a, b, a * b)
            np.testing.assert_allclose(
                pairs.loc[key, ["beta", "p_value"]], [pair.params[-1], pair.pvalues[-1]], rtol=1e-6
            )


@pytest.mark.parametrize("relatedness", ["all", "loco"])
def test_mixed_model_refits_the_ratio_for_each_marker(device, relatedness):
    genotypes, records = study(families=12, markers=60, missing_rate=0.03)
    records["y"] += 6 * np.nan_to_num(
        genotypes.dosages()[20], nan=1
    )  # which moves its ratio far from the null's
    found = scan_markers(
        genotypes, records, traits="y", covariates=["age", "site"], relatedness=relatedness, device=device
    )
    dosages, y, fixed = analysed(genotypes, records, fill=True)
    for n in (0, 20, 21, 59):
        others = np.arange(60) // 20 != n // 20 if relatedness == "loco" else slice(None)
        x = np.column_stack([fixed, dosages[n]])
        fit = sm.GLS(y, x, sigma=reml(y, x, relationship_of(genotypes, records, others))).fit()
        row = found.tables["gwas"]["y"].loc[n, ["beta", "standard_error"]].to_numpy(float)
        np.testing.assert_allclose(row, [fit.params[-1], fit.bse[-1]], rtol=2e-4)  # the ratio is interpolated


def test_mixed_pairs_equal_gls(device):
    genotypes, records = study(families=12, markers=60)
    found = scan_markers(
        genotypes,
        records,
        tests="epistasis",
        traits="y",
        covariates=["age", "site"],
        report_p=0.01,
        device=device,
    ).tables["epistasis"]["y"]
    dosages, y, fixed = analysed(genotypes, records, fill=True)
    covariance = reml(y, fixed, relationship_of(genotypes, records))
    assert len(found) > 0
    for row in found.itertuples():
        a, b = (dosages[int(name.removeprefix("marker")) - 1] for name in (row.marker1, row.marker2))
        fit = sm.GLS(y, np.column_stack([fixed, a, b, a * b]), sigma=covariance).fit()
        np.testing.assert_allclose(
            [row.beta, row.statistic], [fit.params[-1], fit.tvalues[-1] ** 2], rtol=1e-4
        )


@pytest.mark.parametrize("relatedness", ["none", "all"])
def test_balanced_repeats_equal_their_means(device, relatedness):
    genotypes, means = study(markers=90)
    noise = np.random.default_rng(0).normal(size=(3, len(means)))
    repeated = pd.concat([means.assign(y=means["y"] + each) for each in noise - noise.mean(axis=0)])
    found, expected = (
        scan_markers(genotypes, records, traits="y", relatedness=relatedness, device=device).tables["gwas"][
            "y"
        ]
        for records in (repeated, means)
    )
    # The sample's own variance is held at the null model's, so errors differ a little.
    assert (abs(found["beta"] - expected["beta"]) < 0.1 * expected["standard_error"]).all()
    np.testing.assert_allclose(found["standard_error"], expected["standard_error"], rtol=0.1)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ({}, {"relatedness": "none"}),
        ({"missing_rate": 0.1}, {"relatedness": "none"}),
        (
            {"missing_rate": 0.1},
            {"relatedness": "none", "missing_calls": "mean", "covariates": ["age", "site"]},
        ),
        ({"missing_rate": 0.05, "fractional": True}, {"relatedness": "none", "covariates": ["age"]}),
        ({"missing_rate": 0.02}, {"covariates": ["age"]}),
    ],
)
@pytest.mark.parametrize("filters", [{}, UNFILTERED])
def test_the_screen_loses_no_pair(device, data, settings, filters):
    genotypes, records = study(families=20, children=15, markers=130, **data)
    every, screened = (
        scan_markers(
            genotypes,
            records,
            tests="epistasis",
            traits="y",
            report_p=p,
            device=device,
            **settings,
            **filters,
        ).hits
        for p in (1, 0.02)
    )
    assert len(screened) > 40
    pd.testing.assert_frame_equal(
        screened, every[every["p_value"] <= 0.02].assign(fdr=screened["fdr"]), rtol=1e-7
    )


def test_results_do_not_depend_on_threads_or_other_traits():
    genotypes, records = study(markers=900, missing_rate=0.02)
    records["other"] = records["age"].where(records.index % 3 > 0) ** 2
    options = {
        "tests": ["gwas", "gxe", "epistasis"],
        "environment": "site",
        "report_p": 1e-3,
        "max_rows": 50,
        "device": "cpu",
    }
    alone = scan_markers(genotypes, records, traits=["y"], threads=1, **options).tables
    together = scan_markers(genotypes, records, traits=["other", "y"], threads=3, **options).tables
    assert len(alone["epistasis"]["y"]) == 50
    for test, tables in alone.items():
        pd.testing.assert_frame_equal(tables["y"], together[test]["y"], rtol=1e-7)


def test_a_pair_that_rests_on_one_sample_is_no_finding():
    random = np.random.default_rng(1)
    dosages = (random.random((2, 600)) < 0.04).astype(float)
    dosages[1] *= 1 - dosages[0]
    dosages[:, 0], y = 1, random.normal(size=600) + 12 * (np.arange(600) == 0)
    genotypes = Genotypes.from_array(dosages)
    options = {"tests": "epistasis", "traits": "y", "relatedness": "none", "device": "cpu"}
    records = pd.DataFrame({"id": genotypes.samples, "y": y})
    assert scan_markers(genotypes, records, min_cell_count=0, **options).hits["significant"].all()
    assert scan_markers(genotypes, records, **options).hits.empty


@pytest.mark.parametrize("kind", ["levels", "number", "repeated lines"])
def test_gxe_is_calibrated_when_variance_follows_the_environment(kind):
    random = np.random.default_rng(5)
    genotypes = simulate_families(
        150 if kind == "repeated lines" else 900, 1, 3000, min_frequency=0.02
    ).genotypes()
    ids = np.tile(genotypes.samples, 900 // genotypes.shape[1])
    level = np.arange(900) // 300 if kind == "repeated lines" else (random.random(900) < 0.15).astype(int)
    records = pd.DataFrame(
        {"id": ids, "e": random.lognormal(0, 0.6, 900) if kind == "number" else level.astype(str)}
    )
    for trait in range(4):
        noise = random.normal(size=900) * (records["e"] if kind == "number" else 1 + 2 * level)
        own = random.normal(size=(genotypes.shape[1], 4))[np.arange(900) % genotypes.shape[1]]
        records[f"y{trait}"] = noise + (kind == "repeated lines") * (
            2 * own[:, 3] + 2 * own[np.arange(900), level]
        )

    def inflation(**settings):
        options = {
            "traits": list(records.columns[2:]),
            "environment": "e",
            "relatedness": "none",
            "device": "cpu",
        }
        p = pd.concat(
            scan_markers(genotypes, records, tests="gxe", **options, **settings).tables["gxe"].values()
        )["p_value"]
        return stats.chi2.isf(p.median(), 1) / stats.chi2.isf(0.5, 1)

    assert 0.88 < inflation() < 1.12
    assert inflation(gxe_errors="classical") > 1.25


def test_tails_do_not_underflow():
    mpmath.mp.dps = 30
    for statistic, tested, residual in [
        (5, 1, 10),
        (1200, 1, 5000),
        (2e3, 1, 3e4),
        (1e9, 3, 90),
        (700, 15, 2000),
    ]:
        exact = mpmath.betainc(
            residual / 2,
            tested / 2,
            0,
            mpmath.mpf(residual) / (residual + tested * statistic),
            regularized=True,
        )
        assert f_tail([statistic], tested, residual)[0] == pytest.approx(
            -float(mpmath.log10(exact)), rel=1e-10
        )
        exact = mpmath.gammainc(tested / 2, statistic, regularized=True)
        assert chi_square_tail([2 * statistic], tested)[0] == pytest.approx(
            -float(mpmath.log10(exact)), rel=1e-10
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.assign(id="X" + r["id"]), "only 0 of its sample IDs"),
        (
            lambda r: r.assign(id=r["id"].replace("sample7", "Sample7")),
            "'Sample7' is not in .* which has 'sample7'",
        ),
        (lambda r: r.assign(y=3.0), "column 'y': is constant"),
        (lambda r: r.assign(y=r["site"]), "column 'y': holds text"),
        (lambda r: r.rename(columns={"y": "yy"}), "no column 'y'. Did you mean 'yy'"),
    ],
)
def test_bad_records(change, message):
    genotypes, records = study()
    with pytest.raises(InputError, match=message):
        scan_markers(genotypes, change(records), traits="y", device="cpu")


@pytest.mark.parametrize("relatedness", ["none", "all"])
def test_a_constant_marker_is_not_tested(relatedness):
    genotypes, records = study()
    dosages = genotypes.dosages().copy()
    dosages[:6] = np.array([0, 1, 2, 0, 1, 2])[:, None]
    dosages[3:6, ::7] = np.nan
    repeated = pd.concat([records, records[::2].assign(y=records["y"] + np.sin(records["age"]))])
    options = {"tests": ["gwas", "gxe"], "traits": "y", "environment": "site", "relatedness": relatedness}
    for tables in scan_markers(
        Genotypes.from_array(dosages), repeated, device="cpu", **options
    ).tables.values():
        assert tables["y"]["p_value"].isna().tolist() == [True] * 6 + [False] * 18


def test_levels_that_differ_only_in_case_are_refused():
    genotypes, records = study()
    records.loc[1, "site"] = "A"
    with pytest.raises(InputError, match="column 'site': the labels 'A' and 'a' differ only in letter case"):
        scan_markers(genotypes, records, traits="y", covariates="site", device="cpu")
    with pytest.raises(InputError, match="the labels 'A' and 'a' differ only in letter case"):
        variance_components(records, traits=["y"], formula="1 + (1|site)", device="cpu")
