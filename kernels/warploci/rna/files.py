"""Folding from a FASTA file to files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warploci.device.select import Device
from warploci.errors import InputError, some
from warploci.formats.fasta import record_place
from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.formats.rna_records import read_rna, write_structures
from warploci.rna.api import Fold, Options, fold_sequences

logger = logging.getLogger(__name__)

_SUFFIXES = (".tsv", ".fold", ".ct", ".png")


def fold_files(
    sequences: StrPath,
    outputs: Sequence[StrPath] = (),
    *,
    constraints: bool | None = None,
    drawings: int = 6,
    device: str | Device = "auto",
    threads: int | None = None,
    **options: Any,
) -> list[Fold]:
    """Fold the records of a FASTA file. `options` are those of `fold_rna`.

    Parameters
    ----------
    outputs
        Each is a .tsv table, RNAfold's text as .fold, a .ct file, or a .png of the first `drawings`.
    constraints
        Whether lines of dots and brackets are constraints or are passed over. Needed if there are any.
    """
    if isinstance(outputs, str | Path) or any(Path(path).suffix not in _SUFFIXES for path in outputs):
        raise ValueError(f"give a list of outputs that end in {', '.join(_SUFFIXES)}")
    settings, records = Options(**options), read_rna(sequences)

    def blame(number: int, problem: str, remedy: str) -> InputError:
        return InputError(sequences, problem, remedy, record_place(number + 1, records[number].header))

    marked = next((number for number, record in enumerate(records) if record.marks), None)
    if marked is not None and constraints is None:
        raise blame(
            marked, "has a line of dots and brackets", "Set `constraints` to true to keep to it, or false."
        )
    if marked is None and constraints:
        raise InputError(sequences, "has no constraints", "Put each on a line after its sequence.")
    if empty := [record.header for record in records if not record.bases]:
        logger.warning(
            "%s: %d records are empty, and so are their structures: %s", sequences, len(empty), some(empty)
        )
    marks = [record.marks for record in records] if constraints else []
    folds = fold_sequences([record.bases for record in records], marks, settings, device, threads, blame)
    for path in map(Path, outputs):
        if path.suffix == ".tsv":
            ids, energies = (
                [each.header.split()[0] for each in records],
                [f"{each.energy:.2f}" for each in folds],
            )
            write_table(
                path, {"id": ids, "energy": energies, "structure": [each.structure for each in folds]}
            )
        elif path.suffix == ".png":
            from warploci.report.structure_plot import plot_structures  # slow to import

            plot_structures(path, records[:drawings], folds[:drawings])
        else:
            write_structures(path, records, folds)
    return folds
