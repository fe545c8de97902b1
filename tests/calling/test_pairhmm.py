import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calling.textbook import likelihood, random_group
from warploci.calling import likelihoods
from warploci.calling.likelihoods import packed_read_likelihoods, read_likelihoods
from warploci.calling.packed import pack_groups
from warploci.device import simd

TOLERANCE = 1e-5  # in log10, as GKL's own test allows
READ = ("ACGT", "IIII", "NNNN", "NNNN", "++++")


def read_batches(path):
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        sizes = (map(int, line.split()) for line in lines)
        return [
            ([next(lines).split() for _ in range(reads)], [next(lines).strip() for _ in range(haplotypes)])
            for reads, haplotypes in sizes
        ]


def errors_against_gkl(folder, device):
    rows = [
        line.split() for line in (folder / "pairhmm-testdata.txt").read_text().splitlines() if line[0] != "#"
    ]
    cases = [
        ([([row[1:6]], [row[0]]) for row in rows], [float(row[6]) for row in rows]),
        (read_batches(folder / "10s.in"), np.loadtxt(folder / "10s.gkl_f64.txt")),
        (read_batches(folder / "1m.in.gz"), np.loadtxt(folder / "1m.gkl_f64.txt.gz")),
    ]
    return [float(np.abs(flat(groups, device=device) - expected).max()) for groups, expected in cases]


def flat(groups, **options):
    return np.concatenate([matrix.ravel() for matrix in read_likelihoods(groups, **options)])


def assert_matches_textbook(groups, device):
    for (reads, haplotypes), observed in zip(groups, read_likelihoods(groups, device=device), strict=True):
        expected = [[likelihood(read, haplotype) for haplotype in haplotypes] for read in reads]
        np.testing.assert_allclose(observed, expected, rtol=0, atol=TOLERANCE, equal_nan=False)


def uneven_groups():
    return [
        random_group(seed, range(1 + seed, 70, 3), haplotypes, 40 - 9 * seed)
        for seed, haplotypes in enumerate([1, 3, 6, 35])
    ]


def test_real_batches_match_gkl(data, device):
    assert max(errors_against_gkl(data / "reads/pairhmm", device)) < TOLERANCE


@pytest.mark.parametrize("name", simd.supported())
def test_real_batches_match_gkl_on_every_instruction_set(data, with_simd, name):
    code = "from pathlib import Path; from calling.test_pairhmm import *\n"
    code += f"print(errors_against_gkl(Path({str(data / 'reads/pairhmm')!r}), 'cpu'))"
    assert max(json.loads(with_simd(name, code))) < TOLERANCE


@pytest.mark.parametrize("name", simd.supported())
def test_instruction_sets_agree(with_simd, name):
    code = "from calling.test_pairhmm import *; print(flat(uneven_groups(), device='cpu').tolist())"
    np.testing.assert_allclose(
        json.loads(with_simd(name, code)), flat(uneven_groups()), rtol=0, atol=TOLERANCE
    )


def test_uneven_groups_match_the_textbook(device):
    assert_matches_textbook(uneven_groups(), device)


@given(
    st.integers(), st.lists(st.integers(1, 24), min_size=1, max_size=4), st.integers(1, 6), st.integers(1, 24)
)
def test_any_small_group_matches_the_textbook(device, seed, read_lengths, haplotypes, length):
    assert_matches_textbook([random_group(seed, read_lengths, haplotypes, length)], device)


@pytest.mark.parametrize("qualities", [(0, 93), (1, 5), (80, 93)])
def test_extreme_qualities(device, qualities):
    reads, haplotypes = random_group(1, range(2, 26), 3, 30, qualities)
    # With a gap-continuation quality of 0 the model itself gives a likelihood of 0.
    assert_matches_textbook(
        [([(*read[:4], read[4].replace("!", "+")) for read in reads], haplotypes)], device
    )


def test_long_reads_and_likelihoods_beyond_float64(device):
    unrelated = random_group(2, [400, 1500], 1, 12, (30, 45))
    assert read_likelihoods([unrelated], device=device)[0].min() < -1000
    assert_matches_textbook([random_group(1, [512, 513], 1, 520, (25, 45)), unrelated], device)


def test_a_pair_gets_the_same_bits_alone_in_any_batch_and_on_any_threads(device, monkeypatch):
    groups = uneven_groups()
    together = flat(groups, device=device, threads=1)
    alone = [
        ([read], [haplotype]) for reads, haplotypes in groups for read in reads for haplotype in haplotypes
    ]
    np.testing.assert_array_equal(flat(alone, device=device), together)
    monkeypatch.setattr(likelihoods, "_CPU_BATCH_CELLS", 30_000)
    monkeypatch.setattr(likelihoods, "_GPU_BATCH_CELLS", 30_000)
    np.testing.assert_array_equal(flat(groups, device=device, threads=3), together)


@pytest.mark.gpu
def test_every_read_length_agrees_between_gpu_and_cpu():
    groups = [random_group(1, range(1, 514), 2, 530, (25, 45))]
    np.testing.assert_allclose(flat(groups, device="gpu"), flat(groups, device="cpu"), rtol=0, atol=1e-6)


def test_empty_groups_bytes_and_lower_case(device):
    groups = [([], ["ACGT"]), ([READ], []), ([READ], ["ttacgt", "TTACGT"]), ([READ], []), ([], [])]
    matrices = read_likelihoods(groups, device=device)
    assert [matrix.shape for matrix in matrices] == [(0, 1), (1, 0), (1, 2), (1, 0), (0, 0)]
    as_bytes = read_likelihoods([([[text.encode() for text in READ]], [b"TTACGT"])], device=device)
    assert matrices[2][0, 0] == matrices[2][0, 1] == as_bytes[0][0, 0]
    assert read_likelihoods([], device=device) == []


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (([READ[:4]], ["ACGT"]), "a read must be"),
        (([READ, ("ACGT", "III", *READ[2:])], ["ACGT"]), "read 1 has 4 bases but 3 base_q"),
        (([READ, ("ACGT", "II\x1eI", *READ[2:])], ["ACGT"]), "read 1 has a quality outside Phred"),
        (([("",) * 5], ["ACGT"]), "read 0 is empty"),
        (([READ], ["ACGT", ""]), "haplotype 1 is empty"),
        (([READ], "ACGT"), "list of sequences"),
    ],
)
def test_bad_groups_are_refused(device, group, message):
    with pytest.raises(ValueError, match=message):
        read_likelihoods([group], device=device)


def test_packed_arrays_that_point_outside_are_refused():
    packed = pack_groups([([READ], ["ACGT"])])
    with pytest.raises(ValueError, match="read_starts must rise from 0 to 4"):
        packed_read_likelihoods(packed._replace(read_starts=np.array([0, 9])))
