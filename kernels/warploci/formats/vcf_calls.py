"""Writing variant calls as an indexed VCF file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci import __version__
from warploci.formats.output import StrPath, atomic_path

_DEFINITIONS = """\
##FILTER=<ID=PASS,Description="All filters passed">
##INFO=<ID=AC,Number=A,Type=Integer,Description="Copies of each alternate allele in the called genotypes">
##INFO=<ID=AN,Number=1,Type=Integer,Description="Alleles in the called genotypes">
##INFO=<ID=DP,Number=1,Type=Integer,Description="Reads used, over all samples">
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads that favour each allele">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads used">
##FORMAT=<ID=GQ,Number=1,Type=Integer,Description="Phred-scaled posterior probability that GT is wrong">
##FORMAT=<ID=PL,Number=G,Type=Integer,Description="Phred-scaled genotype likelihoods, with no prior">
"""
_COLUMNS = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"


class Call(NamedTuple):
    """One record. `position` counts from 0. Arrays have a row a sample; a missing allele is -1."""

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
    copies, depths, likelihoods = (["%d"] * count for count in (ploidy, alleles, call.likelihoods.shape[1]))
    called = f"{'/'.join(copies)}:{','.join(depths)}:%d:%d:{','.join(likelihoods)}"
    missing = f"{'/'.join('.' * ploidy)}:{','.join('0' * alleles)}:%d:.:."
    rows = np.column_stack(call[3:]).tolist()
    columns = [called % tuple(row) if row[0] >= 0 else missing % row[ploidy + alleles] for row in rows]
    counts = np.bincount(call.genotypes[is_called].ravel(), minlength=alleles).tolist()
    info = f"AC={','.join(map(str, counts[1:]))};AN={sum(counts)};DP={call.depths.sum()}"
    site = [contig, str(call.position + 1), ".", call.alleles[0], ",".join(call.alleles[1:])]
    return "\t".join([*site, f"{call.quality:.1f}", "PASS", info, "GT:AD:DP:GQ:PL", *columns]) + "\n"


def _header(contigs: Mapping[str, int], samples: Sequence[str]) -> str:
    lengths = "".join(f"##contig=<ID={name},length={length}>\n" for name, length in contigs.items())
    columns = "\t".join([_COLUMNS, *samples])
    return f"##fileformat=VCFv4.2\n##source=warploci {__version__}\n{lengths}{_DEFINITIONS}{columns}\n"


def write_vcf(
    path: StrPath, contigs: Mapping[str, int], samples: Sequence[str], batches: Iterable[list[str]]
) -> int:
    """Write and index batches of lines from `format_call`. Returns the number of records."""
    records = 0
    with atomic_path(f"{path}.tbi") as index, atomic_path(path) as partial:
        with pysam.BGZFile(str(partial.absolute()), "wb", None) as file:
            file.write(_header(contigs, samples).encode())
            for lines in batches:
                file.write("".join(lines).encode())
                records += len(lines)
        pysam.tabix_index(str(partial.absolute()), preset="vcf", index=str(index.absolute()), force=True)
    return records
