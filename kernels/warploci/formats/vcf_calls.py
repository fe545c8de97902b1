"""The text of a VCF or gVCF file of calls."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci import __version__
from warploci.device.jit import kernel, subroutine

UNSEEN_ALLELE = "<NON_REF>"
_STATISTICS = {
    "QD": "QUAL over the depth of the samples that have an alternate allele",
    "FS": "Phred-scaled p-value of Fisher's exact test for strand bias",
    "SOR": "Symmetric odds ratio of strand bias",
    "MQ": "Root mean square of the mapping qualities",
    "MQRankSum": "Rank-sum Z of mapping qualities, alternate against reference reads, mean over samples",
    "ReadPosRankSum": "Rank-sum Z of distances from the read's end, likewise",
    "BaseQRankSum": "Rank-sum Z of base qualities, likewise",
}
# `position` counts from 0. A statistic that is undefined is NaN.
SITE = np.dtype(
    [
        ("position", "i8"),
        ("alleles", "i8"),
        *((name, "f8") for name in ("quality", *_STATISTICS)),
        ("is_snp", "?"),
        ("may_stutter", "?"),
    ],
    align=True,
)
_DEFINITIONS = """\
##INFO=<ID=AC,Number=A,Type=Integer,Description="Copies of each alternate allele in the called genotypes">
##INFO=<ID=AN,Number=1,Type=Integer,Description="Alleles in the called genotypes">
##INFO=<ID=DP,Number=1,Type=Integer,Description="Fragments used, over all samples">
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Fragments that favour each allele">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Fragments used">
##FORMAT=<ID=GQ,Number=1,Type=Integer,Description="Phred-scaled posterior probability that GT is wrong">
##FORMAT=<ID=PL,Number=G,Type=Integer,Description="Phred-scaled genotype likelihoods, with no prior">
"""
_GVCF_DEFINITIONS = """\
##ALT=<ID=NON_REF,Description="Any allele that is not listed">
##INFO=<ID=END,Number=1,Type=Integer,Description="The last base of a block without variants">
##FORMAT=<ID=MIN_DP,Number=1,Type=Integer,Description="The least depth in a block">
"""
_COLUMNS = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
_TAB, _COLON, _COMMA, _SLASH, _DOT, _ZERO = b"\t:,/.0"
_NO_NUMBER = -1
_MOST_DIGITS = 10


class Calls(NamedTuple):
    """Arrays are [site, sample], then allele. A sample that is not called has no copies and no likelihoods.

    The likelihoods of the samples follow one another, site after site, from `likelihood_starts`.
    """

    sites: NDArray[np.void]
    ploidies: NDArray[np.uint8]
    copies: NDArray[np.uint8]
    allele_depths: NDArray[np.int32]
    depths: NDArray[np.int32]
    qualities: NDArray[np.int32]
    likelihoods: NDArray[np.int32]
    likelihood_starts: NDArray[np.int64]

    def first(self, count: int) -> "Calls":
        starts = self.likelihood_starts[: count * self.depths.shape[1] + 1]
        return Calls(*(column[:count] for column in self[:-2]), self.likelihoods, starts)  # type: ignore[call-arg, arg-type]


class Blocks(NamedTuple):
    """Stretches without variants. `likelihoods` is [block, copies of an unseen allele], padded with -1."""

    spans: NDArray[np.int64]
    depths: NDArray[np.int64]
    least_depths: NDArray[np.int64]
    qualities: NDArray[np.int64]
    likelihoods: NDArray[np.int64]


@subroutine
def _put(text: Any, at: int, before: int, number: int) -> int:
    digits, text[at], text[at + 1] = 1, before, _DOT
    while number >= 10**digits:
        digits += 1
    for place in range(digits if number != _NO_NUMBER else 0, 0, -1):
        text[at + place], number = _ZERO + number % 10, number // 10
    return at + 1 + digits


@kernel(_nrt=False)
def _write_samples(calls: Any, text: Any, ends: Any) -> None:
    at, samples = 0, calls.depths.shape[1]
    for site in range(len(calls.sites)):
        alleles = calls.sites[site].alleles
        for sample in range(samples):
            first, stop = (
                calls.likelihood_starts[site * samples + sample],
                calls.likelihood_starts[site * samples + sample + 1],
            )
            allele, done, is_called = -1, 0, stop > first
            for copy in range(max(calls.ploidies[site, sample], 1)):
                while is_called and done <= copy:
                    allele, done = allele + 1, done + calls.copies[site, sample, allele + 1]
                at = _put(text, at, _SLASH if copy else _TAB, allele)
            for allele in range(alleles):
                at = _put(text, at, _COMMA if allele else _COLON, calls.allele_depths[site, sample, allele])
            at = _put(text, at, _COLON, calls.depths[site, sample])
            at = _put(text, at, _COLON, calls.qualities[site, sample] if is_called else _NO_NUMBER)
            for n in range(first, max(stop, first + 1)):
                at = _put(
                    text,
                    at,
                    _COMMA if n > first else _COLON,
                    calls.likelihoods[n] if is_called else _NO_NUMBER,
                )
        ends[site + 1] = at


def call_lines(
    contigs: Sequence[str], calls: Calls, alleles: Sequence[Sequence[str]], filters: Sequence[str]
) -> list[str]:
    """A record for each site."""
    numbers = (
        calls.likelihood_starts[-1]
        + (calls.sites["alleles"].sum() + 3 * len(alleles)) * calls.depths.shape[1]
    )
    text = np.empty((_MOST_DIGITS + 1) * numbers + 2 * (calls.ploidies + 1).sum(dtype=np.int64), np.uint8)
    ends = np.zeros(len(alleles) + 1, np.int64)
    _write_samples(calls, text, ends)
    samples, lines = str(text[: ends[-1]].data, "ascii"), []
    sites, counts, depths = (
        calls.sites.tolist(),
        calls.copies.sum(axis=1).tolist(),
        calls.depths.sum(axis=1).tolist(),
    )
    for n, (first, stop) in enumerate(pairwise(ends.tolist())):
        position, size, quality, *values, _, _ = sites[n]
        # Adding zero turns a rounded -0.0 into 0.0.
        known = (
            f";{name}={round(x, 2) + 0.0}" for name, x in zip(_STATISTICS, values, strict=True) if x == x
        )
        info = (
            f"AC={','.join(map(str, counts[n][1:size]))};AN={sum(counts[n])};DP={depths[n]}{''.join(known)}"
        )
        lines.append(
            f"{contigs[n]}\t{position + 1}\t.\t{alleles[n][0]}\t{','.join(alleles[n][1:])}\t{quality:.1f}\t"
            f"{filters[n]}\t{info}\tGT:AD:DP:GQ:PL{samples[first:stop]}\n"
        )
    return lines


def block_lines(contigs: Sequence[str], first_bases: str, blocks: Blocks) -> list[str]:
    """A gVCF's record for each block."""
    lines = []
    for contig, base, (start, end), depth, least, quality, padded in zip(
        contigs, first_bases, *(column.tolist() for column in blocks), strict=True
    ):
        likelihoods = [str(value) for value in padded if value >= 0]
        genotype = "/".join(("0" if least else ".") * (len(likelihoods) - 1))
        lines.append(
            f"{contig}\t{start + 1}\t.\t{base}\t{UNSEEN_ALLELE}\t.\t.\tEND={end}\tGT:DP:GQ:MIN_DP:PL\t"
            f"{genotype}:{depth}:{quality}:{least}:{','.join(likelihoods)}\n"
        )
    return lines


def vcf_header(
    contigs: Mapping[str, int], samples: Sequence[str], filters: Mapping[str, str], bands: Sequence[int] = ()
) -> str:
    """`filters` has their descriptions. A gVCF has `bands`, the bounds of GQ within a block."""
    lines = ["##fileformat=VCFv4.2", f"##source=warploci {__version__}"]
    lines += [f"##contig=<ID={name},length={length}>" for name, length in contigs.items()]
    lines += [
        f'##FILTER=<ID={name},Description="{text}">'
        for name, text in {"PASS": "All filters passed", **filters}.items()
    ]
    lines += [
        f'##INFO=<ID={name},Number=1,Type=Float,Description="{text}">' for name, text in _STATISTICS.items()
    ]
    lines += [
        f"##GVCFBlock{low}-{high}=minGQ={low}(inclusive),maxGQ={high}(exclusive)"
        for low, high in pairwise(bands)
    ]
    definitions = _DEFINITIONS + _GVCF_DEFINITIONS * bool(bands)
    return "\n".join([*lines, definitions + "\t".join([_COLUMNS, *samples]), ""])
