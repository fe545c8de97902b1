"""Compressing, joining and indexing the VCF files that calling writes."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pysam

from warploci.formats.output import StrPath, indexed_path
from warploci.formats.reference import needs_csi

_BLOCK_BYTES, _END_MARK_BYTES = 0xFF00, 28  # of BGZF, as htslib writes it


def append_blocks(path: Path, text: bytes, *, is_last: bool = False) -> bytes:
    """Compress whole blocks and return the rest, so that the file does not show how the text was cut."""
    whole = len(text) if is_last else len(text) - len(text) % _BLOCK_BYTES
    if whole or is_last:
        with pysam.BGZFile(str(path.absolute()), "ab", None) as file:
            file.write(text[:whole])
        if not is_last:
            os.truncate(path, path.stat().st_size - _END_MARK_BYTES)
    return text[whole:]


@contextmanager
def indexed_vcf(path: StrPath, contigs: Mapping[str, int]) -> Iterator[Path]:
    """A hidden path to write to. It becomes `path`, with a .tbi, or a .csi for very long contigs."""
    is_csi = needs_csi(contigs.values())
    with indexed_path(path, ".tbi", is_csi) as (partial, index):
        yield partial
        pysam.tabix_index(str(partial), preset="vcf", index=str(index), force=True, csi=is_csi)


def join_parts(parts: Iterable[StrPath], path: StrPath, contigs: Mapping[str, int]) -> None:
    """BGZF files may simply follow one another. The first has the header."""
    with indexed_vcf(path, contigs) as partial, partial.open("wb") as joined:
        for part in parts:
            with Path(part).open("rb") as file:
                shutil.copyfileobj(file, joined)
