"""Loci and joint models against PLINK, statsmodels and known truth."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from bed_reader import to_bed
from scipy import optimize, special

from warploci.device.select import use
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.scan.api import scan_markers
from warploci.scan.findings import joint
from warploci.scan.findings.api import scan_findings
from warploci.scan.findings.clumping import Clumper
from warploci.scan.findings.selection import Products, select_terms
from warploci.scan.findings.terms import Term
from warploci.simulate.cohort import polygenic_values, simulate_families


def cohort(families=50, children=6, markers=120, **options):
    genotypes = simulate_families(
        families, children, markers, min_frequency=0.25, seed=5, **options
    ).genotypes()
    dosages = genotypes.dosages().astype(float)
    return genotypes, dosages - dosages.mean(axis=1, keepdims=True), np.random.default_rng(11)


def find(genotypes, records, device, findings=None, **settings):
    scan = scan_markers(genotypes, records, **{"traits": "y", "report_p": 1e-2, "device": device} | settings)
    return scan_findings(scan, device=device, **findings or {})


def terms_of(found):
    effects = found.joint_effects.query("index1 >= 0")
    return set(zip(effects["kind"], effects["index1"], effects["index2"], strict=True))


def textbook_leads(ends, genotypes, r2, distance):
    dosages = genotypes.dosages().astype(float)
    with np.errstate(invalid="ignore"):
        squared = np.corrcoef(np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True))) ** 2
    chromosome, position = (genotypes.markers[name].tolist() for name in ("chromosome", "position"))

    def linked(a, b):
        if chromosome[a] != chromosome[b]:
            return "0" in (chromosome[a], chromosome[b]) and squared[a, b] >= r2
        return squared[a, b] >= r2 and not (
            distance is not None and abs(position[a] - position[b]) > distance
        )

    leads = [None] * len(ends)
    for n, (a, b) in enumerate(ends):
        for m, (c, d) in enumerate(ends if leads[n] is None else []):
            if leads[m] is None and ((linked(a, c) and linked(b, d)) or (linked(a, d) and linked(b, c))):
                leads[m] = n
    return leads


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(
    ("distance", "unplaced", "scale"), [(None, False, 1), (6000, True, 1), (6000, False, 0.9)]
)
def test_clumps_are_the_textbook_ones(device, pairs, distance, unplaced, scale):
    random, source = np.random.default_rng(2), simulate_families(2, 35, 200, chromosomes=3).genotypes(0.03)
    markers = source.markers.copy()
    markers.loc[::7, "position"] = np.nan
    markers.loc[:: 9 if unplaced else 1000, "chromosome"] = "0" if unplaced else "1"
    genotypes = Genotypes.from_array(source.dosages() * scale, markers=markers)
    varying = random.permutation(np.flatnonzero(np.nanstd(source.dosages(), axis=1) > 0))
    ends = random.choice(varying, (400, 2)) if pairs else np.column_stack([varying, varying])
    with use(device) as chosen:
        leads = Clumper(genotypes, 0.3, distance, chosen).leads(ends)
    assert leads.tolist() == textbook_leads(ends, genotypes, 0.3, distance)
    assert 10 < len(set(leads)) < 0.9 * len(leads)


@pytest.mark.skipif(not shutil.which("plink1.9"), reason="PLINK 1.9 is not installed")
def test_loci_are_plinks_clumps(device, tmp_path):
    """On inbred lines, where its r^2 of haplotypes is that of the dosages. No r^2 equals the limit."""
    families = simulate_families(3, 60, 400, seed=4)
    markers = families.genotypes().markers
    genotypes, random = (
        Genotypes.from_array(2.0 * families.haplotypes[0], markers=markers),
        np.random.default_rng(0),
    )
    y = polygenic_values(genotypes.dosages()[::40], 1, random)[:, 0] + 0.4 * random.normal(size=180)
    records = pd.DataFrame({"id": genotypes.samples, "y": y})
    scan = scan_markers(genotypes, records, relatedness="none", report_p=1e-2, device=device)
    loci = scan_findings(scan, clump_r2=0.2537, clump_distance=20_500, joint_model=False, device=device).loci

    properties = {
        "sid": markers["marker"],
        "chromosome": markers["chromosome"],
        "bp_position": markers["position"],
    }
    to_bed(
        tmp_path / "lines.bed", genotypes.dosages().T, {key: list(each) for key, each in properties.items()}
    )
    hits = scan.hits[scan.hits["significant"]]
    ranks = pd.DataFrame(
        {"SNP": hits["marker1"], "P": np.arange(1, len(hits) + 1) * 1e-8}
    )  # so that none ties
    ranks.to_csv(tmp_path / "hits.txt", sep="\t", index=False)
    command = "plink1.9 --bfile lines --clump hits.txt --clump-r2 0.2537 --clump-kb 20.5"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    plink = pd.read_table(tmp_path / "plink.clumped", sep=r"\s+")
    assert len(loci) > 10
    assert loci["marker1"].tolist() == plink["SNP"].tolist()
    assert loci["hits"].tolist() == (plink["TOTAL"] + 1).tolist()
    positions = markers.set_index("marker")["position"]
    members = (plink["SNP"] + "," + plink["SP2"]).str.findall(r"marker\d+")
    assert loci[["start1", "end1"]].to_numpy().tolist() == [
        [positions[m].min(), positions[m].max()] for m in members
    ]


def test_the_joint_model_is_least_squares(device):
    genotypes, g, random = cohort(600, 1, 60)
    site, age = random.choice(list("abc"), 600, p=[0.5, 0.3, 0.2]), random.normal(5e4, 1e3, 600)
    y = (
        0.6 * g[3]
        + 0.9 * g[10] * g[40]
        + g[25] * (site == "b")
        + (site == "c")
        + age / 2e3
        + random.normal(size=600)
    )
    records = pd.DataFrame({"id": genotypes.samples, "y": y, "site": site, "age": age})
    found = find(
        genotypes, records.sample(frac=1, random_state=1), device, tests=["gwas", "gxe", "epistasis"],
        covariates=["age"], environment="site", relatedness="none", gxe_errors="classical",
    )  # fmt: skip
    singles = {("additive", n, n) for n in (3, 10, 25, 40)}
    assert terms_of(found) == singles | {("epistasis", 10, 40), ("additive_x_environment", 25, 25)}

    sites = pd.get_dummies(site).to_numpy(float)
    blocks = [sites, age - age.mean(), g[[3, 10, 40]].T, g[10] * g[40], g[25, :, None] * sites]
    fit, effects = sm.OLS(y, np.column_stack(blocks)).fit(), found.joint_effects
    rows = pd.concat([effects.query("kind == 'covariates'"), effects.query("index1 in (3, 10, 40)")])
    rows = rows.sort_values(["kind", "index1"]).iloc[[3, 0, 1, 2, 4]]
    expected = np.column_stack([fit.params, fit.bse, fit.pvalues])
    np.testing.assert_allclose(rows[["beta", "standard_error", "p_value"]], expected[3:8], rtol=1e-7)
    by_site = effects.query("kind == 'additive_x_environment'")
    assert by_site["level"].tolist() == list("abc")
    np.testing.assert_allclose(
        by_site[["beta_in_level", "standard_error_in_level"]], expected[8:, :2], rtol=1e-7
    )
    np.testing.assert_allclose(
        by_site["beta"], fit.params[8:] - sites.mean(axis=0) @ fit.params[8:], rtol=1e-7
    )
    np.testing.assert_allclose(by_site["term_p_value"], fit.f_test("x9 = x10 = x11").pvalue, rtol=1e-6)

    nested = [sites, age, g[[3, 10, 25, 40]].T, g[10] * g[40], g[25, :, None] * sites[:, 1:]]
    explained = [sm.OLS(y, np.column_stack(nested[:n])).fit().ess / 599 for n in range(1, 6)]
    variances = np.append(np.diff(explained, prepend=0), fit.scale)
    np.testing.assert_allclose(found.joint_variance["variance"], variances, rtol=1e-7)
    np.testing.assert_allclose(found.joint_variance["share"], variances / variances.sum(), rtol=1e-7)


def test_with_relatedness_it_is_reml_and_gls(device):
    genotypes, g, random = cohort(markers=400)
    y = 1.2 * g[30] - 1.1 * g[250] + polygenic_values(g, 1, random)[:, 0] + random.normal(size=300)
    records = pd.DataFrame({"id": genotypes.samples, "y": y})
    found = find(genotypes, records, device, relatedness="all")
    assert terms_of(found) == {("additive", 30, 30), ("additive", 250, 250)}
    rows = found.joint_effects.sort_values("index1")
    x, related = np.column_stack([np.ones(300), g[[30, 250]].T]), g.T @ g / (g**2).sum() * 299

    def gls(ratio):
        return sm.GLS(y, x, sigma=ratio * related + np.eye(300)).fit()

    def criterion(ratio):
        fit, whole = gls(ratio), np.linalg.slogdet(ratio * related + np.eye(300))[1]
        return whole - np.linalg.slogdet(fit.normalized_cov_params)[1] + fit.df_resid * np.log(fit.ssr)

    polygenic, residual = found.joint_variance.set_index("kind")["variance"][["polygenic", "residual"]]
    # The fit stops within 0.001 of the greatest log likelihood, and the rest is exact for its ratio.
    assert criterion(polygenic / residual) < optimize.minimize_scalar(criterion, bounds=(0, 9)).fun + 2e-3
    fit = gls(polygenic / residual)
    np.testing.assert_allclose(rows[["beta", "standard_error"]].T, [fit.params, fit.bse], rtol=1e-7)
    np.testing.assert_allclose(residual, fit.scale, rtol=1e-7)

    large = find(genotypes, records, device, relatedness="all", mixed_model="matrix_free")
    # Its variance ratio rests on a few random probes.
    np.testing.assert_allclose(large.joint_effects.sort_values("index1")["beta"], rows["beta"], atol=0.02)
    np.testing.assert_allclose(large.joint_variance["share"], found.joint_variance["share"], atol=0.04)


def test_every_kind_of_planted_effect_is_found_in_repeated_records(device):
    genotypes, g, random = cohort(60, 4, 96, chromosomes=8)
    heterozygous = genotypes.dosages()[90] == 1
    steady = g[2] + 1.5 * heterozygous + 1.6 * g[15] * g[28] + 0.5 * polygenic_values(g, 1, random)[:, 0]
    steady += 0.4 * random.normal(size=240)
    records = pd.concat(
        pd.DataFrame({"id": genotypes.samples, "site": site}).assign(
            y=steady + sign * (1 + 0.6 * g[42] + 0.9 * g[55] * g[73]) + random.normal(0, noise, 240)
        )
        for site, sign, noise in (("dry", -1, 0.5), ("wet", 1, 1))
    )
    tests = ["gwas", "dominance", "gxe", "epistasis", "epistasis_gxe"]
    found = find(
        genotypes, records, device, tests=tests, environment="site", covariates=["site"], report_p=1e-3
    )
    effects = found.joint_effects.drop_duplicates(["kind", "index1", "index2"], keep="last")
    effects = effects.set_index(["kind", "index1", "index2"])
    planted = {("additive", 2, 2): 1, ("dominance", 90, 90): 1.5, ("epistasis", 15, 28): 1.6}
    planted |= {("additive_x_environment", 42, 42): 0.6, ("epistasis_x_environment", 55, 73): 0.9}
    required = {("additive", n, n) for n in (90, 15, 28, 42, 55, 73)} | {("epistasis", 55, 73)}
    assert terms_of(found) == {*planted, *required, *(("additive_x_environment", n, n) for n in (55, 73))}
    for term, beta in planted.items():
        assert abs(effects.loc[term, "beta"] - beta) < 3 * effects.loc[term, "standard_error"]
    variance = found.joint_variance.set_index("kind")
    assert variance["share"].sum() == pytest.approx(1)
    assert variance["variance"].sum() == pytest.approx(records["y"].var(), rel=0.05)
    assert variance.loc["residual", "variance"] == pytest.approx((0.5**2 + 1) / 2, rel=0.25)


def test_an_environment_in_which_a_locus_does_not_vary_has_no_effect_of_it(device):
    source, _, random = cohort(600, 1, 12)
    site, dosages = np.repeat(list("abc"), 200), source.dosages()
    dosages[4, site == "b"] = 0
    y = 1.5 * dosages[4] * (site == "c") + random.normal(size=600)
    genotypes = Genotypes.from_array(dosages, markers=source.markers)
    records = pd.DataFrame({"id": genotypes.samples, "y": y, "site": site, "country": site == "a"})
    found = find(
        genotypes, records, device, tests="gxe", environment="site", covariates="country", relatedness="none"
    )
    rows = found.joint_effects.query("kind == 'additive_x_environment'")
    slopes = [np.polyfit(dosages[4, site == each], y[site == each], 1)[0] for each in "ac"]
    np.testing.assert_allclose(rows["beta_in_level"], [slopes[0], np.nan, slopes[1]], rtol=1e-6)
    assert rows["term_df"].tolist() == [1, 1, 1]
    assert found.joint_effects.query("variable == 'country'")["beta"].isna().all()


@pytest.mark.parametrize("inbred", [False, True])
def test_a_genotypic_pair_enters_whole(device, inbred):
    source, _, random = cohort(900, 1, 12)
    dosages = 2.0 * (source.dosages() > 0.5) if inbred else source.dosages()
    genotypes = Genotypes.from_array(dosages, markers=source.markers)
    y = 2.5 * (dosages[1] == 1 + inbred) * (dosages[8] == 1 + inbred) + random.normal(size=900)
    found = find(
        genotypes, pd.DataFrame({"id": genotypes.samples, "y": y}), device, {"permutations": 19},
        tests="epistasis", pair_test="genotypic", relatedness="none", min_cell_count=0,
    )  # fmt: skip
    rows = found.joint_effects.query("kind == 'epistasis' and index1 == 1 and index2 == 8")
    cells, *margins = (
        pd.get_dummies(each).to_numpy(float) for each in (3 * dosages[1] + dosages[8], dosages[1], dosages[8])
    )
    _, p_value, freedom = sm.OLS(y, cells).fit().compare_f_test(sm.OLS(y, np.hstack(margins)[:, 1:]).fit())
    assert len(rows) == 4
    np.testing.assert_allclose(rows[["term_df", "term_p_value"]], [[freedom, p_value]] * 4, rtol=1e-6)


def test_a_locus_leaves_when_later_ones_explain_it():
    random = np.random.default_rng(0)
    a, b, noise, error = random.normal(size=(4, 400))
    columns = np.column_stack([a + b + 0.5 * noise, a, b, a, a + b + 0.5 * error])
    terms = [Term("gwas", (n,)) for n in range(4)]
    products = Products(
        columns.T @ columns, (columns**2).sum(axis=0), {t: [t.markers[0]] for t in terms}, 400
    )
    assert max(terms, key=lambda term: products.tail(term, [])) == terms[0]
    chosen, was_cut = select_terms(products, dict.fromkeys(terms, 4.0), [], False, 10)
    assert (sorted(chosen), was_cut) == (terms[1:3], False)
    others = {term: products.tail(term, [each for each in terms[:3] if each != term]) for term in terms[:3]}
    assert products.tails(terms[:3]) == pytest.approx(others)
    assert select_terms(products, dict.fromkeys(terms, 4.0), [], False, 1) == (terms[:1], True)


def test_a_binary_trait_gets_a_logistic_fit(device):
    genotypes, g, random = cohort(1500, 1, 40)
    age = random.normal(size=1500)
    y = random.random(1500) < special.expit(-1 + 0.8 * g[5] - 0.7 * g[22] + 0.5 * age)
    records = pd.DataFrame({"id": genotypes.samples, "y": y + 1, "age": age})
    found = find(genotypes, records, device, covariates=["age"], relatedness="none")
    fit = sm.Logit(y, np.column_stack([np.ones(1500), age - age.mean(), g[[5, 22]].T])).fit(disp=False)
    rows = found.joint_effects.sort_values("index1", kind="stable")
    np.testing.assert_allclose(
        rows[["beta", "standard_error", "p_value"]].T, [fit.params, fit.bse, fit.pvalues], 1e-6
    )
    explained = fit.fittedvalues.var(ddof=1)
    assert found.joint_variance["share"].iloc[:2].sum() == pytest.approx(
        explained / (explained + np.pi**2 / 3)
    )


@pytest.mark.parametrize(
    ("relatedness", "kind"), [("none", "auto"), ("loco", "auto"), ("all", "matrix_free")]
)
def test_a_locus_whose_carriers_are_all_cases_stays_finite(device, relatedness, kind):
    source, _, random = cohort(60, 5, 60)
    dosages, y = source.dosages(), random.random(300) < 0.2
    dosages[7] = np.arange(300) % 15 == 0
    y[dosages[7] > 0] = True
    genotypes = Genotypes.from_array(dosages, markers=source.markers)
    found = find(
        genotypes,
        pd.DataFrame({"id": genotypes.samples, "y": 1 * y}),
        device,
        relatedness=relatedness,
        mixed_model=kind,
    )
    (row,) = found.joint_effects.query("index1 >= 0").itertuples()
    # For a 2 x 2 table, Firth's estimate adds a half to each cell.
    others = y[dosages[7] == 0]
    assert row.index1 == 7
    assert row.beta == pytest.approx(
        np.log(20.5 / 0.5 * (280.5 - others.sum()) / (others.sum() + 0.5)),
        rel=1e-5 if relatedness == "none" else 0.05,
    )
    assert found.joint_variance["share"].sum() == pytest.approx(1)


def test_measurements_are_loci_too(device):
    random = np.random.default_rng(3)
    levels = pd.DataFrame(random.normal(100, 20, (200, 12)), columns=[f"gene{n}" for n in range(12)])
    levels["twin"] = levels["gene2"] + random.normal(0, 15, 200)
    x = (levels - levels.mean()).to_numpy()
    y = 0.05 * x[:, 2] + 0.002 * x[:, 4] * x[:, 9] + random.normal(size=200)
    ids = [f"s{n}" for n in range(200)]
    found = find(
        None, pd.DataFrame({"id": ids, "y": y}), device, predictors=levels.assign(id=ids), relatedness="none",
        tests=["gwas", "epistasis"],
    )  # fmt: skip
    assert found.loci[["marker1", "hits"]].to_numpy().tolist() == [["gene2", 2], ["gene4", 1]]
    fit = sm.OLS(y, sm.add_constant(np.column_stack([x[:, [2, 4, 9]], x[:, 4] * x[:, 9]]))).fit()
    # Measurements are stored in single precision.
    np.testing.assert_allclose(found.joint_effects["beta"], fit.params, rtol=1e-5)


def test_repeated_names_and_inbred_units(device):
    source, g, random = cohort(300, 1, 30)
    genotypes = Genotypes.from_array(source.dosages(), markers=source.markers.assign(marker="."))
    genotypes = Genotypes.whole(genotypes.samples, genotypes.markers, genotypes.stores[0], "lines", unit=0.5)
    records = pd.DataFrame({"id": genotypes.samples, "y": g[17] + random.normal(size=300)})
    found = find(genotypes, records, device, relatedness="none")
    assert terms_of(found) == {("additive", 17, 17)}
    assert found.joint_effects["beta"].iloc[1] == pytest.approx(found.loci["beta"].item())


def test_without_a_significant_hit_the_tables_are_empty(device):
    genotypes, _, random = cohort()
    records = pd.DataFrame({"id": genotypes.samples, "y": random.normal(size=300)})
    for report_p in (1e-1, 1e-12):
        found = find(genotypes, records, device, tests=["gwas", "epistasis"], report_p=report_p)
        assert [len(each) for each in (found.loci, found.joint_effects, found.joint_variance)] == [0, 0, 0]
        assert "share" in found.joint_variance


def test_only_the_strongest_traits_get_a_model(monkeypatch, caplog):
    genotypes, g, random = cohort(300, 1, 20)
    records = pd.DataFrame({f"y{n}": (n + 1) * g[n] + random.normal(size=300) for n in range(4)})
    monkeypatch.setattr(joint, "MOST_MODELS", 2)
    found = find(genotypes, records.assign(id=genotypes.samples), "cpu", traits="all", relatedness="none")
    assert (found.loci["trait"].nunique(), set(found.joint_effects["trait"])) == (4, {"y2", "y3"})
    assert "Of 4 traits with loci, the strongest 2" in caplog.text


@pytest.mark.parametrize("options", [{"permutations": 18}, {"clump_r2": 2}, {"clump_distance": -1}])
def test_bad_options_are_refused(options):
    genotypes, g, _ = cohort(30, 1, 8)
    with pytest.raises(InputError, match="|".join(options)):
        find(genotypes, pd.DataFrame({"id": genotypes.samples, "y": g.sum(axis=0)}), "cpu", options)


@pytest.mark.workflow
def test_the_workflow_writes_the_mices_findings(data, snakemake, device, tmp_path):
    mice = data / "statgen/mouse_hs1940"
    markers = pd.read_table(mice / "mouse_hs1940.bim", header=None, sep=r"\s+")
    markers[markers[0].isin([1, 17])][1].to_csv(tmp_path / "markers.txt", header=False, index=False)
    scan = {"traits": ["CD8"], "markers": "markers.txt", "report_p": 1e-3}
    config = {
        "device": device,
        "genotypes": {"path": str(mice / "mouse_hs1940.bed"), "components": 0},
        "phenotypes": {"path": str(mice / "pheno.tsv"), "id": "IID"},
        "scans": {
            "main": scan | {"permutations": 99},
            "bare": scan | {"joint_model": False, "plots": False, "relatedness": "none"},
        },
    }
    snakemake(tmp_path, config)
    folder = tmp_path / "results/scans"
    loci, effects, thresholds = (
        pd.read_table(folder / f"main/{name}.tsv") for name in ("loci", "joint_effects", "thresholds")
    )
    assert list(thresholds)[:4] == ["trait", "test", "threshold", "permutations"]
    assert 0.05 / 1500 < thresholds["threshold"].item() < 1e-3
    assert (loci["passes_permutations"] == (loci["p_value"] < thresholds["threshold"].item())).all()
    assert {"mCV22965443", "rs13476242"} <= set(effects["marker1"]) & set(loci["marker1"])
    drawn = {path.name for path in (folder / "main/plots").glob("*.png")}
    assert drawn == {"CD8.gwas.manhattan.png", "CD8.gwas.qq.png", "CD8.network.png"}
    table, lambdas = (
        pd.read_table(folder / "main/gwas/CD8.tsv.gz"),
        pd.read_table(folder / "main/inflation.tsv"),
    )
    expected = special.chdtri(1, table["p_value"].median()) / special.chdtri(1, 0.5)
    assert lambdas["lambda"].item() == pytest.approx(expected, rel=1e-3)
    assert {path.name for path in (folder / "bare").glob("*.tsv")} == {"loci.tsv"}
    assert not (folder / "bare/plots").exists()
    config["scans"]["main"]["permutations"] = 5
    assert "5 permutations cannot" in snakemake(tmp_path, config, "--dry-run", succeeds=False)
