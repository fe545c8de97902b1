"""Compressing, joining and indexing the VCF files that calling writes."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pysam

from warploci.formats.output import StrPath, indexed_path
from warploci.formats.reference import needs_csi


def write_part(path: StrPath, texts: Iterable[str]) -> None:
    with pysam.BGZFile(str(Path(path).absolute()), "wb", None) as file:
        for text in texts:
            file.write(text.encode())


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
