"""SNPs and indels planted in a genome, as a truth for variant calling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_INDEL_SHARE, _LONGEST_INDEL = 0.15, 20
_CONTIG_END = 200  # kept free, as few reads reach there


class Variant(NamedTuple):
    """`position` counts from 0. `carriers` is [sample, chromosome set]."""

    contig: str
    position: int
    ref: str
    alt: str
    carriers: NDArray[np.bool_]


def random_carriers(rng: np.random.Generator, samples: int, ploidy: int) -> NDArray[np.bool_]:
    """The chance of n copies goes with 1 / n, as for neutral alleles."""
    copies = int((samples * ploidy + 1) ** rng.random())
    return rng.permutation(samples * ploidy).reshape(samples, ploidy) < copies


def random_variants(
    genome: Mapping[str, str], samples: int, ploidy: int, *, spacing: int, seed: int
) -> list[Variant]:
    """Unlinked variants about `spacing` bases apart, which do not overlap. Most alleles are rare."""
    rng, variants = np.random.default_rng(seed), []
    for contig, bases in genome.items():
        position = _CONTIG_END
        while (position := position + int(rng.geometric(1 / spacing))) < len(bases) - _CONTIG_END:
            ref = alt = bases[position]
            size = min(int(rng.zipf(1.7)), _LONGEST_INDEL)
            if rng.random() > _INDEL_SHARE:
                alt = str(rng.choice([base for base in "ACGT" if base != ref]))
            elif rng.random() < 0.5:
                ref = bases[position : position + 1 + size]
            else:
                alt += "".join(rng.choice(list("ACGT"), size))
            variants.append(Variant(contig, position, ref, alt, random_carriers(rng, samples, ploidy)))
            position += len(ref)
    return variants


def apply_variants(
    genome: Mapping[str, str], variants: Sequence[Variant], sample: int, copy: int
) -> dict[str, str]:
    """One chromosome set of one sample. The variants of a contig are in order."""
    pieces: dict[str, list[str]] = {contig: [] for contig in genome}
    done = dict.fromkeys(genome, 0)
    for contig, position, ref, alt, carriers in variants:
        if carriers[sample, copy]:
            pieces[contig] += [genome[contig][done[contig] : position], alt]
            done[contig] = position + len(ref)
    return {contig: "".join(pieces[contig]) + bases[done[contig] :] for contig, bases in genome.items()}
