"""Genotypes on simulated cohorts with repeats, beside bcftools and freebayes where they are installed.

A call with QUAL of 20 or more is right if its genotype is, or if it and its neighbours spell the true
haplotypes. GQ is judged at lone SNPs by the errors that it predicts.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

import warploci

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from calling.cohorts import simulate_cohort
from calling.scoring import f1_scores, gq_errors

PEERS = {
    "bcftools": "bcftools mpileup -Ou -a AD,DP -f genome.fa {bams} | bcftools call -mv --ploidy {ploidy}",
    "freebayes": "freebayes -f genome.fa -p {ploidy} {bams}",
}
BANDS = [0, 5, 10, 20, 30, 100]


def compare_callers(folder, ploidy, depth, options):
    cohort = simulate_cohort(
        folder,
        options.samples,
        ploidy,
        depth,
        options.spacing,
        options.seed,
        length=options.length,
        is_hard=True,
    )
    vcfs = {"warploci": folder / "warploci.vcf.gz"}
    warploci.call_variants(cohort.reference, cohort.alignments, vcfs["warploci"], ploidy=ploidy, device="cpu")
    for peer, command in PEERS.items():
        if shutil.which(peer) and (ploidy <= 2 or peer != "bcftools"):
            vcfs[peer], bams = folder / f"{peer}.vcf", " ".join(f"{name}.bam" for name in cohort.alignments)
            with vcfs[peer].open("w") as out:
                line = command.format(bams=bams, ploidy=ploidy)
                subprocess.run(
                    line, shell=True, cwd=folder, check=True, stdout=out, stderr=subprocess.DEVNULL
                )
    scores = ("{} {:.3f} {:.3f}".format(name, *f1_scores(cohort, vcf)) for name, vcf in vcfs.items())
    print(f"ploidy {ploidy}, depth {depth:2}, F1 of SNPs and indels:", *scores, sep="   ", flush=True)
    return gq_errors(cohort, vcfs["warploci"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ploidies", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--depths", type=int, nargs="+", default=[5, 15, 50])
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--length", type=int, default=200_000, help="of the genome")
    parser.add_argument("--spacing", type=int, default=200, help="mean distance between variants")
    parser.add_argument("--seed", type=int, default=1)
    options, judged = parser.parse_args(), []
    for ploidy in options.ploidies:
        for depth in options.depths:
            with tempfile.TemporaryDirectory() as folder:
                judged.append(compare_callers(Path(folder), ploidy, depth, options))
    qualities, is_wrong = np.concatenate(judged, axis=1)
    for low, high in pairwise(BANDS):
        chosen = (low <= qualities) & (qualities < high)
        predicted = (10 ** (qualities[chosen] / -10)).sum()
        print(
            f"GQ {low}-{high - 1}: {is_wrong[chosen].sum()} of {chosen.sum()} wrong, {predicted:.1f} expected"
        )


if __name__ == "__main__":
    main()
