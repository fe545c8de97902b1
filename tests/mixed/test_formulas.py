"""Formulas, subsets and relationship matrices, as the public function takes them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal

from warploci.errors import InputError
from warploci.mixed.api import variance_components


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    plots = pd.MultiIndex.from_product([range(1, 13), ["north", "south", "v0"], [1, 2, 3]])
    plots = plots.to_frame(index=False, name=["gen", "loc", "rep"]).sample(frac=0.9, random_state=1)
    plots["age"] = rng.uniform(1, 9, len(plots))
    cells = plots.groupby(["gen", "loc"]).ngroup()
    plots["yield"] = (
        rng.normal(0, 2, 13)[plots.gen] + rng.normal(0, 1, 36)[cells] + rng.normal(size=len(plots))
    )
    return plots


def fit(data, formula, **options):
    return variance_components(data, "yield", formula, **{"device": "cpu"} | options)


def test_nesting_is_a_term_and_an_interaction(trial):
    nested = fit(trial, "(1|gen/loc)")
    assert list(nested.components.component) == ["gen", "gen:loc", "residual"]
    assert list(nested.random.level[[0, 1, 11, 12]]) == ["1", "2", "12", "1:north"]
    assert nested.components.proportion.sum() == pytest.approx(1)
    assert_frame_equal(nested.random, fit(trial, "(1 | factor(gen)) + 1 + (1|gen:loc) + (1|loc:gen)").random)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("0 + loc + (1|gen)", ["loc[north]", "loc[south]", "loc[v0]"]),
        ("(1|gen) - 1 + rep", ["rep"]),
        ("0 + (1|gen)", []),
        ("factor(rep) + (1|gen)", ["Intercept", "factor(rep)[T.2]", "factor(rep)[T.3]"]),
        ("log(age) + (1|gen) + I(age^2)", ["Intercept", "log(age)", "I(age^2)"]),
        ("C(rep):age + (1|gen)", ["Intercept", "C(rep)[1]:age", "C(rep)[2]:age", "C(rep)[3]:age"]),
    ],
)
def test_fixed_terms_are_named_as_written(trial, formula, terms, device):
    assert list(fit(trial, formula, device=device).fixed.term) == terms


def test_without_random_terms_it_is_least_squares(trial, device):
    expected = smf.ols("Q('yield') ~ loc * np.log(age)", trial).fit()
    result = fit(trial, "loc * log(age)", device=device)
    np.testing.assert_allclose(
        result.fixed.estimate,
        expected.params[[*expected.params.index]].sort_index()[
            [term.replace("log", "np.log") for term in result.fixed.term]
        ],
    )
    np.testing.assert_allclose(sorted(result.fixed.standard_error), sorted(expected.bse))
    np.testing.assert_allclose(result.components.variance, [expected.scale])
    assert result.random.empty


@pytest.mark.parametrize(
    "name", ["plant age", "plant.age", "class", "log", "v1", "âge 2", "2nd", "`age (d) | 1`"]
)
def test_any_column_name_works(trial, name):
    renamed = trial.rename(columns={"age": name.strip("`"), "gen": "line no."})
    result = fit(renamed, f"{name} + log({name}) + (1|line no.)", subset=f"{name} > 2 and rep < 9")
    expected = fit(trial[trial.age > 2], "age + log(age) + (1|gen)")
    np.testing.assert_array_equal(result.fixed.estimate, expected.fixed.estimate)
    assert result.fixed.term[1] == name.strip("`")


def test_a_whole_number_is_one_level_however_it_is_written(trial):
    written = trial.gen.astype(str) + np.where(trial.rep == 1, ".0", "")
    assert_frame_equal(fit(trial.assign(gen=written), "(1|gen)").random, fit(trial, "(1|gen)").random)


def test_aliased_columns_are_reported_and_change_nothing(trial, caplog):
    result = fit(
        trial.assign(south=3.0 * (trial["loc"] == "south"), none=0), "loc + south + none + age + (1|gen)"
    )
    assert list(result.fixed.term[result.fixed.aliased]) == ["south", "none"]
    assert "'south', 'none'" in caplog.text
    kept = result.fixed.dropna().reset_index(drop=True)
    assert_frame_equal(kept, fit(trial, "loc + age + (1|gen)").fixed)


def test_each_trait_uses_the_records_that_it_has(trial, caplog):
    data = trial.assign(
        late=trial["yield"].where(trial["loc"] != "north"), gen=trial.gen.where(trial.gen != 3)
    )
    with caplog.at_level("INFO"):
        both = variance_components(data, ["late", "yield"], "loc + (1|gen)", device="cpu")
    assert "lack the trait" in caplog.text
    assert "lack 'gen'" in caplog.text
    alone = variance_components(data.dropna(), "late", "loc + (1|gen)", device="cpu")
    assert_frame_equal(both.random[both.random.trait == "late"], alone.random)
    assert list(both.fit.records) == [len(data.dropna()), data.gen.count()]


@pytest.mark.parametrize(
    ("subset", "query"),
    [
        ("rep == 1", "rep == 1"),
        ("loc != 'north' & rep >= 2 | gen == 1", "(loc != 'north' and rep >= 2) or gen == 1"),
        ('loc %in% c("north", "v0") && !(rep == 2)', "loc in ['north', 'v0'] and rep != 2"),
        ("gen not in [1, 2] and 2 < age / 2 <= 4", "gen > 2 and 4 < age <= 8"),
        ("not gap > 5", "gap <= 5"),
        ("gap > 5 or rep == 1", "gap > 5 or rep == 1"),
    ],
)
def test_subsets_pick_the_right_records(trial, subset, query):
    data = trial.assign(gap=trial.age.where(trial.rep != 1))
    assert_frame_equal(fit(data, "age", subset=subset).fixed, fit(data.query(query), "age").fixed)


@pytest.mark.parametrize(
    ("formula", "subset", "message"),
    [
        ("yield ~ loc", None, "only its right side"),
        ("loc + (age|gen)", None, "not a random intercept"),
        ("loc * (1|gen)", None, "only be added"),
        ("loc + (1|gen", None, "not closed"),
        ("loc + * (1|gen)", None, "only be added"),
        ("loc + * age", None, "do not fit together"),
        ("(1|genn)", None, "Did you mean 'gen'"),
        ("lg(age)", None, "Did you mean 'log'"),
        ("(1|genomic/loc)", None, "on its own"),
        ("(1|genomic)", None, "need each other"),
        ("log(rep - 1)", None, "infinite or undefined"),
        ("log(loc)", None, "is not a finite number"),
        ("C(gen) + (1|gen)", None, "absorb the component 'gen'"),
        ("(1|loc) + (1|gen:loc:rep)", None, "components 'gen:loc:rep', 'residual' apart"),
        ("(1|gen) + (1|loc) + (1|gen:rep)", "rep == 1", "components 'gen', 'gen:rep' apart"),
        ("(1|loc)", "loc == 'north'", "only the level 'north'"),
        ("C(gen):loc:C(rep)", None, "too few"),
        ("I(2 * yield)", None, "does not vary"),
        ("age", "rep == 7", "no record meets"),
        ("age", "rep = 1", "cannot be read"),
        ("age", "rep", "cannot be read"),
        ("age", "rep == 1 # and gen == 2", "cannot be read"),
        ("age", "loc == north", "is not a finite number"),
        ("print(age)", None, "no function 'print'"),
        ("{age.sum()}", None, "cannot hold '{'"),
        ("I(age + (age).sum())", None, "cannot be read"),
        ("age", "len(loc) > 1", "no function 'len'"),
        ("age", "[x for x in rep] == 1", "cannot be read"),
    ],
)
def test_mistakes_are_explained(trial, formula, subset, message):
    with pytest.raises(InputError) as raised:
        fit(trial, formula, subset=subset)
    assert message in str(raised.value)


@pytest.fixture(scope="module")
def related():
    markers = np.random.default_rng(2).standard_normal((14, 40))
    return pd.DataFrame(markers @ markers.T / 40, range(15, 1, -1), range(15, 1, -1))


def test_repeated_records_get_a_term_for_the_sample(trial, related, device):
    options = {"relationship": related, "id": "gen", "device": device}
    implied = fit(trial, "loc + (1|genomic)", **options)
    assert list(implied.components.component) == ["genomic", "gen", "residual"]
    assert_frame_equal(implied.components, fit(trial, "loc + (1|genomic) + (1|gen)", **options).components)
    assert implied.fit.records[0] == (trial.gen != 1).sum()  # line 1 has no genotypes
    predicted = implied.random[implied.random.component == "genomic"]
    assert list(predicted.level) == [str(line) for line in related.index]  # 13 to 15 have no records


def test_heritability_ignores_the_matrix_scale_and_offset(related):
    rng = np.random.default_rng(3)
    markers = rng.standard_normal((150, 60))
    data = pd.DataFrame({"id": range(150), "yield": markers @ rng.normal(0, 0.15, 60) + rng.normal(size=150)})
    plain, moved = (
        fit(data, "(1|genomic)", relationship=matrix, samples=range(150)).components
        for matrix in (markers @ markers.T, 1e-4 * (markers @ markers.T + 70))
    )
    assert list(plain.component) == ["genomic", "residual"]
    np.testing.assert_allclose(moved.variance, plain.variance * [1e4, 1], rtol=1e-6)
    np.testing.assert_allclose(moved.proportion, plain.proportion, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda matrix: matrix.to_numpy(), "no sample IDs"),
        (lambda matrix: matrix.iloc[:, 1:], "has shape"),
        (lambda matrix: matrix * np.tri(14), "symmetric"),
        (lambda matrix: matrix - 0.6 * np.eye(14), "positive semidefinite"),
        (lambda matrix: -matrix, "positive semidefinite"),
        (lambda matrix: matrix.rename(index="line{}".format), "only 0 of its sample IDs"),
        (lambda matrix: 0 * matrix + np.eye(14), "'genomic', 'gen' apart"),
    ],
)
def test_bad_relationship_matrices_are_explained(trial, related, change, message):
    with pytest.raises(InputError, match=message):
        fit(trial, "(1|genomic)", relationship=change(related), id="gen")


def test_a_large_crossed_trial_stays_sparse_and_finds_its_variances():
    rng, plots = np.random.default_rng(4), 100_000
    gen, env = rng.integers(0, 1500, plots), rng.integers(0, 40, plots)
    y = rng.normal(0, 2, 1500)[gen] + rng.normal(0, 3, 40)[env] + rng.normal(0, 1, (1500, 40))[gen, env]
    data = pd.DataFrame({"gen": gen, "env": env, "yield": y + rng.normal(0, 1.5, plots)})
    fit(data[:2000], "(1|gen)")  # so that compiling is not counted
    tracemalloc.start()
    result = fit(data, "(1|gen) + (1|env) + (1|gen:env)").components
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert (np.abs(result.variance - [4, 9, 1, 2.25]) < 3 * result.standard_error).all()
