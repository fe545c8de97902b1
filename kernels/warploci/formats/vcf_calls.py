"""Writing variant calls as an indexed VCF file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci import __version__
from warploci.formats.output import StrPath, atomic_path

_FIELDS = [
    ("INFO", "AC", "A", "Copies of each alternate allele in the called genotypes"),
    ("INFO", "AN", "1", "Alleles in the called genotypes"),
    ("INFO", "DP", "1", "Reads used, over all samples"),
    ("FORMAT", "GT", "1", "Genotype"),
    ("FORMAT", "AD", "R", "Reads that favour each allele"),
    ("FORMAT", "DP", "1", "Reads used"),
    ("FORMAT", "GQ", "1", "Phred-scaled probability that the genotype is wrong, under the cohort's prior"),
    ("FORMAT", "PL", "G", "Phred-scaled genotype likelihoods, with no prior"),
]


class Call(NamedTuple):
    """One record. `position` counts from 0. Each array has a row a sample; a missing genotype's alleles are -1."""

    position: int
    alleles: list[str]
    quality: float
    genotypes: NDArray[np.int64]
    allele_depths: NDArray[np.int64]
    depths: NDArray[np.int64]
    genotype_qualities: NDArray[np.int64]
    likelihoods: NDArray[np.int64]


def format_call(contig: str, call: Call) -> str:
    """The record's line."""
    ploidy, alleles = call.genotypes.shape[1], len(call.alleles)
    is_called = call.genotypes[:, 0] >= 0
    called = f"{'/'.join(['%d'] * ploidy)}:{','.join(['%d'] * alleles)}:%d:%d:{','.join(['%d'] * call.likelihoods.shape[1])}"
    missing = f"{'/'.join('.' * ploidy)}:{','.join('0' * alleles)}:%d:.:."
    rows = np.column_stack(call[3:]).tolist()
    columns = [called % tuple(row) if row[0] >= 0 else missing % row[ploidy + alleles] for row in rows]
    counts = np.bincount(call.genotypes[is_called].ravel(), minlength=alleles).tolist()
    info = f"AC={','.join(map(str, counts[1:]))};AN={sum(counts)};DP={call.depths.sum()}"
    site = f"{contig}\t{call.position + 1}\t.\t{call.alleles[0]}\t{','.join(call.alleles[1:])}\t{call.quality:.1f}"
    return "\t".join([site, "PASS", info, "GT:AD:DP:GQ:PL", *columns]) + "\n"


def _header(contigs: Mapping[str, int], samples: Sequence[str]) -> str:
    lines = [
        "##fileformat=VCFv4.2",
        f"##source=warploci {__version__}",
        '##FILTER=<ID=PASS,Description="All filters passed">',
    ]
    lines += [f"##contig=<ID={name},length={length}>" for name, length in contigs.items()]
    lines += [
        f'##{section}=<ID={name},Number={number},Type={"String" if name == "GT" else "Integer"},Description="{meaning}">'
        for section, name, number, meaning in _FIELDS
    ]
    lines.append(
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples])
    )
    return "\n".join(lines) + "\n"


def write_vcf(
    path: StrPath, contigs: Mapping[str, int], samples: Sequence[str], batches: Iterable[list[str]]
) -> int:
    """Write batches of lines from `format_call` to `path` (.vcf.gz) and index it. Returns the number of records."""
    records = 0
    with atomic_path(f"{path}.tbi") as index, atomic_path(path) as partial:
        with pysam.BGZFile(str(partial.absolute()), "wb", None) as file:
            file.write(_header(contigs, samples).encode())
            for lines in batches:
                file.write("".join(lines).encode())
                records += len(lines)
        pysam.tabix_index(str(partial.absolute()), preset="vcf", index=str(index.absolute()), force=True)
    return records
