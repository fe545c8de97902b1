"""Comparing calls with a truth set."""

from itertools import product

import pysam

from calling.textbook import normalized


def read_genome(path):
    with pysam.FastxFile(str(path)) as file:
        return {contig.name: contig.sequence.upper() for contig in file}


def read_calls(path, genome, sample=0, least_quality=20):
    """{(contig, position, ref, alt): copies} of one sample, split into single, normalized variants."""
    calls = {}
    with pysam.VariantFile(str(path)) as file:
        for record in file:
            if record.qual is not None and record.qual < least_quality:
                continue
            genotype = record.samples[sample]["GT"]
            for allele in set(genotype) - {0, None}:
                ref, alt = record.ref.upper(), record.alleles[allele].upper()
                parts = enumerate(zip(ref, alt, strict=True)) if len(ref) == len(alt) else [(0, (ref, alt))]
                for shift, (old, new) in parts:
                    if old != new and new != "*":
                        key = normalized(genome, record.contig, record.start + shift, old, new)
                        calls[key] = calls.get(key, 0) + genotype.count(allele)
    return calls


def _spellings(genome, variants, start, stop):
    """Every pair of haplotypes over start:stop that diploid variants can make."""
    pairs = set()
    for phases in product(*([(0, 1)] if copies == 2 else [(0,), (1,)] for _, copies in variants)):
        pair = [list(genome[start:stop]), list(genome[start:stop])]
        for ((_, position, ref, alt), _), sides in zip(variants, phases, strict=True):
            for side in sides:
                if len(ref) == len(alt):
                    pair[side][position - start] = alt + pair[side][position - start][1:]
                else:
                    pair[side][position - start] += alt[1:]
                    pair[side][position - start + 1 : position - start + len(ref)] = [""] * (len(ref) - 1)
        pairs.add(frozenset(map("".join, pair)))
    return pairs


def compare(calls, truth, genome):
    """The missed and the false variants. Close ones also match if they spell the same haplotypes."""
    clusters = []
    for key in sorted(calls.keys() | truth.keys()):
        if not clusters or key[0] != clusters[-1][-1][0] or key[1] - clusters[-1][-1][1] > 30:
            clusters.append([])
        clusters[-1].append(key)
    missed, false = [], []
    for cluster in clusters:
        differing = [key for key in cluster if calls.get(key) != truth.get(key)]
        span = cluster[0][1], max(position + len(ref) for _, position, ref, _ in cluster)
        sides = ([(key, side[key]) for key in cluster if key in side] for side in (calls, truth))
        if differing and len(cluster) < 12:
            called, true = (_spellings(genome[cluster[0][0]], side, *span) for side in sides)
            differing = [] if called & true else differing
        missed += [key for key in differing if key in truth]
        false += [key for key in differing if key in calls]
    return missed, false


def within(variants, bed):
    spans = [line.split()[:3] for line in bed.read_text().splitlines()]
    return [key for key in variants if any(key[0] == c and int(a) <= key[1] < int(b) for c, a, b in spans)]


def snps_and_indels(variants):
    snps = sum(len(ref) == len(alt) for _, _, ref, alt in variants)
    return snps, len(variants) - snps
