"""Pedigrees and genomic relationships: against rrBLUP and pedigreemm, the tabular method, and known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixed import textbook
from warploci import Genotypes, InputError, relationship_matrix, variance_components
from warploci.device.select import download, use
from warploci.formats.pedigree import Pedigree, read_pedigree
from warploci.genotypes.relationship import dominance_sum
from warploci.mixed import engine
from warploci.mixed.designs import descent
from warploci.simulate.cohort import polygenic_values, simulate_families
from warploci.simulate.herds import simulate_herds


def fit(records, formula, **settings):
    return variance_components(records, "y", formula, **{"device": "cpu", "threads": 1} | settings)


@pytest.mark.workflow
def test_holsteins_match_rrblup_and_pedigreemm(data, snakemake, device, tmp_path):
    folder = data / "statgen/holstein"
    pd.read_table(folder / "pedigree.tsv").sample(frac=1, random_state=1).to_csv(
        tmp_path / "pedigree.csv", index=False
    )
    model = {
        "traits": "milk",
        "formula": "C(herd) + log(dim) + (1|pedigree)",
        "pedigree": "pedigree.csv",
        "subset": "lact == 1",
    }
    snakemake(
        tmp_path,
        {"device": device, "phenotypes": {"path": str(folder / "milk.tsv")}, "models": {"animal": model}},
    )
    ours = {path.stem: pd.read_table(path) for path in (tmp_path / "results/models/animal").glob("*.tsv")}
    variances, blues, blups = (
        pd.read_table(folder / f"expected/rrblup_animal.{each}.tsv") for each in ("varcomp", "blue", "blup")
    )
    np.testing.assert_allclose(ours["components"].variance / 1e6, variances.estimate[:2], rtol=1e-3)
    np.testing.assert_allclose(
        ours["fixed"].estimate / 1e3, blues.estimate, atol=1e-3 * ours["fixed"].standard_error.min() / 1e3
    )
    values = ours["random"].set_index("level")
    np.testing.assert_allclose(
        values.estimate[blups.id] / 1e3, blups.ebv, atol=1e-3 * variances.estimate[0] ** 0.5
    )
    assert len(values) == 6547
    assert values.reliability.between(0, 1).all()
    expected = pd.read_table(folder / "expected/inbreeding.tsv")
    np.testing.assert_allclose(
        ours["inbreeding"].set_index("id").inbreeding[expected.id], expected.F, atol=1e-8
    )


def random_parents(rng, size, selfing=False):
    """Even animals are male, unless there is selfing."""
    before = np.maximum(np.arange(size)[:, None] // 2, 1)
    parents = (
        rng.integers(0, 2 * before, (size, 2)) if selfing else 2 * rng.integers(0, before, (size, 2)) + [0, 1]
    )
    return np.where((rng.random((size, 2)) < 0.85) & (parents < np.arange(size)[:, None]), parents, -1)


def assert_relationship(found, expected):
    np.testing.assert_allclose(found.times(np.eye(len(expected))), expected, atol=1e-10)
    np.testing.assert_allclose(found.diagonal, expected.diagonal(), atol=1e-10)
    inverse = found.inverse.entries.toarray()
    for levels, block in found.inverse.blocks:
        inverse[np.ix_(levels, levels)] += block
    np.testing.assert_allclose(inverse @ expected, np.eye(len(expected)), atol=1e-7)
    assert found.inverse.log_determinant == pytest.approx(np.linalg.slogdet(expected)[1])


@given(st.integers(0, 10**6), st.integers(2, 150), st.booleans(), st.integers(1, 3))
def test_any_pedigree_in_any_order_equals_the_tabular_method(seed, size, selfing, threads):
    rng = np.random.default_rng(seed)
    parents, order = random_parents(rng, size, selfing), rng.permutation(size)
    shuffled = np.append(np.argsort(order), -1)[parents[order]].astype(np.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(descent, "_ANIMALS_A_THREAD", 1)
        found = descent.Descent(Pedigree(order, shuffled, np.zeros(size), ""), threads).autosomal()
    assert_relationship(found, textbook.tabular(parents)[np.ix_(order, order)])


@pytest.mark.parametrize("side", [0, 1])
def test_sex_linked_relationships_equal_those_of_dropped_chromosomes(side):
    rng, size, drops = np.random.default_rng(1), 40, 100_000
    parents, single = random_parents(rng, size), np.arange(size) % 2 == side
    alleles = rng.normal(0, 0.5**0.5, (size, 2, drops))  # from the parent with two copies, and from the other
    for own, known in enumerate(parents):
        if (parent := known[1 - side]) >= 0:
            alleles[own, 0] = np.where(rng.random(drops) < 0.5, *alleles[parent])
        if (parent := known[side]) >= 0:
            alleles[own, 1] = alleles[parent, 0]
    values = alleles[:, 0] + alleles[:, 1] * ~single[:, None]
    found = descent.Descent(
        Pedigree(np.arange(size), parents.astype(np.int32), np.zeros(size), "")
    ).sex_linked(single, side)
    np.testing.assert_allclose(matrix := found.times(np.eye(size)), np.cov(values), atol=0.03)
    assert_relationship(found, matrix)


def test_single_step_is_the_pedigree_given_the_genotyped():
    rng = np.random.default_rng(2)
    parents, own, markers = random_parents(rng, 80), rng.permutation(80)[:35], rng.normal(size=(35, 20))
    a, g = textbook.tabular(parents), markers @ markers.T
    among = a[np.ix_(own, own)]
    slope, offset = np.linalg.solve(
        [[g.diagonal().mean(), 1], [g.mean(), 1]], [among.diagonal().mean(), among.mean()]
    )
    regression, blended = a[:, own] @ np.linalg.inv(among), 0.9 * (slope * g + offset) + 0.1 * among
    related = descent.Descent(Pedigree(np.arange(80), parents.astype(np.int32), np.zeros(80), "")).autosomal()
    assert_relationship(
        descent.single_step(related, own, g, 0.1), a + regression @ (blended - among) @ regression.T
    )


@pytest.fixture(scope="module")
def herds():
    return simulate_herds(600, generations=5, sire_share=0.08, herd_size=40, heritability=0.4)


def test_every_pedigree_term_gives_the_textbook_effects(herds, device):
    pedigree, records = herds
    records = pd.concat([records, records[::3].assign(y=lambda each: each.y[::-1].to_numpy())])
    variances = {
        "pedigree": 1,
        "pedigree.maternal": -0.3,
        "maternal": 0.5,
        "maternal_environment": 0.2,
        "sex_linked": 0.4,
        "id": 0.3,
        "residual": 2,
    }
    formula = "sex + (1|pedigree) + (1|maternal) + (1|maternal_environment) + (1|sex_linked)"
    found = fit(records, formula, pedigree=pedigree, variances=variances, device=device)
    ids, units = pd.Index(pedigree.id), np.eye(len(pedigree))
    parents, own = (
        np.column_stack([ids.get_indexer(pedigree[each]) for each in ("sire", "dam")]),
        ids.get_indexer(records.id),
    )
    male = (pedigree.sex == "M").to_numpy()
    linked = textbook.tabular(parents, np.column_stack([~male, np.full(600, 0.5)]), np.where(male, 0.5, 1))
    direct, maternal = units[own], units[parents[own, 1]]
    terms = [
        ([direct, maternal], textbook.tabular(parents)),
        ([maternal], units),
        ([direct], linked),
        ([direct], units),
    ]
    x = np.column_stack([np.ones(len(records)), records.sex == "M"])
    expected = textbook.solved(
        x, [*terms, ([np.eye(len(x))], np.eye(len(x)))], records.y.to_numpy(), list(variances.values())
    )
    for n, name in ((0, "pedigree"), (1, "maternal"), (3, "sex_linked")):
        effects = found.random[found.random.component == name]
        np.testing.assert_allclose(effects.estimate, expected["random"][n], atol=1e-8)
        priors = variances[name] * terms[max(n - 1, 0)][1].diagonal()
        np.testing.assert_allclose(effects.reliability, 1 - expected["errors"][n] / priors, atol=1e-8)
    assert list(found.heritability.kind) == ["narrow", "maternal", "total", "repeatability"]


def test_unknown_animals_and_dams_become_founders(herds, caplog):
    pedigree, records = herds
    found = fit(records, "(1|pedigree) + (1|maternal)", pedigree=pedigree[:-2], maternal_covariance=False)
    assert list(found.inbreeding.id[-4:]) == ["a598", "a599", "dam of a598", "dam of a599"]
    assert list(found.components.component) == ["pedigree", "maternal", "residual"]
    assert "'a598', 'a599'" in caplog.text


def test_iteration_is_close_to_the_exact_fit_and_to_the_truth():
    pedigree, records = simulate_herds(6000, generations=6, herd_size=20)
    exact, iterated = (
        fit(records, "C(herd) + sex + (1|pedigree)", pedigree=pedigree, solver=each)
        for each in ("exact", "iterative")
    )
    assert list(pd.concat([exact.fit, iterated.fit]).solver) == ["exact", "iterative"]
    errors = exact.components.standard_error
    assert (abs(exact.components.variance - [0.3, 0.7]) < 3 * errors).all()
    # The probes add an error of a fifth of the standard one, and the steps end at as much.
    assert (abs(iterated.components.variance - exact.components.variance) < 0.6 * errors).all()
    np.testing.assert_allclose(iterated.components.standard_error, errors, rtol=0.1)
    assert np.corrcoef(exact.random.estimate, iterated.random.estimate)[0, 1] > 0.999
    assert (iterated.random.reliability - exact.random.reliability).abs().mean() < 0.03
    assert np.corrcoef(exact.random.estimate, pedigree.value)[0, 1] ** 2 == pytest.approx(
        exact.random.reliability.mean(), abs=0.06
    )


@pytest.mark.parametrize(
    "text",
    [
        "Animal;Dam;Sire\r\n3;2;1\r\n\r\n4;0;3\r\n",
        "Herd book\nid,sire,dam,born\n1,,,2001\n2,NA,NA,2001\n3,1.0,2.0,2003\n4,3.0,,2005\n3,1,2,2003\n",
        "FID IID PAT MAT\nf 4 3 *\nf 3 1 2\n",
    ],
)
def test_pedigree_files_as_people_save_them(tmp_path, text):
    (tmp_path / "pedigree").write_text(text)
    found = read_pedigree(tmp_path / "pedigree")
    named = dict(zip(found.ids, np.append(found.ids, "")[found.parents].tolist(), strict=True))
    assert named == {"1": ["", ""], "2": ["", ""], "3": ["1", "2"], "4": ["3", ""]}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "id sire dam\na b x\nb c y\nc a z\nd a x",
            "loop: 'a' is a parent of 'c' is a parent of 'b' is a parent of 'a'",
        ),
        ("id sire dam\na a x\nb 0 0", "loop: 'a' is a parent of 'a'"),
        ("id sire dam\na x y\nb z x", "line 3, column 'dam': 'x' is both a sire and a dam"),
        ("id sire dam\na x y\na x z", "line 3, column 'id': 'a' has an earlier row with other parents"),
        ("id sire dam\nBull 0 0\na bull y", "'bull' has no row, but 'Bull' has"),
        ("id sire dam\n0 NA NA\na 0 y", "also means an unknown parent"),
        ("a x y\nb x y", "names them id, sire and dam"),
        ("id sire dam sex\nx 0 0 F\na x y M\nb x y M", "does not fit its place as a parent"),
        ("id sire dam\na x y\nb x y", "needs the sex of 'a', 'b'"),
    ],
)
def test_a_bad_pedigree_is_explained(tmp_path, rows, message):
    (path := tmp_path / "pedigree").write_text(rows + "\n")
    with pytest.raises(InputError, match=message):
        fit(
            pd.DataFrame({"id": list("aabb"), "y": [1, 2, 3, 5]}),
            "(1|pedigree) + (1|sex_linked)",
            pedigree=path,
        )


def test_selfing_halves_the_heterozygosity():
    pedigree = pd.DataFrame({"id": range(1, 61), "sire": range(60), "dam": range(60)})
    records, variances = pedigree.assign(y=np.arange(60.0) % 7), {"pedigree": 1, "residual": 1}
    found = fit(records, "(1|pedigree)", pedigree=pedigree, selfing=True, variances=variances)
    np.testing.assert_allclose(found.inbreeding.inbreeding, 1 - 0.5 ** np.arange(60), atol=1e-4)


def test_pedigree_words_are_columns_without_a_pedigree(herds):
    records = herds[1]
    assert list(fit(records.assign(pedigree=records.herd), "(1|pedigree)").components.component) == [
        "pedigree",
        "residual",
    ]
    with pytest.raises(InputError, match="needs a pedigree"):
        fit(records, "(1|pedigree)")


@pytest.fixture(scope="module")
def families():
    simulated, rng = simulate_families(40, 8, 900), np.random.default_rng(3)
    genotypes, genetic = simulated.genotypes(0.02), polygenic_values(simulated.dosages, 3, rng)
    records = pd.DataFrame({"id": np.tile(genotypes.samples[:300], 2), "env": np.repeat(["dry", "wet"], 300)})
    records["y"] = (genetic[:300, :1] + genetic[:300, 1:]).T.ravel() + rng.normal(size=600)
    return genotypes, records


def dominance_codes(genotypes):
    for dosages in genotypes.dosages().astype(float):
        called, codes = ~np.isnan(dosages), np.zeros(len(dosages))
        x, heterozygous = np.column_stack([np.ones(called.sum()), dosages[called]]), dosages[called] == 1
        codes[called] = heterozygous - x @ np.linalg.lstsq(x, heterozygous.astype(float))[0]
        yield codes


def test_genomic_terms_give_the_textbook_effects(families, device):
    genotypes, records = families
    codes, additive = np.array(list(dominance_codes(genotypes))), relationship_matrix(genotypes, device="cpu")
    with use(device) as chosen:  # the tables hold 24 bits
        np.testing.assert_allclose(download(dominance_sum(genotypes, chosen)), codes.T @ codes, atol=1e-3)
    formula = "env + (1|genomic) + (1|genomic_dominance) + (1|genomic_epistasis) + (1|genomic:env)"
    variances = {
        "genomic": 2,
        "genomic_dominance": 0.3,
        "genomic_epistasis": 0.2,
        "genomic:env": 1,
        "residual": 1,
    }
    found = fit(
        records, formula, genotypes=genotypes, variances=variances, repeats="independent", device=device
    )
    own, wet = np.tile(np.arange(300), 2), (records.env == "wet").to_numpy()
    terms = [
        ([np.eye(320)[own]], each)
        for each in (additive, *(k / k.diagonal().mean() for k in (codes.T @ codes, additive**2)))
    ]
    terms += [([np.eye(640)[own + 320 * wet]], np.kron(np.eye(2), additive)), ([np.eye(600)], np.eye(600))]
    expected = textbook.solved(
        np.column_stack([np.ones(600), wet]), terms, records.y.to_numpy(), list(variances.values())
    )
    np.testing.assert_allclose(found.random.estimate, np.hstack(expected["random"][:4]), atol=1e-5)
    np.testing.assert_allclose(found.random.standard_error**2, np.hstack(expected["errors"][:4]), atol=1e-5)
    assert found.random.level.iloc[-1] == "sample320:wet"
    assert list(found.heritability.kind) == ["narrow", "broad", "narrow_interaction"]


@pytest.mark.parametrize("method", ["reml", "minque"])
def test_streamed_genotypes_give_nearly_the_exact_fit(families, method, device):
    settings = {"genotypes": families[0], "method": method, "prediction": "blup", "device": device}
    exact, streamed = (
        fit(families[1], "env + (1|genomic) + (1|genomic:env)", solver=each, **settings)
        for each in ("exact", "iterative")
    )
    assert streamed.fit.solver[0] == "iterative"
    errors = exact.components.standard_error.fillna(0.1)
    assert (abs(streamed.components.variance - exact.components.variance) < 0.7 * errors).all()
    assert np.corrcoef(exact.random.estimate, streamed.random.estimate)[0, 1] > 0.99
    np.testing.assert_allclose(streamed.fixed.standard_error, exact.fixed.standard_error, rtol=0.1)


def test_inbred_lines_have_no_dominance(families):
    inbred = Genotypes.from_array(2 * (families[0].dosages() > 1))
    with pytest.raises(InputError, match="cannot identify 'genomic_dominance'"):
        fit(families[1], "(1|genomic) + (1|genomic_dominance)", genotypes=inbred)


def test_single_step_with_a_full_blend_is_the_pedigree_model(herds):
    pedigree, records = herds
    genotypes = Genotypes.from_array(np.random.default_rng(4).integers(0, 3, (50, 100)), pedigree.id[-100:])
    plain = fit(records, "(1|herd) + (1|pedigree)", pedigree=pedigree).random
    for blend, is_same in ((1, True), (0.05, False)):
        found = fit(
            records, "(1|herd) + (1|single_step)", pedigree=pedigree, genotypes=genotypes, blend=blend
        ).random
        assert np.allclose(found.estimate, plain.estimate, atol=1e-6) == is_same


@pytest.mark.parametrize("joint", [False, True])
def test_one_eigendecomposition_gives_the_same_fits(families, monkeypatch, caplog, device, joint):
    genotypes, rng = families[0], np.random.default_rng(5)
    values = polygenic_values(genotypes.dosages(), 4, rng) * [1, 1, 0, 2] + rng.normal(size=(320, 4))
    records = (
        pd.DataFrame(values @ (np.eye(4) + 0.1))
        .add_prefix("y")
        .assign(id=genotypes.samples, x=rng.normal(size=320))
    )
    arguments = records.sample(280, random_state=1), records.columns[: 4 - joint], "x + (1|genomic)"
    settings = {"genotypes": genotypes, "multivariate": joint, "device": device}
    with caplog.at_level("DEBUG"):
        found = variance_components(*arguments, **settings)
    assert "Diagonalising" in caplog.text
    monkeypatch.setattr(engine, "shared_levels", lambda _: None)
    expected = variance_components(*arguments, **settings)
    for name in ("components", "fixed", "random", "fit"):
        tables = (
            getattr(each, name).drop(columns="iterations", errors="ignore") for each in (found, expected)
        )
        pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-5)


def test_iteration_gives_errors_for_balanced_fixed_effects(families):
    records = pd.DataFrame({"id": np.tile(families[0].samples, 2), "env": np.repeat(["dry", "wet"], 320)})
    records["y"] = np.resize(families[1].y[:300], 640) + np.random.default_rng(6).normal(size=640)
    exact, iterated = (
        fit(records, "env + (1|genomic)", genotypes=families[0], solver=each)
        for each in ("exact", "iterative")
    )
    np.testing.assert_allclose(iterated.fixed.standard_error, exact.fixed.standard_error, rtol=0.1)
