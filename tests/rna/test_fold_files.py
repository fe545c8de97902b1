import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import RNA

from warploci import InputError, fold_files, fold_rna
from warploci.formats.rna_records import read_rna
from warploci.report.structure_plot import layout

TRNA = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA"
# In a process of its own, as ViennaRNA keeps parameters for all later folds.
PEER = """
import RNA, sys
RNA.params_load(sys.argv[1])
print([round(RNA.fold_compound(each, RNA.md(temperature=30)).mfe()[1], 2) for each in sys.argv[2:]])
"""
PART = """## RNAfold parameter file v2.0
# hairpin
 INF INF INF 300 * DEF 400 /* the rest follows */ x x x x x x x x x x x x x x x x x x x x x x x x
# ML_params
 -7 20 300 1000 40 0
# Tetraloops
 GAAAAC 10 -500

# END
"""


@pytest.mark.parametrize(
    "name",
    ["rna_turner1999", "rna_andronescu2007", "rna_langdon2018", "dna_mathews2004", "dna_mathews1999", None],
)
def test_parameter_files_give_vienna_s_energies(tmp_path, name):
    (path := tmp_path / "own.par").write_text(getattr(RNA, f"parameter_set_{name}") if name else PART)
    rng = random.Random(0)
    sequences = ["".join(rng.choices("ACGU" * 5 + "N", k=150)) for _ in range(20)] + ["GGGGAAAACCCC"]
    expected = json.loads(
        subprocess.run([sys.executable, "-c", PEER, path, *sequences], capture_output=True).stdout
    )
    for source in [path, name.removeprefix("rna_")] if name else [path]:
        assert [fold.energy for fold in fold_rna(sequences, 30, parameters=source)] == expected
    assert [fold.energy for fold in fold_rna(sequences, 30)] != expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# END", "", "may be cut short"),
        ("v2.0", "v1.4", "does not start with"),
        ("300 *", "*", "section hairpin: has 30 entries, and needs 31"),
        ("-7", "-0.7", "section ML_params: '-0.7' is no whole number"),
        ("GAAAAC", "GAAAC", "needs 6 bases"),
        ("# hairpin", "# hairpins", "no known section"),
    ],
)
def test_bad_parameter_files(tmp_path, old, new, message):
    (tmp_path / "own.par").write_text(PART.replace(old, new))
    with pytest.raises(InputError, match=message):
        fold_rna([TRNA], parameters=tmp_path / "own.par")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("GGGGGGAA\n........\nAACCCCCC\n..", ("GGGGGGAAAACCCCCC", None)),
        ("GGGGAAAACCCC\nxxxxxxxxxxxx", ("GGGGAAAACCCC", "xxxxxxxxxxxx")),
        ("GGGGAA\nAACCCC\n......\nxx....", ("GGGGAAAACCCC", "......xx....")),
        ("GGGGAAAACCCC\n((((....)))) ( -5.40)\n >b\nGGGG", "is no residue"),
        ("GGGGAAAACCCC\nxxxx", "4 marks of a constraint for 12 bases"),
    ],
)
def test_marks_and_bases_are_never_confused(tmp_path, body, expected):
    (path := tmp_path / "in.fa").write_text(f">a\n{body}\n")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_rna(path)
    else:
        assert read_rna(path) == [("a", *expected)]


def test_constraints_in_a_file(tmp_path):
    marks = "x" * 30 + "." * 46
    (path := tmp_path / "in.fa").write_text(
        f">free\n{TRNA}\n>held\r\n{TRNA[:40]}\n{TRNA[40:]}\n{marks[:40]}\n{marks[40:]}\n"
    )
    assert fold_files(path, [tmp_path / "out.fold"], constraints=True) == fold_rna(
        [TRNA] * 2, constraints=[None, marks]
    )
    assert fold_files(path, constraints=False) == fold_rna([TRNA] * 2)
    assert fold_files(tmp_path / "out.fold", constraints=False) == fold_rna([TRNA] * 2)
    with pytest.raises(InputError, match="record 2, 'held': has a line of dots and brackets"):
        fold_files(path)
    with pytest.raises(InputError, match=r"record 1, 'free': the constraint pairs .* too far apart"):
        fold_files(tmp_path / "out.fold", constraints=True, max_span=30)


@pytest.mark.parametrize(
    "structure", [".", "." * 30, "(...)", "((((...))..((...))))..", "((...))" * 5000], ids=len
)
def test_neighbours_are_drawn_side_by_side(structure):
    points = layout(structure)
    assert points.shape == (len(structure), 2) and np.isfinite(points).all()
    assert (abs(np.log(np.hypot(*np.diff(points, axis=0).T))) < 1).all()


@pytest.mark.workflow
def test_from_the_config(snakemake, tmp_path, device):
    (tmp_path / "in.fa").write_text(
        f">=tRNA of yeast\n{TRNA.lower().replace('u', 't')}\n>empty\n>short\nACG\n"
    )
    folds = {
        "plain": {"sequences": "in.fa", "ct": True},
        "hot": {"sequences": "in.fa", "temperature": 95, "drawings": 0},
    }

    (tmp_path / "results/folds").mkdir(parents=True)
    (tmp_path / "results/folds/hot.png").write_text("of an earlier run")

    snakemake(tmp_path, {"device": device, "folds": folds})

    folder, (structure, energy) = tmp_path / "results/folds", RNA.fold(TRNA)
    table = pd.read_table(folder / "plain.tsv", keep_default_na=False)
    assert table.values.tolist() == [
        ["'=tRNA", round(energy, 2), structure],
        ["empty", 0, ""],
        ["short", 0, "..."],
    ]
    assert pd.read_table(folder / "hot.tsv")["energy"][0] > energy
    assert (
        (folder / "plain.fold")
        .read_text()
        .startswith(f">=tRNA of yeast\n{TRNA}\n{structure} ({energy:6.2f})\n")
    )
    rows = [line.split() for line in (folder / "plain.ct").read_text().splitlines()[1 : len(TRNA) + 1]]
    assert [int(row[4]) for row in rows] == list(RNA.ptable(structure))[1:]
    assert sorted(path.name for path in folder.glob("*.png")) == ["plain.png"]
