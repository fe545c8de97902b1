"""Every kind of pair test against one regression at a time, and every screen against no screen."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from warploci.device import simd
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.scan.api import scan_markers
from warploci.scan.pairs import tensor_cores
from warploci.scan.pairs.tiles import PairSet
from warploci.simulate.cohort import polygenic_values, simulate_families, simulate_unrelated

UNFILTERED = {"min_cell_count": 0, "max_pair_r2": 1}
PLAIN = {"relatedness": "none"}
GENOTYPIC = {"pair_test": "genotypic"}
BY_SEX = {"tests": "epistasis_gxe", "environment": "sex"}


def study(families, children, markers, missing_rate=0.0, min_frequency=0.05):
    random = np.random.default_rng(2)
    cohort = simulate_families(families, children, markers, chromosomes=3, min_frequency=min_frequency)
    genotypes, n = cohort.genotypes(missing_rate), families * children
    records = pd.DataFrame(
        {"id": genotypes.samples, "age": random.normal(50, 9, n), "sex": random.integers(2, size=n)}
    )
    records["site"], records["weight"] = random.choice(list("abc"), n), random.normal(7e4, 9e3, n)
    value = (
        polygenic_values(cohort.dosages.astype(float), 1, random)[:, 0]
        + cohort.dosages[3]
        + records["age"] / 20
    )
    records["y"] = value + random.normal(size=n)
    liability = value + random.logistic(size=n)
    records["ill"], records["rare"] = (1 * (liability > liability.quantile(q)) for q in (0.55, 0.9))
    return genotypes, records


def pairs_of(genotypes, records, traits, tests="epistasis", **options):
    return scan_markers(genotypes, records, traits=traits, tests=tests, **options).tables[tests][traits]


def fit(y, columns, binary):
    """On the complete rows, with a basis for columns that repeat each other."""
    x = np.column_stack(columns).astype(float)
    known = ~np.isnan(x).any(axis=1)
    x, y = x[known], np.asarray(y)[known]
    if (rank := np.linalg.matrix_rank(x)) < x.shape[1]:
        x = np.linalg.svd(x, full_matrices=False)[0][:, :rank]
    return sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-11) if binary else sm.OLS(y, x).fit()


def assert_compares(row, y, without, added, binary):
    null, full = (fit(y, columns, binary) for columns in ([*without, 0 * added[0]], without + added))
    df = null.df_resid - full.df_resid
    ratio = 2 * (full.llf - null.llf)
    expected = (ratio, stats.chi2.sf(ratio, df), df) if binary else full.compare_f_test(null)
    np.testing.assert_allclose(
        [row.statistic, row.p_value, row.df, row.n], [*expected, full.nobs], 1e-5, 1e-7
    )
    if len(added) == 1:
        np.testing.assert_allclose(
            [row.beta, row.standard_error], [full.params[-1], full.bse[-1]], 1e-5, 1e-7
        )


def with_dosages(table, dosages):
    for row in table.itertuples():
        yield row, *(dosages[int(name.removeprefix("marker")) - 1] for name in (row.marker1, row.marker2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("covariates", [[], ["weight"]])
@pytest.mark.parametrize("trait", ["y", "ill"])
@pytest.mark.parametrize("kind", ["product", "genotypic", "sex", "site", "age"])
def test_equals_one_regression_at_a_time(device, kind, trait, covariates):
    genotypes, records = study(size := 400 if kind == "genotypic" else 1500, 1, 5, 0.03, min_frequency=0.2)
    options = {"pair_test": kind}
    if kind in records:
        options = {"tests": "epistasis_gxe", "environment": kind, "gxe_errors": "classical"}
    found = pairs_of(
        genotypes, records, trait, covariates=covariates, report_p=1, device=device, **PLAIN, **options
    )
    assert len(found) >= 8
    fixed = [np.ones(size), *(records[name] for name in covariates)]
    for row, a, b in with_dosages(found, genotypes.dosages().astype(float)):
        without, added = [*fixed, a, b], [a * b]
        if kind == "genotypic":
            cells = [(3 * a + b == cell) + 0 * a * b for cell in range(9)]
            without, added = [*without, a * a, b * b], cells
            least = 5 if trait == "y" else 5 / records[trait].mean()
            without += [cell for cell in cells if np.nansum(cell) < least]
        elif kind in records:
            levels = [records[kind] == level for level in "bc"] if kind == "site" else [records[kind]]
            without += [a * b, *(each * level for level in levels for each in (1, a, b))]
            added = [a * b * level for level in levels]
        assert_compares(row, records[trait], without, added, trait == "ill")


@pytest.mark.parametrize("trait", ["y", "ill"])
def test_measurements_may_have_any_units(device, trait):
    _, records = study(200, 1, 5)
    values = np.random.default_rng(0).lognormal(0, 0.4, (40, 200)) * np.geomspace(1e-7, 1e7, 40)[:, None]
    values[1], values[2, :9] = 3 * values[0] + values[1], np.nan
    values = values.astype(np.float32).astype(float)
    predictors = pd.DataFrame({"id": records["id"]} | {f"marker{n + 1}": row for n, row in enumerate(values)})
    options = {"predictors": predictors, "device": device, **PLAIN}
    every, screened = (pairs_of(None, records, trait, report_p=p, **options) for p in (1, 0.05))
    assert len(every) == 40 * 39 / 2 - 1  # the first two are correlated
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 0.05], rtol=1e-7)
    for row, a, b in with_dosages(screened[:8], values):
        a, b, unit = a / np.nanstd(a), b / np.nanstd(b), np.nanstd(a) * np.nanstd(b)
        row = row._replace(beta=row.beta * unit, standard_error=row.standard_error * unit)
        assert_compares(row, records[trait], [np.ones(200), a, b], [a * b], trait == "ill")


SCREENED = [
    ("ill", 0, PLAIN | GENOTYPIC),
    ("ill", 0.05, PLAIN | GENOTYPIC | UNFILTERED),
    ("rare", 0.05, PLAIN | GENOTYPIC | {"min_cell_count": 1}),
    ("ill", 0.05, PLAIN),
    ("rare", 0, PLAIN | UNFILTERED),
    ("rare", 0, PLAIN | {"covariates": ["age"]}),
    ("ill", 0.02, {"covariates": ["age"]}),
    ("ill", 0, GENOTYPIC),
    ("y", 0.05, PLAIN | GENOTYPIC | UNFILTERED),
    ("y", 0.02, GENOTYPIC | {"covariates": ["age"]}),
    ("y", 0, {}),
    ("y", 0.02, BY_SEX),
    ("y", 0.05, PLAIN | BY_SEX | UNFILTERED | {"environment": "site"}),
    ("ill", 0, PLAIN | BY_SEX | {"environment": "age"}),
]


@pytest.mark.parametrize(("trait", "missing_rate", "settings"), SCREENED)
def test_screens_lose_no_pair(device, trait, missing_rate, settings):
    genotypes, records = study(40, 8, 66, missing_rate)
    every, screened = (
        pairs_of(genotypes, records, trait, report_p=p, device=device, **settings) for p in (1, 0.03)
    )
    assert len(screened) > 10
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 0.03], rtol=1e-7)


@pytest.mark.parametrize(
    ("trait", "settings"),
    [("y", BY_SEX), ("y", {"mixed_model": "matrix_free"}), ("ill", PLAIN), ("ill", PLAIN | GENOTYPIC)],
)
def test_repeated_records_of_dosages(device, trait, settings):
    genotypes, records = study(50, 4, 30, 0.02, min_frequency=0.3)
    genotypes = Genotypes.from_array(0.9 * genotypes.dosages(), markers=genotypes.markers)
    noise = np.random.default_rng(1).normal(size=len(records))
    again = records.assign(y=records["y"] + noise, ill=records["ill"] ^ (noise > 0.7), sex=1 - records["sex"])
    every, screened = (
        pairs_of(genotypes, pd.concat([records, again]), trait, report_p=p, device=device, **settings)
        for p in (1, 0.09)
    )
    assert 0.3 < every["p_value"].median() < 0.7
    assert len(screened) > 5
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 0.09], rtol=1e-7)


def check_counting_screens(device="cpu", samples=2300):
    """With more samples than a byte can count."""
    for missing_rate in (0, 0.04):
        genotypes = simulate_unrelated(samples, 30, missing_rate=missing_rate)
        y = np.random.default_rng(0).normal(size=samples)
        records = pd.DataFrame({"id": genotypes.samples, "y": y, "ill": 1 * (y > 0)})
        for trait, test in (("y", {}), ("ill", {}), ("ill", GENOTYPIC)):
            every, screened = (
                pairs_of(genotypes, records, trait, report_p=p, device=device, **PLAIN, **test)
                for p in (1, 0.09)
            )
            assert len(screened) > 10
            pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 0.09], rtol=1e-7)


def test_more_samples_than_sixteen_bits_count(device):
    check_counting_screens(device, 70_000)


@pytest.mark.gpu
@pytest.mark.parametrize("samples", [2300, 70_000])
def test_the_screen_for_cards_other_than_hopper(monkeypatch, samples):
    monkeypatch.setattr(tensor_cores, "card_properties", lambda _: {"major": 8, "minor": 0})
    check_counting_screens("gpu", samples)


@pytest.mark.parametrize("name", simd.supported()[:-1])
def test_narrower_vectors(with_simd, name):
    with_simd(
        name, "import sys; sys.path.append('scan'); import test_pairs; test_pairs.check_counting_screens()"
    )


@pytest.mark.parametrize(("trait", "settings"), [("y", {}), ("ill", GENOTYPIC)])
def test_many_tiles_read_from_the_store_give_the_same(monkeypatch, trait, settings):
    genotypes, records = study(50, 4, 1700, 0.01)
    options = {"report_p": 1e-3, "max_rows": 300, "device": "cpu", **PLAIN, **settings}
    expected = pairs_of(genotypes, records, trait, threads=1, **options)
    monkeypatch.setattr("warploci.scan.pairs.calls._MOST_HOST_BYTES", 0)
    assert len(expected) == 300
    pd.testing.assert_frame_equal(
        pairs_of(genotypes, records, trait, threads=3, **options), expected, rtol=1e-9
    )


def test_a_set_against_all(device):
    genotypes, records = study(30, 6, 60)
    options, names = {"report_p": 0.05, "device": device, **PLAIN}, ["marker60", "marker7", "marker31"]
    every = pairs_of(genotypes, records, "y", **options)
    found = scan_markers(genotypes, records, traits="y", tests="epistasis", pair_with=names, **options)
    expected = every[every["marker1"].isin(names) | every["marker2"].isin(names)].reset_index(drop=True)
    assert len(expected) > 3
    pd.testing.assert_frame_equal(found.tables["epistasis"]["y"], expected, rtol=1e-9)
    np.testing.assert_allclose(found.hits["p_adjusted"], np.minimum(expected["p_value"] * (3 * 57 + 3), 1))


@given(st.lists(st.booleans(), min_size=2, max_size=25).filter(any), st.integers(1, 40), st.integers(1, 9))
def test_shards_and_patches_hold_each_pair_once(chosen, shards, size):
    found = []
    for part in (PairSet.holding(np.array(chosen)).shard(n, shards) for n in range(shards)):
        patches = list(part.patches(size))
        own = [
            sorted(part.order[[i, j]]) for rows, columns in patches for i in rows for j in columns if i < j
        ]
        assert (len(own), len(patches)) == (part.count, part.patch_count(size))
        found += own
    assert sorted(found) == [[i, j] for i, j in combinations(range(len(chosen)), 2) if chosen[i] or chosen[j]]


@pytest.mark.parametrize(
    ("trait", "settings"), [("y", {}), ("y", GENOTYPIC), ("y", BY_SEX), ("ill", {}), ("ill", GENOTYPIC)]
)
def test_a_planted_pair_is_the_top_finding(device, trait, settings):
    genotypes, records = study(150, 4, 45, min_frequency=0.3)
    a, b = stats.zscore(genotypes.dosages()[[5, 40]], axis=1)
    records["y"] += 0.7 * a * b * (2 * records["sex"] - 1 if "environment" in settings else 1)
    records["ill"] = 1 * (np.random.default_rng(0).random(600) < special.expit(a * b + a))
    options = {"tests": "epistasis", "device": device} | settings
    top = scan_markers(genotypes, records, traits=trait, **options).hits.iloc[0]
    assert (top["marker1"], top["marker2"], top["significant"]) == ("marker6", "marker41", True)


@pytest.mark.parametrize("relatedness", ["none", "all"])
def test_strong_main_effects_on_a_rare_trait_are_no_interaction(relatedness):
    random = np.random.default_rng(4)
    genotypes = Genotypes.from_array(random.binomial(2, 0.4, (300, 900)))
    a, b = genotypes.dosages()[:2]
    traits = {f"t{n}": 1 * (random.random(900) < special.expit(1.2 * (a + b) - 4.5)) for n in range(4)}
    found = scan_markers(
        genotypes, pd.DataFrame({"id": genotypes.samples} | traits), tests="epistasis", report_p=1,
        markers=["marker1", "marker2"], relatedness=relatedness, device="cpu",
    )  # fmt: skip
    assert stats.chi2.sf(stats.chi2.isf(found.hits["p_value"], 1).sum(), 4) > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (GENOTYPIC | BY_SEX, "no genotypic test"),
        ({"pair_with": ["rs1"]}, "names none of the markers"),
        ({"markers": ["marker2"]}, "only one marker"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        pairs_of(*study(20, 2, 9), "y", device="cpu", **options)
