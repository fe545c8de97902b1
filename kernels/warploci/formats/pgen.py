"""PLINK 2 file sets, streamed where they lie through pgenlib."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.file_sets import companions
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.packing import are_hard_calls, padded_width
from warploci.formats.plink_text import read_samples, read_sites, split_sites
from warploci.formats.text import CUT_SHORT, read_errors

_MISSING = -9
_CALLS_IN_CACHE = 1 << 19


@dataclass(frozen=True)
class PgenStore:
    """A row for each ALT of each site. `multiallelic` lists the sites with several, `alternates` how many."""

    path: str
    samples: int
    sites: int
    multiallelic: list[int]
    alternates: list[int]
    hard_calls: bool

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    @cached_property
    def _first_rows(self) -> NDArray[np.intp]:
        counts = np.ones(self.sites, np.intp)
        counts[self.multiallelic] = self.alternates
        return np.append(0, np.cumsum(counts))

    @cached_property
    def _own(self) -> threading.local:
        return threading.local()

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """This thread's, kept open because opening reads an index of all sites."""
        import pgenlib

        try:
            if (reader := getattr(self._own, "reader", None)) is None:
                offsets = (self._first_rows + np.arange(self.sites + 1)).astype(np.uintp)
                reader = self._own.reader = pgenlib.PgenReader(
                    os.fsencode(self.path),
                    self.samples,
                    self.sites,
                    allele_idx_offsets=offsets if self.multiallelic else None,
                )
            yield reader
        except RuntimeError as error:
            detail = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
            remedy = f"Check that the .pvar and .psam belong to it. If so: {CUT_SHORT}"
            raise InputError(self.path, f"cannot be read ({detail.strip()})", remedy) from None

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        sites = np.searchsorted(self._first_rows, rows, side="right") - 1
        places = list(zip(sites.tolist(), (rows - self._first_rows[sites] + 1).tolist(), strict=True))
        with self._reader() as reader:
            if self.hard_calls:
                self._read_calls(reader, places, out)
                return
            from warploci.formats.fractions import mark_missing  # only then is Numba needed

            for (site, allele), row in zip(places, out, strict=True):
                reader.read_dosages(site, row, allele)
                mark_missing(row, np.float32(_MISSING))

    def _read_calls(self, reader: Any, places: list[tuple[int, int]], out: NDArray) -> None:
        from warploci.formats.repacking import pack_counts

        step = max(1, _CALLS_IN_CACHE // self.samples)
        counts = np.zeros((min(step, len(places)), 4 * padded_width(self.samples)), np.int8)
        for start in range(0, len(places), step):
            for (site, allele), row in zip(places[start : start + step], counts, strict=False):
                reader.read(site, row, allele)
            pack_counts(counts[: len(places) - start].view(np.uint32), out[start : start + step])


def _has_dosages(store: PgenStore) -> bool:
    """By the .pgen specification, storage modes 1 and 2, and 4-bit record types, leave no room for them."""
    with read_errors(store.path), Path(store.path).open("rb") as file:
        header = file.read(12)
    step = max(1, _CALLS_IN_CACHE // store.samples)
    dosages = np.empty((step, store.samples), np.float32)
    store.read(np.array([len(store) - 1]), dosages[:1])  # fails if the file is cut short or is another's
    if header[2] in (1, 2) or (header[2] == 0x10 and header[11] & 15 < 4):
        return False
    for rows in np.split(np.arange(len(store)), range(step, len(store), step)):
        store.read(rows, dosages[: len(rows)])
        if not are_hard_calls(dosages[: len(rows)]):
            return True
    return False


def read_pgen(path: StrPath, sample_file: StrPath | None = None) -> Genotypes:
    """The file set of a .pgen file, with a marker for each ALT."""
    pvar, psam = companions(path, sample_file)
    (markers, alleles, real), (samples, sex) = split_sites(*read_sites(pvar)), read_samples(psam)
    several = np.flatnonzero(alleles > 1)
    store = PgenStore(
        str(path), len(samples), len(alleles), several.tolist(), alleles[several].tolist(), False
    )
    genotypes = Genotypes.whole(samples, markers, store, path, sex=sex)
    return replace(genotypes, rows=real, stores=[replace(store, hard_calls=not _has_dosages(store))])
