"""The layout and the numbers behind the pictures, and that they are drawn whatever things are called."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from scipy import stats

from warploci.formats.genotypes import Genotypes
from warploci.report import scan_plots
from warploci.report.genome_axis import GenomeAxis, natural_order, visible
from warploci.report.p_values import plot_manhattan, plot_qq
from warploci.report.scan_plots import plot_scan
from warploci.scan.api import scan_markers
from warploci.scan.findings.api import scan_findings
from warploci.simulate.cohort import simulate_families

TAIL = "neg_log_10_p_value"


@pytest.mark.parametrize(
    "names",
    [
        "chr1 chr2 chr10 chrX chrY chrM chrUn_2 chrUn_11 0",
        "1A 1B 2A 10A Un",
        "I II IV V IX X XI XVI Mito",
        "2L 2R 3L 4 X scaffold_9 scaffold_10",
    ],
)
def test_chromosomes_come_in_their_natural_order(names):
    assert natural_order(sorted(names.split())) == natural_order(names.split()[::-1]) == names.split()


def test_every_marker_has_a_place():
    chromosomes, positions = pd.Series(["10", "2", "2", "0", "2", "2", "X"]), [5, 30, 10, 7, np.nan, 15, 3]
    axis = GenomeAxis(chromosomes, pd.Series(positions))
    assert (axis.labels, np.argsort(axis.x).tolist()) == (["2", "10", "X", "NA"], [2, 5, 1, 0, 6, 4, 3])
    assert (axis.x[5] - axis.x[2]) / (axis.x[1] - axis.x[2]) == pytest.approx(0.25)
    assert ((axis.x > 0) & (axis.x < 1)).all()
    unmapped = GenomeAxis(chromosomes, pd.Series([np.nan] * 7))
    assert np.argsort(unmapped.x).tolist() == [1, 2, 4, 5, 0, 6, 3]


def test_thinning_keeps_a_point_in_every_cell():
    x, y = np.random.default_rng(0).random((2, 1_500_000)) ** [[1], [40]]
    y[::3] = np.nan
    cells = pd.DataFrame({"x": np.rint(100 * x), "y": np.rint(50 * y)}).dropna()
    assert visible(x, y, 100, 50).tolist() == cells.drop_duplicates().index.tolist()


def test_lambda_from_the_median_and_from_a_tail(tmp_path):
    statistics = 1.3 * np.random.default_rng(0).chisquare(1, 200_001)
    table = pd.DataFrame({TAIL: np.append(-np.log10(stats.chi2.sf(statistics, 1)), np.nan)})
    assert plot_qq(table, tmp_path / "all.png") == pytest.approx(np.median(statistics) / stats.chi2.median(1))
    assert plot_qq(table.nlargest(2000, TAIL), tmp_path / "tail.png", tests=200_001) == pytest.approx(
        1.3, abs=0.03
    )


def test_the_peak_is_drawn_where_it_lies(tmp_path):
    tails = np.full(4000, 0.5)
    tails[1500] = 300
    table = pd.DataFrame(
        {"chromosome": np.repeat([10, 9], 2000), "base_pair_location": np.arange(4000), TAIL: tails}
    )
    plot_manhattan(table, tmp_path / "peak.png", title=r"$\nonsense{ & $")
    pixels = image.imread(tmp_path / "peak.png")
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 0.3)
    along = (columns[rows.argmin()] - columns.min()) / np.ptp(columns)
    assert rows.min() < 0.25 * len(pixels)
    assert along == pytest.approx(0.88, abs=0.02)


def expression(traits):
    source, random = simulate_families(150, 1, 40).genotypes(), np.random.default_rng(0)
    names = [rf"$m_{n}^\bad$" for n in range(40)]
    mixed_up = ["=2", "1"] * 20
    genotypes = Genotypes.from_array(
        source.dosages(), markers=source.markers.assign(marker=names, chromosome=mixed_up)
    )
    values = genotypes.dosages()[np.arange(len(traits)) % 40].T * 3 + random.normal(size=(150, len(traits)))
    return genotypes, pd.DataFrame(values, columns=traits).assign(id=genotypes.samples)


def test_names_stay_text_and_nothing_found_is_drawn_too(tmp_path):
    genotypes, records = expression([r"../$a\b$"])
    records["noise"] = np.random.default_rng(1).normal(size=150)
    scan = scan_markers(genotypes, records, tests=["gwas", "epistasis"], device="cpu", report_p=1e-7)
    lambdas = plot_scan(scan, tmp_path / "plots", scan_findings(scan, device="cpu"))
    kinds = ["gwas.manhattan", "gwas.qq", "epistasis.pairs", "epistasis.qq"]
    expected = {f"{trait}.{kind}.png" for trait in ("..%2F%24a%5Cb%24", "noise") for kind in kinds}
    assert {path.name for path in tmp_path.rglob("*.png")} == expected | {"..%2F%24a%5Cb%24.network.png"}
    assert lambdas["tests"].tolist() == [40, 780, 40, 780]


def test_a_table_by_chromosome_is_put_back_in_the_markers_order(tmp_path, monkeypatch):
    genotypes, records = expression(["a", "b"])
    scan, drawn = scan_markers(genotypes, records, traits="b", device="cpu"), []
    monkeypatch.setattr(scan_plots, "draw_manhattan", lambda *arguments: drawn.append(arguments[3]))
    plot_scan(scan, tmp_path)
    table = scan.tables["gwas"]["b"].set_index("marker")
    assert table.index.tolist() != genotypes.markers["marker"].tolist()
    np.testing.assert_array_equal(drawn[0], table.loc[genotypes.markers["marker"], TAIL])


def test_of_many_traits_the_strongest_and_an_overview_are_drawn(tmp_path, monkeypatch):
    traits = [f"gene{n}" for n in range(1000)]
    genotypes, records = expression(traits)
    records["gene77"] += 30 * genotypes.dosages()[37]
    genes = genotypes.markers.iloc[np.arange(1000) % 37][["chromosome", "position"]].assign(gene=traits)
    genes.to_csv(tmp_path / "genes.csv", index=False)
    monkeypatch.setattr(scan_plots, "MOST_TRAITS", 1)
    scan = scan_markers(genotypes, records, relatedness="none", device="cpu")
    found = scan_findings(scan, joint_model=False, device="cpu")
    plot_scan(scan, tmp_path, found, trait_map=tmp_path / "genes.csv", cis_distance=500)
    expected = {"gene77.gwas.manhattan.png", "gene77.gwas.qq.png", "gwas.overview.png"}
    assert {path.name for path in tmp_path.glob("*.png")} == expected
