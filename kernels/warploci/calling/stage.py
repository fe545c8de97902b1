"""The workflow's calling jobs: a shard, and the cohort's VCF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warploci.calling.api import call_variants
from warploci.calling.caller import Alignments, Options, call_shard
from warploci.calling.summary import warn_of_empty_samples, write_summary
from warploci.calling.tally import Tally
from warploci.formats.checkpoints import checkpoint_beside
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.reference import contig_lengths
from warploci.formats.vcf_files import join_parts


def run_shard(
    reference: StrPath,
    alignments: Alignments,
    options: Mapping[str, Any],
    shard: tuple[int, int],
    part: StrPath,
    counts: StrPath,
    *,
    device: str,
    threads: int,
) -> None:
    with checkpoint_beside(part) as checkpoint, atomic_path(part) as records, atomic_path(counts) as tallied:
        tally = call_shard(
            reference,
            alignments,
            records,
            checkpoint,
            Options(**options),
            shard,
            is_tallied=True,
            device=device,
            threads=threads,
        )
        np.savez_compressed(tallied, *tally)


def run_calling(
    reference: StrPath,
    alignments: Alignments,
    options: Mapping[str, Any],
    vcf: StrPath,
    shards: Sequence[tuple[StrPath, StrPath]],
    *,
    device: str,
    threads: int,
) -> None:
    """Write `vcf` and the summary beside it. If `run_shard` has done the work, they are only joined."""
    folder = Path(vcf).parent
    if not shards:
        call_variants(reference, alignments, vcf, **options, summary=folder, device=device, threads=threads)
        return
    total = Tally.zeros(len(alignments))
    for _, counts in shards:
        with np.load(counts) as arrays:
            total.add(Tally(*arrays.values()))
    join_parts([part for part, _ in shards], vcf, contig_lengths(reference))
    warn_of_empty_samples(list(alignments), total)
    write_summary(folder, list(alignments), total)
