"""Mating designs against qgtools and lme4, and against genes dropped through the crosses."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from warploci import InputError, variance_components

COTTON = {"female": "Female", "male": "Male", "generation": "Gen", "environment": "Year", "block": "Blk"}
TRAITS = ["CtYld", "TlnY", "LintY", "Bolls", "Bsize"]


def assert_variances(found, expected):
    """Both are indexed by trait and component."""
    expected = expected.rename(index={"Residual": "residual"}).drop(
        "REML_criterion", level=1, errors="ignore"
    )
    assert set(found.index) == set(expected.index)
    allowed = np.maximum(1e-3 * expected.abs(), 1e-6 * expected.groupby("trait").transform("sum"))
    assert ((found[expected.index] - expected).abs() <= allowed).all()


@pytest.mark.workflow
def test_cotton_matches_qgtools_and_lme4(data, snakemake, device, tmp_path):
    folder = data / "statgen/cotton_diallel"
    models = {
        name: {"traits": TRAITS, "method": "minque", "design": {"model": name, **COTTON}}
        for name in ("AD", "ADAA", "ADM")
    }
    models["reml"] = models["AD"] | {"method": "reml"}
    snakemake(
        tmp_path, {"device": device, "phenotypes": {"path": str(folder / "traits.tsv")}, "models": models}
    )

    def read(path, *index):
        return pd.read_table(path, dtype={"level": str}).set_index(list(index))

    variances = {
        name: read(tmp_path / f"results/models/{name}/components.tsv", "trait", "component").variance
        for name in models
    }
    assert_variances(
        variances.pop("reml"), read(folder / "expected/lme4_AD.varcomp.tsv", "trait", "component").estimate
    )
    textbook = read(folder / "expected/minque1.varcomp.tsv", "model", "trait", "component").textbook
    effects = pd.read_table(folder / "expected/qgtools.aup.tsv")
    effects[["component", "level"]] = effects.effect.str.replace("*", ":").str.extract(r"(\w+)\((.*)\)")
    by_environment = effects.component.str.fullmatch(".+E")  # which qgtools writes first
    effects.loc[by_environment, "level"] = effects.level.str.replace(r"(\d+):(.*)", r"\2:\1", regex=True)
    for name, found in variances.items():
        assert_variances(found, textbook[name])
        expected = effects[effects.model == name].set_index(["trait", "component", "level"]).aup
        ours = read(tmp_path / f"results/models/{name}/random.tsv", "trait", "component", "level").estimate
        assert set(ours.index) == set(expected.index)
        deviations = np.sqrt(found.clip(0))[expected.index.droplevel("level")].to_numpy()
        assert ((ours[expected.index] - expected).abs() <= 1e-3 * deviations).all()


class Genes:
    """Inbred parents with an allele of their own at each of some unlinked loci, and seeds made by meiosis.

    Effects have an axis of traits. A seed is (mother, egg, pollen, cytoplasm), with an allele for each locus.
    """

    def __init__(self, parents, traits, variances, rng, loci=1, seeds=3000):
        self.rng, self.shape, self.effects = rng, (seeds, loci), {}
        for direct, maternal in (("A", "Am"), ("D", "Dm"), ("C", "")):
            shared = variances.get(f"{direct}.{maternal}", 0)
            g = [[variances.get(direct, 0), shared], [shared, variances.get(maternal, 0)]]
            draws = rng.multivariate_normal([0, 0], g, (parents, parents, traits))
            draws = np.where(np.tri(parents)[:, :, None, None], draws, draws.swapaxes(0, 1))
            self.effects[direct], self.effects[maternal] = np.moveaxis(draws, -1, 0)

    def gamete(self, plant):
        return np.where(self.rng.random(self.shape) < 0.5, plant[1], plant[2])

    def cross(self, mother, father):
        return mother, self.gamete(mother), self.gamete(father), mother[3]

    def seeds(self, i, j, generation):
        first, second = ((None, np.full(self.shape, n), np.full(self.shape, n), n) for n in (i, j))
        hybrid = self.cross(first, second)
        again = self.cross(hybrid, hybrid)
        parents = {"P": (first, first), "F1": (first, second), "F2": (hybrid, hybrid), "F3": (again, again)}
        parents |= {
            "BC1": (hybrid, first),
            "BC2": (hybrid, second),
            "RBC1": (first, hybrid),
            "RBC2": (second, hybrid),
        }
        return self.cross(*parents[generation])

    def mean(self, kind, first, second):
        """Over the seeds, of the effect of a pair of alleles."""
        table = self.effects[kind]
        return (
            np.bincount((first * len(table) + second).ravel(), minlength=len(table) ** 2)
            @ table.reshape(-1, table.shape[2])
            / first.size
        )

    def value(self, seeds, is_triploid):
        mother, egg, pollen, cytoplasm = seeds
        total = self.effects["C"][cytoplasm, cytoplasm]
        for suffix, alleles in (("", [egg, pollen] + [egg] * is_triploid), ("m", mother[1:3])):
            for n, own in enumerate(alleles):
                total = total + self.mean("A" + suffix, own, own)
                total = total + sum(self.mean("D" + suffix, own, other) for other in alleles[:n])
        return total


def dropped(model, variances, traits, parents=9, generations=("F1", "F2", "BC1", "RBC2", "F3"), seed=1):
    """Each entry in two blocks of two environments, whose interactions are half as large."""
    rng = np.random.default_rng(seed)
    main, *local = (
        Genes(parents, traits, {k: v * size for k, v in variances.items()}, rng) for size in (1, 0.5, 0.5)
    )
    entries = [(n, n, "P") for n in range(parents)]
    entries += [
        (i, j, generations[(i + j + n) % len(generations)])
        for i, j in permutations(range(parents), 2)
        for n in range(2)
    ]
    rows, values, truth = [], [], {}
    for entry in entries:
        seeds = main.seeds(*entry)
        truth[entry] = main.value(seeds, model == "endosperm")
        for env, genes in enumerate(local):
            rows += [(*entry, env)] * 2
            values += [truth[entry] + genes.value(seeds, model == "endosperm")] * 2
    values = pd.DataFrame(100 + np.array(values) + rng.normal(size=(len(rows), traits))).add_prefix("y")
    return pd.DataFrame(rows, columns=["female", "male", "generation", "environment"]).join(values), truth


def fit(plots, model, design=(), **settings):
    design = {"model": model} | {key: key for key in plots.columns[:4]} | dict(design)
    return variance_components(plots, plots.columns[4:], design=design, device="cpu", threads=1, **settings)


SEED = {"A": 2, "A.Am": 0.8, "Am": 1.5, "D": 1.5, "D.Dm": -0.6, "Dm": 2, "C": 1}


@pytest.mark.parametrize(
    ("model", "variances"),
    [("embryo", SEED), ("endosperm", SEED), ("ADM", {"A": 2, "D": 3, "Am": 1, "Dm": 2})],
)
def test_estimates_are_unbiased_and_their_errors_honest(model, variances):
    plots, _ = dropped(model, variances, 400)
    found = fit(plots, model, method="minque").components
    truth = variances | {"E.".join(name.split(".")) + "E": size / 2 for name, size in variances.items()}
    truth |= {"E": 0, "residual": 1}
    assert set(found.component) == set(truth)
    for name, own in found.groupby("component"):
        assert abs(own.variance.mean() - truth[name]) < 3.5 * own.variance.sem(), name
        if name != "E":  # which has one degree of freedom
            assert 0.8 < np.sqrt((own.standard_error**2).mean()) / own.variance.std() < 1.35, name
            assert own.low.le(truth[name]).mean() + own.high.ge(truth[name]).mean() - 1 > 0.91, name


def test_reml_intervals_cover_seed_components():
    plots, _ = dropped("endosperm", SEED, 25, parents=8)
    found = fit(plots, "endosperm").components.query("component in @SEED")
    truth = found.component.map(SEED)
    assert ((found.low <= truth) & (truth <= found.high))[found.high.notna()].mean() > 0.88
    assert abs(((found.variance - truth) / truth.abs()).mean()) < 0.2


@pytest.mark.parametrize("method", ["reml", "minque"])
def test_heterosis_is_predicted_with_honest_errors(method):
    plots, truth = dropped("AD", {"A": 2, "D": 3}, 40, parents=7, generations=("F1", "F2"))
    found = fit(plots, "AD", method=method).heterosis
    entries = zip(
        found.female.astype(int),
        found.male.astype(int),
        found.generation,
        found.trait.str[1:].astype(int),
        strict=True,
    )
    values = np.array(
        [[truth[i, j, own][n], truth[i, i, "P"][n], truth[j, j, "P"][n]] for i, j, own, n in entries]
    )
    errors = (found.mid_parent - values @ [1, -0.5, -0.5]) / found.mid_parent_standard_error
    assert 0.8 < stats.iqr(errors.dropna(), scale="normal") < 1.25
    assert np.corrcoef(found.high_parent, values[:, 0] - values[:, 1:].max(axis=1))[0, 1] > 0.8
    np.testing.assert_allclose(found.high_parent + found.low_parent, 2 * found.mid_parent, atol=1e-9)


def test_heritability_follows_the_documented_weights():
    plots, _ = dropped("endosperm", SEED, 1)
    found = fit(plots, "endosperm")
    variances, shares = (
        found.components.set_index("component").variance,
        found.heritability.set_index("kind").estimate,
    )
    weights = {"A": 4.5, "D": 3, "C": 1, "Am": 2, "Dm": 1, "A.Am": 6, "D.Dm": 2}
    main, local = (
        {name: size * variances[(end + ".").join(name.split(".")) + end] for name, size in weights.items()}
        for end in ("", "E")
    )
    total = sum(main.values()) + sum(local.values()) + variances["residual"]
    assert shares["broad"] == pytest.approx(sum(main.values()) / total)
    assert shares["direct_interaction"] == pytest.approx((local["A"] + local["A.Am"] / 2) / total)
    assert shares["narrow"] == pytest.approx(shares[["direct", "cytoplasmic", "maternal"]].sum())


def test_a_component_that_the_crosses_cannot_identify_is_named():
    plots, _ = dropped("embryo", SEED, 1, parents=6, generations=("F1",))
    with pytest.raises(InputError, match=r"cannot tell the components .*'Am'.*'C'"):
        fit(plots, "embryo")
    found = fit(plots, "embryo", {"omit": ["C", "CE", "Dm", "DmE"]}, method="minque").components
    assert list(found.component[:5]) == ["E", "A", "A.Am", "Am", "D"]


def test_generations_may_be_spelled_in_several_ways():
    plots, _ = dropped("AD", {"A": 2, "D": 3}, 1, parents=5, generations=("F1", "F2"))
    expected = fit(plots, "AD").components
    coded = plots.assign(generation=plots.generation.map({"P": 0.0, "F1": 1, "F2": 2}))
    typed = plots.assign(
        generation=plots.generation.str.lower(), male=plots.male.where(plots.generation != "P")
    )
    for each in (coded, typed):
        pd.testing.assert_frame_equal(fit(each, "ad").components, expected)
    with pytest.raises(InputError, match="'3' is not a generation"):
        fit(coded.assign(generation=coded.generation + 1), "AD")
    with pytest.raises(InputError, match="its female and male differ"):
        fit(coded.assign(generation=0), "AD")


def test_joint_reml_converges_where_whole_components_vanish():
    plots, _ = dropped("AD", {"A": 2}, 16, parents=5, generations=("F1", "F2"))
    for first in range(4, 20, 2):
        found = fit(plots.iloc[:, [0, 1, 2, 3, first, first + 1]], "AD", multivariate=True).components
        assert not found.variance.between(0, 1e-9, "neither").any()
