import itertools
import random

import numpy as np
import pandas as pd
import pytest
import RNA
from Bio import Seq, SeqIO
from hypothesis import given
from hypothesis import strategies as st

from warploci import InputError, fold_rna
from warploci.device import simd
from warploci.device.select import Device
from warploci.rna import folding

VARIANTS = {
    "dangles=0": {"dangles": 0},
    "noLP=1": {"lonely_pairs": False},
    "temperature=25": {"temperature": 25},
    "max_bp_span=50": {"max_span": 50},
}


def vienna(sequence, temperature=37, dangles=2, lonely_pairs=True, max_span=None):
    model = RNA.md(
        temperature=temperature, dangles=dangles, noLP=int(not lonely_pairs), max_bp_span=max_span or -1
    )
    return RNA.fold_compound(sequence, model)


def assert_like_vienna(sequences, device, **options):
    for sequence, fold in zip(
        sequences, fold_rna(sequences, **options, device=device, threads=2), strict=True
    ):
        peer = vienna(sequence, **options)
        assert fold.energy == round(peer.mfe()[1], 2) == round(peer.eval_structure(fold.structure), 2), (
            sequence
        )


def random_rna(rng, length, letters="ACGU"):
    return "".join(rng.choices(letters, k=length))


@pytest.fixture(scope="module")
def real(data):
    folder = data / "sequences/rna"
    with (folder / "rna.fasta").open() as file:
        sequences = {record.id: str(record.seq) for record in SeqIO.parse(file, "fasta")}
    return sequences, pd.read_table(folder / "mfe.tsv"), pd.read_table(folder / "variants.tsv")


def test_every_reference_energy_and_structure(real, device):
    sequences, expected, _ = real
    folds = fold_rna([sequences[name] for name in expected["id"]], device=device, threads=2)
    assert folds == list(zip(expected["structure"], expected["mfe"], strict=True))


def test_every_reference_variant(real, device):
    sequences, _, expected = real
    for variant, rows in expected.groupby("variant"):
        chosen, options = [sequences[name] for name in rows["id"]], VARIANTS.get(variant, {})
        constraints = None if options else rows["constraint"]
        folds = fold_rna(chosen, **options, constraints=constraints, device=device, threads=2)
        assert [fold.energy for fold in folds] == rows["mfe"].tolist()
        for sequence, fold in zip(chosen, folds, strict=True):
            assert round(vienna(sequence, **options).eval_structure(fold.structure), 2) == fold.energy


@given(
    st.integers(0, 10**6),
    st.fixed_dictionaries({
        "temperature": st.sampled_from([37, 4, 61.5]),
        "dangles": st.sampled_from([2, 0]),
        "lonely_pairs": st.booleans(),
        "max_span": st.sampled_from([None, 1, 5, 17, 40, 128, 129]),
    }),
)  # fmt: skip
def test_random_rich_repetitive_and_short_sequences(device, seed, options):
    rng = random.Random(seed)
    sequences = [
        random_rna(rng, rng.randrange(1, 280), letters) for letters in ("ACGU", "GGGCCCAU", "ACGUACGUN")
    ]
    sequences += [random_rna(rng, rng.randrange(1, 7)) * rng.randrange(1, 35)]
    assert_like_vienna(
        sequences + [random_rna(rng, length, "GCGCAU") for length in range(1, 18)], device, **options
    )


@pytest.mark.parametrize("width", folding.strips.WIDTHS)
def test_lengths_around_a_strip(device, monkeypatch, width):
    monkeypatch.setattr(folding.strips, "WIDTHS", (width, width))
    rng = random.Random(0)
    assert_like_vienna(
        [random_rna(rng, n) for n in (width - 1, width, width + 1, 2 * width + 1, 700)] + ["GC" * 200], device
    )


@pytest.mark.parametrize("name", simd.supported()[:-1])
def test_narrower_vectors(with_simd, name):
    sequence = random_rna(random.Random(1), 300)
    printed = with_simd(name, f"import warploci; print(*warploci.fold_rna([{sequence!r}])[0])")
    assert printed == "{} {:.1f}\n".format(*RNA.fold(sequence))


def all_structures(bases):
    if not bases:
        return [""]
    found = ["." + rest for rest in all_structures(bases[1:])]
    for last in range(4, len(bases)):
        if bases[0] + bases[last] in ("CG", "GC", "GU", "UG", "AU", "UA"):
            found += [
                f"({a}){b}"
                for a, b in itertools.product(
                    all_structures(bases[1:last]), all_structures(bases[last + 1 :])
                )
            ]
    return found


def meets(structure, constraint):
    allowed = {".": ".()", "x": ".", "|": "()", "<": "(", ">": ")", "(": "(", ")": ")"}
    wanted, found = (
        RNA.ptable(each.translate(str.maketrans("x|<>", "...."))) for each in (constraint, structure)
    )
    pairs_hold = all(own in (0, other) for own, other in zip(wanted, found, strict=True))
    return pairs_hold and all(own in allowed[mark] for own, mark in zip(structure, constraint, strict=True))


@given(st.integers(0, 10**6))
def test_constraints_give_the_best_of_all_structures_that_meet_them(device, seed):
    rng = random.Random(seed)
    sequence = random_rna(rng, 19)
    structures, peer = all_structures(sequence), vienna(sequence)
    constraint = "".join(rng.choices(".x|<>", (20, 2, 2, 1, 1), k=19))
    energies = [round(peer.eval_structure(each), 2) for each in structures if meets(each, constraint)]
    if not energies:
        with pytest.raises(InputError, match="no structure meets"):
            fold_rna([sequence], constraints=[constraint], device=device)
        return
    (fold,) = fold_rna([sequence], constraints=[constraint], device=device)
    assert meets(fold.structure, constraint) and fold.energy == min(energies)


@given(st.integers(0, 10**6))
def test_constraints_on_longer_sequences_match_vienna(device, seed):
    rng = random.Random(seed)
    sequence = random_rna(rng, rng.randrange(60, 290))
    other = vienna(sequence, temperature=5, max_span=rng.choice([30, 300])).mfe()[0]
    marks = ["." if rng.random() < 0.95 else "x" if mark == "." else "|" for mark in other]
    for first, last in enumerate(list(RNA.ptable(other))[1:]):
        if last > first and rng.random() < 0.05:
            marks[first], marks[last - 1] = "()"
    constraint, peer = "".join(marks), vienna(sequence)
    peer.hc_add_from_db(constraint, RNA.CONSTRAINT_DB_DEFAULT | RNA.CONSTRAINT_DB_ENFORCE_BP)
    fold, free = fold_rna([sequence] * 2, constraints=[constraint, None], device=device)
    assert meets(fold.structure, constraint) and free.energy == round(RNA.fold(sequence)[1], 2)
    assert fold.energy == round(peer.mfe()[1], 2) == round(peer.eval_structure(fold.structure), 2)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("(((...))", "8 marks for 9 bases"),
        ("((....)..", "'\\(' at 1 is never closed"),
        ("(......))", "'\\)' at 9 closes nothing"),
        ("...(....)", "pairs A4 with C9, which cannot pair"),
        ("[.......]", "has '\\[' at 1"),
        ("....|....", "no structure meets"),
    ],
)
def test_constraints_that_cannot_be_met(constraint, message):
    with pytest.raises(InputError, match=f"Sequence 1: .*{message}"):
        fold_rna(["A", "GGGAAACCC"], constraints=[None, constraint])


def test_letters():
    assert fold_rna(["gggcTTcggccc", "", "GGGRYKCCC"]) == [
        *fold_rna(["GGGCUUCGGCCC"]),
        ("", 0),
        *fold_rna(["GGGNNNCCC"]),
    ]
    assert fold_rna([]) == [] and fold_rna([b"GGGAAACCC"]) == fold_rna([Seq.Seq("GGGAAACCC")])
    with pytest.raises(ValueError, match="sequence 0 is nan"):
        fold_rna([float("nan")])
    with pytest.raises(InputError, match="Sequence 1: 'E' at 3 is no base"):
        fold_rna(["A", "ACEG"])


def test_a_sequence_too_long_for_memory_gets_a_span_that_fits(monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda _: 5_000_000)
    sequence = random_rna(random.Random(0), 2000)
    with pytest.raises(InputError, match=r"2,000 bases need .* Set `max_span` to \d+") as refusal:
        fold_rna([sequence])
    span = int(str(refusal.value).split()[-3])
    assert fold_rna([sequence], max_span=span)[0].energy < 0
    with pytest.raises(InputError):
        fold_rna([sequence], max_span=span + 1)


def test_structures_do_not_depend_on_who_folds_them(device, monkeypatch):
    rng = random.Random(2)
    sequences = [random_rna(rng, n) for n in [2500, *np.geomspace(5, 600, 400).astype(int)]]
    alone = fold_rna(sequences, device="cpu", threads=1)
    assert fold_rna(sequences, device=device, threads=16) == alone
    monkeypatch.setattr(folding.strips, "BYTES_A_CELL", 100_000)  # the longest does not fit a card
    assert fold_rna(sequences, device=device, threads=5) == alone


@pytest.mark.workflow
def test_every_reference_energy_from_the_config(data, real, snakemake, tmp_path):
    sequences, plain, variants = real
    folds, expected = {"plain": {"sequences": str(data / "sequences/rna/rna.fasta")}}, {"plain": plain}
    for number, (variant, rows) in enumerate(variants.fillna("").groupby("variant")):
        records = (f">{row.id}\n{sequences[row.id]}\n{row.constraint}\n" for row in rows.itertuples())
        (tmp_path / f"{number}.fa").write_text("".join(records))
        folds[number] = {"sequences": f"{number}.fa", "drawings": 0} | VARIANTS.get(
            variant, {"constraints": True}
        )
        expected[number] = rows

    snakemake(tmp_path, {"folds": {str(name): fold for name, fold in folds.items()}})

    for name, rows in expected.items():
        found = pd.read_table(tmp_path / f"results/folds/{name}.tsv", index_col="id")
        assert found["energy"][rows["id"]].tolist() == rows["mfe"].tolist()
