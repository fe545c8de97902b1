"""Random genomes and Illumina-like reads from them."""

import gzip
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from warploci.formats.alphabets import COMPLEMENT
from warploci.formats.output import StrPath, atomic_path
from warploci.simulate.repeats import slipped

_BASES = np.frombuffer(b"ACGT", np.uint8)
_COMPLEMENT = np.frombuffer(COMPLEMENT, np.uint8)
_ADAPTER = np.frombuffer(b"AGATCGGAAGAGCACACGTCTGAACTCCAGTCACATCACGATCTCGTATGCCGTCTTCTGCTTG", np.uint8)
_SLIPPED_COPIES = 32  # of each contig, from which fragments are drawn
_QUALITY_BINS, _BIN_SHARES = np.array([37, 25, 11], np.uint8), (0.97, 0.02, 0.01)


def random_genome(contig_lengths: Mapping[str, int], seed: int) -> dict[str, str]:
    """Contigs of uniformly random bases."""
    rng = np.random.default_rng(seed)
    return {name: rng.choice(_BASES, length).tobytes().decode() for name, length in contig_lengths.items()}


def write_fasta(path: StrPath, genome: Mapping[str, str]) -> None:
    with atomic_path(path) as partial, partial.open("w", newline="\n") as file:
        for name, bases in genome.items():
            file.write(f">{name}\n")
            file.writelines(f"{bases[start : start + 80]}\n" for start in range(0, len(bases), 80))


def _fragment_ends(
    contig: str, count: int, read_length: int, sizes: tuple[float, float, int], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Both ends of random fragments of either strand, shape (2, count, read_length).

    `sizes` are their mean, deviation and least. A read that is longer runs on into the adapter.
    """
    bases = np.frombuffer(contig.upper().encode(), np.uint8)
    lengths = rng.normal(*sizes[:2], count).astype(int).clip(sizes[2], len(bases))[:, None]
    starts, steps = rng.integers(0, len(bases) - lengths + 1), np.arange(read_length)
    forward, reverse = (
        bases.take(places, mode="clip") for places in (starts + steps, starts + lengths - 1 - steps)
    )
    ends = np.where(
        steps < lengths, [forward, _COMPLEMENT[reverse]], _ADAPTER.take(steps - lengths, mode="wrap")
    )
    return np.where(rng.random((count, 1)) < 0.5, ends, ends[::-1])


def _write_fastq(path: StrPath, bases: NDArray[np.uint8], rng: np.random.Generator) -> None:
    qualities = rng.choice(_QUALITY_BINS, bases.shape, p=_BIN_SHARES)
    wrong = rng.random(bases.shape) < 10 ** (qualities / -10)
    bases[wrong] = _BASES[(np.searchsorted(_BASES, bases[wrong]) + rng.integers(1, 4, wrong.sum())) % 4]
    records = (
        b"@%x\n%b\n+\n%b\n" % (number, read.tobytes(), quality.tobytes())
        for number, (read, quality) in enumerate(zip(bases, qualities + 33, strict=True))
    )
    with (
        atomic_path(path) as partial,
        partial.open("wb") as raw,
        # No name and no time in the header, so that a seed always gives the same bytes.
        gzip.GzipFile("", "wb", 9, raw, 0) if partial.suffix == ".gz" else raw as file,
    ):
        file.write(b"".join(records))


def write_reads(
    haplotypes: Sequence[Mapping[str, str]],
    fastq1: StrPath,
    fastq2: StrPath | None,
    *,
    depth: float,
    seed: int,
    read_length: int = 100,
    fragment_length: int | None = None,
    slippage: float = 0,
) -> None:
    """Write one sample's reads as FASTQ (gzipped if named .gz), with errors that match their qualities.

    Parameters
    ----------
    haplotypes
        Each of the sample's chromosome sets, from contig to bases.
    fastq2
        Where the mates go, or None for single reads.
    depth
        Mean coverage by all the sets together.
    fragment_length
        The mean of a library with a wide spread. By default, mates seldom overlap.
    slippage
        The chance, for each unit of a tandem repeat, that PCR changes its length.
    """
    rng = np.random.default_rng(seed)
    paths = [fastq1] if fastq2 is None else [fastq1, fastq2]
    fragments_per_base = depth / (len(haplotypes) * len(paths) * read_length)
    contigs = [contig for haplotype in haplotypes for contig in haplotype.values()]
    if min(map(len, contigs)) < read_length:
        raise ValueError(f"every contig must hold a read of {read_length} bases")
    if slippage:
        contigs = [slipped(bases, rng, slippage) for bases in contigs for _ in range(_SLIPPED_COPIES)]
        fragments_per_base /= _SLIPPED_COPIES
    mean = fragment_length or 3 * read_length
    sizes = (mean, 0.3 * mean, 35) if fragment_length else (mean, 0.4 * read_length, read_length)
    ends = [
        _fragment_ends(bases, round(fragments_per_base * len(bases)), read_length, sizes, rng)
        for bases in contigs
    ]
    for path, bases in zip(paths, np.concatenate(ends, axis=1), strict=False):
        _write_fastq(path, bases, rng)
