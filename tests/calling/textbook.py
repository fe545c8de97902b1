"""Slow, obvious versions of the reads stage's algorithms. They share no code with the package."""

import math
import random

import numpy as np


def likelihood(read, haplotype):
    """GATK's three matrices, in logarithms, so that no read is too long."""
    bases = read[0].upper()
    e, a, d, g = ([10 ** (-(ord(quality) - 33) / 10) for quality in text] for text in read[1:])
    letters, add = np.array(list(haplotype.upper())), np.logaddexp
    match, insertion = np.full((2, len(haplotype) + 1), -np.inf)
    deletion = np.full(len(haplotype) + 1, -math.log(len(haplotype)))
    with np.errstate(divide="ignore"):
        for i, base in enumerate(bases):
            prior = np.where((letters == base) | (letters == "N") | (base == "N"), 1 - e[i], e[i] / 3)
            arriving = add(
                match + np.log(1 - min(1, a[i] + d[i])), add(insertion, deletion) + np.log(1 - g[i])
            )
            insertion = add(match + np.log(a[i]), insertion + np.log(g[i]))
            match = np.append(-np.inf, np.log(prior) + arriving[:-1])
            deletion = np.full(len(match), -np.inf)
            for j in range(1, len(match)):
                deletion[j] = add(match[j - 1] + math.log(d[i]), deletion[j - 1] + math.log(g[i]))
    return add.reduce(add(match, insertion)) / math.log(10)


def random_group(seed, read_lengths, haplotypes, haplotype_length, qualities=(6, 45)):
    """Related haplotypes of uneven length with some N, and noisy reads from them with random qualities."""
    rng = random.Random(seed)

    def mutated(text, rate):
        return "".join(
            rng.choice(["", "A", "C", "GT", "N"]) if rng.random() < rate else base for base in text
        )

    def phreds(count):
        return "".join(chr(33 + rng.randint(*qualities)) for _ in range(count))

    family = ["".join(rng.choices("ACGT", k=haplotype_length))]
    while len(family) < haplotypes:
        parent = rng.choice(family)
        family.append(mutated(parent, 1.5 / haplotype_length)[: rng.choice([None, -1, -3])] or "A")
    reads = []
    for length in read_lengths:
        source = mutated(rng.choice(family), 0.02)
        source = source[rng.randint(0, max(0, len(source) - length)) :] + "".join(
            rng.choices("ACGT", k=length)
        )
        reads.append((source[:length], *(phreds(length) for _ in range(4))))
    return reads, family


def repeat_units(bases, offset):
    """HaplotypeCaller's count of tandem-repeat units between the base at `offset` and the next."""
    before, after = bases[: offset + 1], bases[offset + 1 :]
    unit = next((after[:size] for size in range(1, 9) if after.startswith(2 * after[:size])), after[0])
    ahead = max(n for n in range(len(after) + 1) if after.startswith(n * unit))
    behind = max(n for n in range(len(before) + 1) if before.endswith(n * unit))
    return min(ahead + behind, 20)


def prepared_qualities(bases, qualities, mapping_quality):
    """Base, insertion, deletion and gap-continuation qualities, as numbers."""
    capped = [min(quality, mapping_quality) for quality in qualities]
    gaps = [round(41 - math.exp(repeat_units(bases, n) / (3 * math.pi))) for n in range(len(bases) - 1)]
    return (
        [quality if quality >= 18 else 6 for quality in capped],
        [*gaps, 45],
        [*gaps, 45],
        [10] * len(bases),
    )


def normalized(genome, contig, position, ref, alt):
    """A variant trimmed and moved fully to the left (Tan et al. 2015). `position` counts from 0."""
    while ref[-1] == alt[-1] and (position or min(len(ref), len(alt)) > 1):
        ref, alt = ref[:-1], alt[:-1]
        if not (ref and alt):
            position -= 1
            ref, alt = genome[contig][position] + ref, genome[contig][position] + alt
    while len(ref) > 1 and len(alt) > 1 and ref[0] == alt[0]:
        position, ref, alt = position + 1, ref[1:], alt[1:]
    return contig, position, ref, alt
