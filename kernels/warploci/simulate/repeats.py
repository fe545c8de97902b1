"""Genomes with repeats, and variants that are hard to call: changes of repeat length, and long indels."""

import re
from collections.abc import Mapping

import numpy as np

from warploci.simulate.variants import Variant, random_carriers, random_variants

TANDEM = re.compile(r"([ACGT])\1{6,}|([ACGT]{2,6}?)\2{3,}")
_REPEAT_SPACING, _FAMILIES = 400, 6
_LONG_INDEL_SPACINGS, _LONGEST_INDEL = 40, 120
_POLYMORPHIC_REPEATS = 60  # bases of spacing at which every repeat varies


def _random_bases(rng: np.random.Generator, length: int) -> str:
    return "".join(rng.choice(list("ACGT"), length, p=(0.3, 0.2, 0.2, 0.3)))


def _diverged(rng: np.random.Generator, bases: str, share: float) -> str:
    return "".join(
        np.where(rng.random(len(bases)) < share, list(_random_bases(rng, len(bases))), list(bases))
    )


def repetitive_genome(contig_lengths: Mapping[str, int], seed: int) -> dict[str, str]:
    """Random sequence with homopolymers, micro- and minisatellites, and a few dispersed elements."""
    rng, genome = np.random.default_rng(seed), {}
    families = [_random_bases(rng, length) for length in rng.integers(200, 900, _FAMILIES)]
    for name, length in contig_lengths.items():
        parts, total = [], 0
        while total < length:
            kind, span = rng.random(), 8 + int(rng.exponential(10))
            if kind < 0.1:
                repeat = _diverged(rng, families[rng.integers(_FAMILIES)], rng.uniform(0.005, 0.12))
            elif kind < 0.15:
                repeat = _diverged(
                    rng, _random_bases(rng, int(rng.integers(8, 30))) * rng.integers(2, 5), 0.03
                )
            elif kind < 0.55:
                repeat = _diverged(
                    rng, (_random_bases(rng, int(rng.integers(2, 7))) * span)[: 2 * span], 0.01
                )
            else:
                repeat = _random_bases(rng, 1) * (4 + span // 2)
            parts.append(_random_bases(rng, int(rng.exponential(_REPEAT_SPACING))) + repeat)
            total += len(parts[-1])
        genome[name] = "".join(parts)[:length]
    return genome


def hard_variants(
    genome: Mapping[str, str], samples: int, ploidy: int, *, spacing: int, seed: int
) -> list[Variant]:
    """Those of `random_variants`, and others in repeats and of up to 120 bases. No two overlap."""
    rng, variants = (
        np.random.default_rng([seed, 1]),
        random_variants(genome, samples, ploidy, spacing=spacing, seed=seed),
    )
    for contig, bases in genome.items():
        changes = []
        for repeat in TANDEM.finditer(bases):
            unit = repeat[1] or repeat[2]
            if rng.random() < _POLYMORPHIC_REPEATS / spacing:
                changes.append(
                    (repeat.start() - 1, unit * min(int(rng.zipf(2)), len(repeat[0]) // len(unit) // 2))
                )
        for position in rng.integers(
            len(bases), size=len(bases) // (_LONG_INDEL_SPACINGS * spacing)
        ).tolist():
            changes.append((position, _random_bases(rng, int(rng.integers(20, _LONGEST_INDEL + 1)))))
        for position, change in changes:
            if 200 <= position < len(bases) - 400:
                base, deleted = bases[position], bases[position : position + 1 + len(change)]
                ref, alt = (base, base + change) if rng.random() < 0.5 else (deleted, base)
                variants.append(Variant(contig, position, ref, alt, random_carriers(rng, samples, ploidy)))
    apart: list[Variant] = []
    for variant in sorted(variants, key=lambda variant: variant[:2]):
        if not apart or variant[:2] >= (apart[-1].contig, apart[-1].position + len(apart[-1].ref)):
            apart.append(variant)
    return apart


def slipped(bases: str, rng: np.random.Generator, rate: float) -> str:
    """A molecule after PCR. A tandem repeat gains or loses a unit with a chance of `rate` a unit."""

    def slip(repeat: re.Match[str]) -> str:
        unit = repeat[1] or repeat[2]
        if rng.random() >= rate * len(repeat[0]) / len(unit):
            return repeat[0]
        return repeat[0] + unit if rng.random() < 0.3 else repeat[0][len(unit) :]

    return TANDEM.sub(slip, bases)
