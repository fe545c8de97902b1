import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calling.textbook import likelihood, random_group
from warploci.calling import likelihoods
from warploci.calling.likelihoods import packed_read_likelihoods, read_likelihoods
from warploci.calling.packed import pack_groups
from warploci.device import simd
from warploci.device.select import Device, use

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


def long_likelihood(read, haplotype):
    """The textbook in logarithms by anti-diagonals, which is fast enough for kilobases. It knows no N."""
    bases, letters = (np.frombuffer(text.encode(), np.uint8) for text in (read[0], haplotype))
    e, a, d, g = (10 ** ((33.0 - np.frombuffer(text.encode(), np.uint8)) / 10) for text in read[1:])
    same, other, stay, close, a, d, g = np.log([1 - e, e / 3, 1 - a - d, 1 - g, a, d, g])
    add, total = np.logaddexp, -np.inf
    older, old = np.full((2, 3, len(bases) + 1), -np.inf)  # [M, I or D, row]
    older[2, 0] = old[2, 0] = -np.log(len(letters))
    for diagonal in range(2, len(bases) + len(letters) + 1):
        i = np.arange(max(1, diagonal - len(letters)), min(len(bases), diagonal - 1) + 1)
        new, up = np.full_like(old, -np.inf), i - 1
        new[2, 0], prior = old[2, 0], np.where(bases[up] == letters[diagonal - i - 1], same[up], other[up])
        new[0, i] = prior + add(older[0, up] + stay[up], add(older[1, up], older[2, up]) + close[up])
        new[1, i] = add(old[0, up] + a[up], old[1, up] + g[up])
        new[2, i] = add(old[0, i] + d[up], old[2, i] + g[up])
        older, old, total = old, new, add(total, add(new[0, -1], new[1, -1]))
    return total / np.log(10)


def with_qualities(bases, qualities="?NN+"):
    return (bases, *(quality * len(bases) for quality in qualities))


def pieces(*lengths):
    rng = random.Random(1)
    return ["".join(rng.choices("ACGT", k=length)) for length in lengths]


def hard_long_pairs():
    """A long gap lies far below the best cells of its row, until the bases after it pay it back."""
    left, gap, right, unrelated = pieces(1100, 800, 1100, 2000)
    noisy, (source,) = random_group(3, [3000], 1, 3200, (6, 20))
    steep = left[:300], gap[:100], right[:300]
    return {
        "deletion": (with_qualities(left + right), left + gap + right),
        "insertion": (with_qualities(left + gap + right), left + right),
        "steep deletion": (with_qualities(steep[0] + steep[2], "~~~~"), "".join(steep)),
        "steep insertion": (with_qualities("".join(steep), "~~~~"), steep[0] + steep[2]),
        "false start": (with_qualities(left + right), left + gap[:9] + unrelated[:700] + right),
        "overhang": (with_qualities(left + gap + right), gap),
        "unrelated": (with_qualities(unrelated), left + right),
        "noisy": ((noisy[0][0].replace("N", "A"), *noisy[0][1:]), source),
    }


def errors_of_long_pairs(device):
    pairs = hard_long_pairs().values()
    observed = flat([([read], [haplotype]) for read, haplotype in pairs], device=device)
    return np.abs(observed - [long_likelihood(*pair) for pair in pairs]).tolist()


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


def test_the_two_textbooks_agree():
    (read,), (haplotype,) = random_group(4, [30], 1, 40)
    read = (read[0].replace("N", "A"), *read[1:])
    assert long_likelihood(read, haplotype) == pytest.approx(likelihood(read, haplotype), abs=1e-10)


def test_kilobases_with_long_gaps_and_poor_matches(device):
    np.testing.assert_array_less(errors_of_long_pairs(device), TOLERANCE)


@pytest.mark.parametrize("name", simd.supported()[:-1])
def test_kilobases_on_narrower_instruction_sets(with_simd, name):
    code = "from calling.test_pairhmm import *; print(errors_of_long_pairs('cpu'))"
    np.testing.assert_array_less(json.loads(with_simd(name, code)), TOLERANCE)


def test_a_short_read_that_fits_everywhere_on_a_long_haplotype(device):
    read, haplotype = with_qualities("AAA"), "A" * 20_000
    assert flat([([read], [haplotype])], device=device) == pytest.approx(
        likelihood(read, haplotype), abs=TOLERANCE
    )


@pytest.mark.parametrize("length", [256, 304, 305, 512])
def test_rounding_does_not_add_up_over_equal_qualities(device, length):
    (haplotype,) = pieces(525)
    reads = [with_qualities(haplotype[5 : 5 + length], qualities) for qualities in ("0??+", "&Q8(", "%[0+")]
    expected = [long_likelihood(read, haplotype) for read in reads]
    np.testing.assert_allclose(flat([(reads, [haplotype])], device=device), expected, rtol=0, atol=TOLERANCE)


def test_gaps_across_what_haplotypes_share(device):
    """Reads begin, end and have gaps on both sides of the column where shared heads and tails meet."""
    left, middle, right = pieces(150, 7, 140)
    haplotypes = [left + allele + right for allele in ("", "A", "C", "C", middle, middle[:3])]
    source = left + middle + right
    texts = [source[start : start + 13] for start in range(135, 160, 2)]
    texts += [source[120:cut] + source[cut + 12 : 190] for cut in range(136, 160, 4)]
    texts += [source[130:cut] + "TTGTTGTTG" + source[cut:175] for cut in range(148, 160, 2)]
    reads = [with_qualities(text) for text in [*texts, "GGGG" + left[:20], right[-20:] + "GGGG"]]
    expected = [[long_likelihood(read, haplotype) for haplotype in haplotypes] for read in reads]
    (observed,) = read_likelihoods([(reads, haplotypes)], device=device)
    np.testing.assert_allclose(observed, expected, rtol=0, atol=TOLERANCE)
    np.testing.assert_array_equal(observed[:, 2], observed[:, 3])


def test_haplotypes_that_fork_one_after_another(device):
    """More nested forks than a card keeps checkpoints for, and haplotypes that end inside others."""
    (trunk,) = pieces(120)
    trunk = trunk.replace("T", "A")
    haplotypes = [trunk[:fork] + "T" + trunk[fork:] for fork in range(2, 120, 9)]
    haplotypes += [trunk[:length] for length in (1, 3, 4, 39, 40, 41, 120)]
    reads = [with_qualities(trunk[start : start + length]) for start, length in [(0, 5), (30, 38), (20, 100)]]
    expected = [[long_likelihood(read, haplotype) for haplotype in haplotypes] for read in reads]
    (observed,) = read_likelihoods([(reads, haplotypes)], device=device)
    np.testing.assert_allclose(observed, expected, rtol=0, atol=TOLERANCE)


def test_threads_may_share_a_device(device):
    batches = [pack_groups([group]) for group in uneven_groups()] * 8
    with use(device) as held, ThreadPoolExecutor(8) as pool:
        one_thread = Device(1, held.card)
        together = list(pool.map(lambda packed: packed_read_likelihoods(packed, device=one_thread), batches))
        for packed, observed in zip(batches, together, strict=True):
            np.testing.assert_array_equal(observed, packed_read_likelihoods(packed, device=one_thread))


def test_more_reads_and_haplotypes_than_are_taken_at_once(device):
    reads, haplotypes = random_group(5, [1, 9, 30, 45], 300, 50)
    (observed,) = read_likelihoods([(reads * 150, haplotypes)], device=device)
    apart = flat([(reads, [haplotype]) for haplotype in haplotypes], device=device).reshape(300, 4).T
    np.testing.assert_allclose(observed[:4], apart, rtol=0, atol=TOLERANCE)
    np.testing.assert_array_equal(observed, np.tile(observed[:4], (150, 1)))


def test_a_read_that_overflows_leaves_the_others_alone(device):
    reads, haplotypes = random_group(6, [8, 12, 16] * 20, 3, 30)
    overflowing = [with_qualities("ACGTACGTACGTACGT"[:length], "?!!+") for length in [8, 12, 16] * 20]
    mixed = [read for pair in zip(reads, overflowing, strict=True) for read in pair]
    together, alone = read_likelihoods([(mixed, haplotypes), (reads, haplotypes)], device=device)
    np.testing.assert_array_equal(together[::2], alone)


def test_a_read_gets_the_same_bits_alone_in_any_batch_and_on_any_threads(device, monkeypatch):
    groups = uneven_groups()
    together = flat(groups, device=device, threads=1)
    alone = [([read], haplotypes) for reads, haplotypes in groups for read in reads]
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


@pytest.mark.parametrize(("length", "place"), [(1, 0), (6, 0), (6, 3), (6, 5), (19, 0), (400, 0), (600, 599)])
@pytest.mark.parametrize("byte", [0, 32, 127, 128, 255])
def test_a_bad_quality_is_found_wherever_it_is(device, length, place, byte):
    for field in range(1, 5):
        packed = pack_groups([([READ, with_qualities("A" * length), READ], ["ACGTA", "ACCTA"])])
        packed.reads[len(READ[0]) + place, field] = byte
        with pytest.raises(ValueError, match="read 1 has a quality outside Phred"):
            packed_read_likelihoods(packed, device=device)


def test_packed_arrays_that_point_outside_are_refused():
    packed = pack_groups([([READ], ["ACGT"])])
    with pytest.raises(ValueError, match="read_starts must rise from 0 to 4"):
        packed_read_likelihoods(packed._replace(read_starts=np.array([0, 9])))
