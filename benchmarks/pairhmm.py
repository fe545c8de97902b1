"""Time the Pair-HMM on even reads, and on GATK's real batches where the reference data is present.

Haplotypes of the even case share no prefix, so its rate is the raw one. The real case counts every cell of
every pair, also those that the CPU saves by computing a shared prefix once.
"""

import argparse
import gzip
import os
import time
from pathlib import Path

import numpy as np

from warploci.calling.likelihoods import packed_read_likelihoods, read_likelihoods
from warploci.calling.packed import PackedGroups, pack_groups
from warploci.calling.pairhmm_gpu import upload_batch
from warploci.device.select import use
from warploci.device.simd import INSTRUCTION_SET

REAL_BATCHES = Path(os.environ.get("WARPLOCI_DATA", "../shared/data"), "reads/pairhmm/1m.in.gz")


def even_batch(reads, read_length, haplotypes, haplotype_length):
    rng, bases = np.random.default_rng(1), np.frombuffer(b"ACGT", np.uint8)
    letters = np.tile(rng.choice(bases, haplotype_length), (haplotypes, 1))
    # They differ from the first column on, as far as four letters allow.
    letters[:, :3] = bases[np.arange(haplotypes)[:, None] >> np.array([0, 2, 4]) & 3]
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


def real_groups():
    with gzip.open(REAL_BATCHES, "rt") as lines:
        return [
            ([next(lines).split() for _ in range(reads)], [next(lines).strip() for _ in range(haplotypes)])
            for reads, haplotypes in (map(int, line.split()) for line in lines)
        ]


def cells_of(packed):
    bases = np.diff(packed.read_starts[packed.group_read_starts])
    return bases @ np.diff(packed.haplotype_starts[packed.group_haplotype_starts])


def report(label, packed, work, device):
    """The best of five runs after a first. One CPU thread is timed by its own clock."""
    clock = time.perf_counter if device.is_gpu or device.threads > 1 else time.process_time
    seconds = []
    for _ in range(6):
        start = clock()
        work()
        device.synchronize()
        seconds.append(clock() - start)
    print(f"{label:<58}{cells_of(packed) / min(seconds[1:]) / 1e9:8.1f} GCUPS")


def time_packed(label, packed, device):
    report(
        f"{label}, from packed arrays", packed, lambda: packed_read_likelihoods(packed, device=device), device
    )
    if device.is_gpu:
        resident, out = upload_batch(packed, device), device.xp.empty(packed.result_starts()[-1])
        report(f"{label}, kernel alone", packed, lambda: resident.launch(out), device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with use(options.device, options.threads) as device:
        print(f"{device.name}, {INSTRUCTION_SET}, {device.threads} threads")
        reads, haplotypes, repeats = (200_000, 16, 300) if device.is_gpu else (2048 * device.threads, 8, 4)
        time_packed(
            f"{reads} reads of 150, {haplotypes} haplotypes of 300",
            even_batch(reads, 150, haplotypes, 300),
            device,
        )
        if REAL_BATCHES.exists():
            groups = real_groups() * repeats
            packed = pack_groups(groups).checked()
            time_packed(f"1m.in x {repeats}", packed, device)
            report(
                f"1m.in x {repeats}, from strings",
                packed,
                lambda: read_likelihoods(groups, device=device),
                device,
            )


if __name__ == "__main__":
    main()
