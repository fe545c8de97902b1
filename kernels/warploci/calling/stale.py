"""Removing what the workflow made for samples and files that have left the sheet."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from warploci.errors import InputError
from warploci.formats.bam import open_alignment

logger = logging.getLogger(__name__)

_LOGS = (".log", ".time.tsv", ".job.json")


def _was_mapped_here(bam: Path) -> bool:
    """Users keep files of their own among the results too."""
    with suppress(InputError), open_alignment(bam) as file:
        header = str(file.header)
        return re.findall(r"^@PG\t(.*)", header, re.MULTILINE) == ["ID:minibwa\tPN:minibwa"] and (
            f"@RG\tID:{bam.stem}.1\tSM:{bam.stem}\t" in header
        )
    return False


def _stale(results: Path, logs: Path, alignments: Mapping[str, Sequence[tuple[str, str]]]) -> Iterator[Path]:
    used = {Path(path).resolve() for pairs in alignments.values() for pair in pairs for path in pair}
    for bam in results.glob("reads/*.bam"):
        if bam.resolve() not in used and not bam.is_symlink() and _was_mapped_here(bam):
            yield from (Path(f"{bam}{suffix}") for suffix in ("", ".bai", ".csi"))
            yield from (logs / f"map/{bam.stem}{suffix}" for suffix in _LOGS)
    for index in results.glob("reads/indexes/**/*.index"):
        if index.resolve() not in used:
            name = index.relative_to(results / "reads/indexes").with_suffix("")
            yield from (index, *(logs / f"index/{name}{suffix}" for suffix in _LOGS))
    for gvcf in results.glob("variants/gvcf/[!.]*.g.vcf.gz"):  # a hidden one is being written
        if (sample := gvcf.name.removesuffix(".g.vcf.gz")) not in alignments:
            yield from (Path(f"{gvcf}{suffix}") for suffix in ("", ".tbi", ".csi"))
            yield from (logs / f"gvcf/{sample}{suffix}" for suffix in _LOGS)


def remove_stale_files(
    results: Path, logs: Path, alignments: Mapping[str, Sequence[tuple[str, str]]]
) -> None:
    """`alignments` has each sample's (file, index) pairs, which stay wherever they lie."""
    for path in list(filter(Path.exists, _stale(results, logs, alignments))):
        logger.info("Removing %s, which the sample sheet no longer calls for", path)
        path.unlink()
