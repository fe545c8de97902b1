"""Comparing calls with a truth set."""

from itertools import combinations, product
from math import comb, prod

import numpy as np
import pysam
from Bio.Align import PairwiseAligner

from calling.cohorts import planted
from calling.textbook import normalized

ALIGNER = PairwiseAligner(match_score=0, mismatch_score=-4, open_gap_score=-7, extend_gap_score=-0.1)
MOST_PHASINGS = 5000


def simple_variants(position, ref, alt):
    """The SNPs and indels that make up an allele. freebayes writes whole haplotypes."""
    if len(ref) == len(alt):
        return [
            (position + n, old, new) for n, (old, new) in enumerate(zip(ref, alt, strict=True)) if old != new
        ]
    if ref[0] != alt[0]:
        return [(position, ref[0], alt[0]), *simple_variants(position, ref, ref[0] + alt[1:])]
    found, done, used = [], 1, 1
    blocks = ALIGNER.align(ref[1:], alt[1:])[0].aligned + 1 if min(len(ref), len(alt)) > 1 else ([], [])
    for (start, end), (first, stop) in [*zip(*blocks, strict=True), ((len(ref),) * 2, (len(alt),) * 2)]:
        if start > done:
            found.append((position + done - 1, ref[done - 1 : start], ref[done - 1]))
        if first > used:
            found.append((position + done - 1, ref[done - 1], ref[done - 1] + alt[used:first]))
        found += simple_variants(position + start, ref[start:end], alt[first:stop])
        done, used = end, stop
    return found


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
                for variant in simple_variants(record.start, ref, alt) if alt != "*" else ():
                    key = normalized(genome, record.contig, *variant)
                    calls[key] = calls.get(key, 0) + genotype.count(allele)
    return calls


def _spellings(genome, variants, start, stop, ploidy):
    """Every set of haplotypes over start:stop that the variants can make."""
    sets = set()
    if prod(comb(ploidy, copies) for _, copies in variants) > MOST_PHASINGS:
        return sets
    for phases in product(*(combinations(range(ploidy), copies) for _, copies in variants)):
        haplotypes = [list(genome[start:stop]) for _ in range(ploidy)]
        for ((_, position, ref, alt), _), sides in zip(variants, phases, strict=True):
            for letters in (haplotypes[side] for side in sides):
                if len(ref) == len(alt):
                    letters[position - start] = alt + letters[position - start][1:]
                else:
                    letters[position - start] += alt[1:]
                    letters[position - start + 1 : position - start + len(ref)] = [""] * (len(ref) - 1)
        sets.add(tuple(sorted(map("".join, haplotypes))))
    return sets


def compare(calls, truth, genome, ploidy=2):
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
        if differing:
            called, true = (_spellings(genome[cluster[0][0]], side, *span, ploidy) for side in sides)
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


def f1_scores(cohort, vcf):
    """Of SNPs and of indels, over all samples."""
    counts = np.zeros((4, 2))
    for number, name in enumerate(cohort.alignments):
        calls, truth = read_calls(vcf, cohort.genome, name), planted(cohort, number)
        missed, false = compare(calls, truth, cohort.genome, cohort.ploidy)
        counts += [snps_and_indels(each) for each in (missed, false, truth, calls)]
    recall, precision = 1 - counts[:2] / counts[2:]
    return 2 * recall * precision / (recall + precision)


def gq_errors(cohort, vcf):
    """Each GQ at a site of one SNP with no indel near, and whether its genotype is wrong."""
    truths = [planted(cohort, sample) for sample in range(len(cohort.alignments))]
    indels = {key[:2] for truth in truths for key in truth if len(key[2]) != len(key[3])}
    judged = []
    for record in pysam.VariantFile(str(vcf)):
        is_alone = not any((record.contig, record.start + shift) in indels for shift in range(-30, 31))
        if list(map(len, record.alleles)) == [1, 1] and is_alone:
            for call, truth in zip(record.samples.values(), truths, strict=True):
                if call["GQ"] is not None:
                    copies = truth.get((record.contig, record.start, *record.alleles), 0)
                    judged.append((call["GQ"], sum(call["GT"]) != copies))
    return np.array(judged).T
