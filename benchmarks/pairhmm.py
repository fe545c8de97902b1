"""Time the Pair-HMM on even reads, on batches like the caller's, on long reads, and on GATK's real batches.

A rate counts every cell of every pair. It is raw where all of them are computed, and "with savings" where
what a group's haplotypes share is computed once: at either end on the CPU, and at their beginning on a card.

A peer is timed too if `pairhmm-gkl` or `pairhmm-endeavor` is on PATH. It is called with a file of batches in
the format of 1m.in and a file to fill with log10 likelihoods, and prints the CPU seconds of its best run.
On a card the peer is `gpuPairHMM`, by its own clock: from parsed arrays in pinned memory to results there.
"""

import argparse
import gzip
import os
import re
import shutil
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np

from warploci.calling import pairhmm_gpu
from warploci.calling.likelihoods import packed_read_likelihoods, read_likelihoods
from warploci.calling.packed import PackedGroups, pack_groups
from warploci.device.select import use
from warploci.device.simd import INSTRUCTION_SET

REAL_BATCHES = Path(os.environ.get("WARPLOCI_DATA", "../shared/data"), "reads/pairhmm/1m.in.gz")
PEERS = ("pairhmm-gkl", "pairhmm-endeavor")
MOST_READS_A_GROUP = 1000  # gpuPairHMM overlaps its transfers only between groups


def even_batch(reads, read_length, haplotypes, haplotype_length):
    rng, bases = np.random.default_rng(1), np.frombuffer(b"ACGT", np.uint8)
    letters = np.tile(rng.choice(bases, haplotype_length), (haplotypes, 1))
    # They differ from both ends on, as far as four letters allow.
    letters[:, :3] = letters[:, :-4:-1] = bases[np.arange(haplotypes)[:, None] >> np.array([0, 2, 4]) & 3]
    starts = rng.integers(3, haplotype_length - read_length, reads)
    rows = rng.integers([0, 53, 68, 68, 43], [1, 74, 79, 79, 44], (reads * read_length, 5), np.uint8)
    rows[:, 0] = letters[0, starts[:, None] + np.arange(read_length)].ravel()
    return PackedGroups(
        rows,
        np.arange(reads + 1) * read_length,
        letters.ravel(),
        np.arange(haplotypes + 1) * haplotype_length,
        np.array([0, reads]),
        np.array([0, haplotypes]),
    ).checked()


def site_group(rng, reads, read_length, flank, alleles):
    """Haplotypes that differ in the middle, and reads over it that are cut 8 bases short of their ends."""
    left, right = ("".join(rng.choice(list("ACGT"), flank)) for _ in range(2))
    haplotypes, rows = [left + allele + right for allele in alleles], []
    for source in rng.choice(haplotypes, reads):
        start = rng.integers(len(source) // 2 - read_length + 1, len(source) // 2 + 1)
        letters = np.frombuffer(
            source[max(start, 8) : min(start + read_length, len(source) - 8)].encode(), "S1"
        )
        bases = np.where(rng.random(len(letters)) < 0.003, b"A", letters).tobytes().decode()
        base_q, gap_q = (
            rng.integers(*span, len(bases), np.uint8).tobytes().decode() for span in [(58, 74), (72, 74)]
        )
        rows.append((bases, base_q, gap_q, gap_q, "+" * len(bases)))
    return rows, haplotypes


def caller_groups(sites, samples):
    """Four sites in five are SNPs, and the others have 2 to 6 alleles of different lengths."""
    rng = np.random.default_rng(2)
    shapes = (
        (24, "AC")
        if site % 5
        else (rng.integers(48, 61), ["G" + "CA" * n for n in range(rng.integers(2, 7))])
        for site in range(sites)
    )
    return [site_group(rng, rng.integers(15, 61) * samples, 150, *shape) for shape in shapes]


def real_groups():
    with gzip.open(REAL_BATCHES, "rt") as lines:
        return [
            ([next(lines).split() for _ in range(reads)], [next(lines).strip() for _ in range(haplotypes)])
            for reads, haplotypes in (map(int, line.split()) for line in lines)
        ]


def cells_of(packed):
    bases = np.diff(packed.read_starts[packed.group_read_starts])
    return bases @ np.diff(packed.haplotype_starts[packed.group_haplotype_starts])


def show(label, packed, seconds, remark=""):
    rates = cells_of(packed) / seconds / 1e9, packed.result_starts()[-1] / seconds
    print("{:<62}{:8.1f} GCUPS{:12,.0f} pairs/s{}".format(label, *rates, remark), flush=True)


def report(label, packed, work, device):
    """The best of five runs after a first. One CPU thread is timed by its own clock."""
    clock = time.perf_counter if device.is_gpu or device.threads > 1 else time.process_time
    seconds = []
    for _ in range(6):
        start = clock()
        work()
        device.synchronize()
        seconds.append(clock() - start)
    show(label, packed, min(seconds[1:]))
    return min(seconds[1:])


def write_batches(path, packed):
    reads = [b" ".join(map(bytes, packed.reads[a:b].T)) for a, b in pairwise(packed.read_starts)]
    haplotypes = [bytes(packed.haplotypes[a:b]) for a, b in pairwise(packed.haplotype_starts)]
    spans = zip(pairwise(packed.group_read_starts), pairwise(packed.group_haplotype_starts), strict=True)
    with path.open("wb") as file:
        for (first, stop), (c, d) in spans:
            for a, b in pairwise([*range(first, stop, MOST_READS_A_GROUP), stop]):
                file.write(b"\n".join([b"%d %d" % (b - a, d - c), *reads[a:b], *haplotypes[c:d], b""]))


def time_peers(packed, ours, our_seconds):
    for peer in filter(shutil.which, PEERS):
        with tempfile.TemporaryDirectory() as folder:
            batches, results = Path(folder, "batches"), Path(folder, "results")
            write_batches(batches, packed)
            seconds = float(subprocess.check_output([peer, batches, results]))
            agree = np.mean(abs(np.loadtxt(results) - ours) < 1e-5)
        show(f"  {peer}", packed, seconds, f"; ours {seconds / our_seconds:.1f}x; {agree:.2%} agree")


def gpu_peer_seconds(batches, results):
    printed = subprocess.check_output(
        ["gpuPairHMM", "--inputfile", batches, "--outputfile", results], text=True
    )
    return float(re.search(r"Batch processing time: (\S+)s", printed)[1])


def time_gpu_peer(packed, ours, our_seconds):
    """What three more copies of the input add, so that its start-up stays out as ours does."""
    with tempfile.TemporaryDirectory() as folder:
        batches, results = Path(folder, "batches"), Path(folder, "results")
        write_batches(batches, packed)
        once = gpu_peer_seconds(batches, results)
        # Its writer garbles a number after each MiB, so only the lines before that are compared.
        lines = results.read_text()[:1_000_000].rpartition("\n")[0]
        theirs = np.array(re.sub(r"(?m)^\d+ \d+$", "", lines).split(), float)
        batches.write_bytes(4 * batches.read_bytes())
        seconds = (gpu_peer_seconds(batches, os.devnull) - once) / 3
    agree = np.mean(abs(theirs - ours[: len(theirs)]) < 2e-5)  # it prints five decimals
    remark = f"; ours {seconds / our_seconds:.1f}x; {agree:.2%} agree; cold {once / seconds:.1f}x as long"
    show("  gpuPairHMM", packed, seconds, remark)


def time_packed(label, packed, device, peers=True):
    def work():
        return packed_read_likelihoods(packed, device=device)

    seconds = report(label, packed, work, device)
    if device.is_gpu:
        with pairhmm_gpu.own_workspace(device) as workspace:
            workspace.load(packed, (0, len(packed.read_starts) - 1), int(packed.result_starts()[-1]))
            workspace.deal(packed, pairhmm_gpu.NARROW)
            report("  kernel alone", packed, workspace.launch, device)
        if peers and shutil.which("gpuPairHMM"):
            time_gpu_peer(packed, work(), seconds)
    elif peers and device.threads == 1:
        time_peers(packed, work(), seconds)


def time_groups(label, groups, device, peers=True):
    """With savings, then raw: a card keeps no checkpoints, and on the CPU each haplotype is a group."""
    packed = pack_groups(groups).checked()
    time_packed(f"{label}, with savings", packed, device, peers)
    if device.is_gpu:
        narrow = pairhmm_gpu.NARROW
        with patch.object(pairhmm_gpu, "NARROW", narrow._replace(shape=narrow.shape._replace(checkpoints=0))):
            time_packed("  raw", packed, device, peers=False)
    else:
        apart = [(reads, [haplotype]) for reads, haplotypes in groups for haplotype in haplotypes]
        time_packed("  raw", pack_groups(apart).checked(), device, peers=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with use(options.device, options.threads) as device:
        print(f"{device.name}, {INSTRUCTION_SET}, {device.threads} threads; from packed arrays")
        reads, haplotypes, repeats = (200_000, 16, 300) if device.is_gpu else (4096 * device.threads, 4, 4)
        even = even_batch(reads, 150, haplotypes, 300)
        time_packed(f"{reads} reads of 150, {haplotypes} haplotypes of 300, raw", even, device)
        is_cpu = not device.is_gpu  # these two are over too soon for a peer on a card
        time_groups("The caller's: 3000 sites, 1 sample", caller_groups(3000, 1), device, is_cpu)
        time_groups("The caller's: 50 sites, 60 samples", caller_groups(50, 60), device, is_cpu)
        if is_cpu:
            even = even_batch(4096 * device.threads, 252, 4, 256)
            time_packed("Reads of 252 on haplotypes of 256, raw", even, device)
            long_reads = even_batch(4 * device.threads, 10_000, 2, 12_000)
            time_packed("Reads of 10,000 on haplotypes of 12,000, raw", long_reads, device, peers=False)
        if REAL_BATCHES.exists():
            groups = real_groups() * repeats
            time_groups(f"1m.in x {repeats}", groups, device)
            packed = pack_groups(groups)
            report(
                "  from strings, with savings",
                packed,
                lambda: read_likelihoods(groups, device=device),
                device,
            )


if __name__ == "__main__":
    main()
