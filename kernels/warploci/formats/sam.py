"""Writing a mapper's hits as SAM text, and turning that into a finished BAM file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pysam
from minibwa import Hit

from warploci.formats.alphabets import COMPLEMENT
from warploci.formats.output import StrPath, indexed_path

# `samtools markdup` keeps the pair with the highest sum of base qualities, counting those from 15 up.
_DUPLICATE_SCORES = bytes(code - 33 if code - 33 >= 15 else 0 for code in range(256))
_PAIRED, _PROPER, _UNMAPPED, _MATE_UNMAPPED, _REVERSE, _MATE_REVERSE = 1, 2, 4, 8, 16, 32
_FIRST, _SECOND, _SUPPLEMENTARY = 64, 128, 2048
_SORT_MB_A_THREAD = 500


def sam_header(contigs: Iterable[tuple[str, int]], sample: str, read_groups: Iterable[str]) -> str:
    """A sample's lanes count as one library, so duplicates are found across them."""
    lines = ["@HD\tVN:1.6\tSO:unsorted", *(f"@SQ\tSN:{name}\tLN:{length}" for name, length in contigs)]
    lines += [f"@RG\tID:{group}\tSM:{sample}\tLB:{sample}" for group in read_groups]
    return "\n".join([*lines, "@PG\tID:minibwa\tPN:minibwa\n"])


def _cigar(hit: Hit, length: int) -> str:
    before, after = hit.query_start, length - hit.query_end
    if not (before or after):
        return hit.cigar_string
    if hit.reverse:
        before, after = after, before
    return f"{f'{before}S' if before else ''}{hit.cigar_string}{f'{after}S' if after else ''}"


def _reported(hits: list[Hit]) -> list[Hit]:
    """The primary hit, then the supplementary ones."""
    if len(hits) < 2:
        return hits
    return [hit for hit in hits if hit.is_primary] + [hit for hit in hits if hit.is_supplementary]


def _line(name: str, flag: int, hit: Hit, mate_fields: str, bases: str, qualities: str, tags: str) -> str:
    if hit.reverse:
        flag, bases, qualities = flag | _REVERSE, bases.translate(COMPLEMENT)[::-1], qualities[::-1]
    if not hit.is_primary:
        flag |= _SUPPLEMENTARY
    return (
        f"{name}\t{flag}\t{hit.contig}\t{hit.ref_start + 1}\t{hit.mapq}\t{_cigar(hit, len(bases))}\t"
        f"{mate_fields}\t{bases}\t{qualities}\t{tags}\n"
    )


def _unmapped_line(name: str, flag: int, place: str, bases: str, qualities: str, tags: str) -> str:
    return (
        f"{name}\t{flag | _UNMAPPED}\t{place}\t0\t*\t{place}\t0\t{bases or '*'}\t{qualities or '*'}\t{tags}\n"
    )


def single_lines(name: str, bases: str, qualities: str, hits: list[Hit], read_group: str) -> list[str]:
    tags = f"RG:Z:{read_group}"
    lines = [_line(name, 0, hit, "*\t0\t0", bases, qualities, tags) for hit in _reported(hits)]
    return lines or [_unmapped_line(name, 0, "*\t0", bases, qualities, tags)]


def _template_length(hit: Hit, mate: Hit, is_first: bool) -> int:
    if hit.contig != mate.contig:
        return 0
    length = max(hit.ref_end, mate.ref_end) - min(hit.ref_start, mate.ref_start)
    return length if (hit.ref_start, not is_first) < (mate.ref_start, is_first) else -length


def pair_lines(
    name: str, bases: Sequence[str], qualities: Sequence[str], hits: Sequence[list[Hit]], read_group: str
) -> list[str]:
    """The records of both mates, with the fields and tags that `samtools fixmate -m` would add."""
    lines, reported = [], (_reported(hits[0]), _reported(hits[1]))
    for own, other, flag in ((0, 1, _PAIRED | _FIRST), (1, 0, _PAIRED | _SECOND)):
        tags = f"RG:Z:{read_group}\tms:i:{sum(qualities[other].encode().translate(_DUPLICATE_SCORES))}"
        mate = reported[other][0] if reported[other] else None
        if mate:
            flag |= _MATE_REVERSE * mate.reverse
            tags += f"\tMC:Z:{_cigar(mate, len(bases[other]))}"
        else:
            flag |= _MATE_UNMAPPED
        # An unmapped read is placed where its mate is.
        placed = mate or (reported[own][0] if reported[own] else None)
        place = f"{placed.contig}\t{placed.ref_start + 1}" if placed else "*\t0"
        for hit in reported[own]:
            mate_fields = f"{place}\t{_template_length(hit, mate, own == 0) if mate else 0}"
            proper = _PROPER * hit.proper_pair
            lines.append(_line(name, flag | proper, hit, mate_fields, bases[own], qualities[own], tags))
        if not reported[own]:
            lines.append(_unmapped_line(name, flag, place, bases[own], qualities[own], tags))
    return lines


def finish_bam(sam: Path, bam: StrPath, threads: int, *, mark_duplicates: bool, is_csi: bool) -> None:
    """Sort, mark duplicates and index. `sam` is used up, and its folder takes the temporary files."""
    common = ["--no-PG", "-@", str(threads - 1), "-T", str(sam.with_name("part")), "-O", "bam"]
    with indexed_path(bam, ".bai", is_csi) as (partial, index):
        ordered = (
            ["-l", "1", "-o", str(sam.with_name("sorted.bam"))] if mark_duplicates else ["-o", str(partial)]
        )
        pysam.sort(*common, "-m", f"{_SORT_MB_A_THREAD}M", *ordered, str(sam), catch_stdout=False)
        sam.unlink()
        if mark_duplicates:
            pysam.markdup(*common, ordered[-1], str(partial), catch_stdout=False)
        pysam.index("-c" if is_csi else "-b", "-@", str(threads - 1), str(partial), str(index))
