"""Folding RNA from Python."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats.energy_parameters import DEFAULT_SET, read_parameters
from warploci.formats.fasta import texts_of
from warploci.formats.output import StrPath
from warploci.rna.checks import BASE_LETTERS, check_bases, check_constraint
from warploci.rna.costs import LONGEST_SPAN, host_bytes, of_folding
from warploci.rna.energies import Energies, energies_at
from warploci.rna.folding import fold_all, usable_bytes
from warploci.rna.places import MARGIN, Model
from warploci.rna.traceback import IMPOSSIBLE

Blame = Callable[[int, str, str], InputError]  # from a sequence's number, the problem and the remedy


class Fold(NamedTuple):
    """A structure in dots and brackets, and its free energy in kcal/mol."""

    structure: str
    energy: float


@dataclass(frozen=True)
class Options:
    """`fold_rna` explains each."""

    temperature: float = 37
    dangles: int = 2
    lonely_pairs: bool = True
    max_span: int | None = None
    parameters: StrPath = DEFAULT_SET

    def __post_init__(self) -> None:
        if self.dangles not in (0, 2):
            raise ValueError(f"dangles must be 0 or 2, not {self.dangles!r}")
        if not -50 <= self.temperature <= 150:
            raise ValueError(f"temperature must be from -50 to 150 degrees Celsius, not {self.temperature!r}")
        if self.max_span is not None and not (self.max_span >= 1 and self.max_span % 1 == 0):
            raise ValueError(f"max_span must be a whole number from 1, or None, not {self.max_span!r}")


@lru_cache(4)
def _default_energies(temperature: float, dangles: int) -> Energies:
    return energies_at(read_parameters(DEFAULT_SET), temperature, dangles)


def _model(options: Options, span: int) -> Model:
    if options.parameters == DEFAULT_SET:
        energies = _default_energies(options.temperature, options.dangles)
    else:
        energies = energies_at(read_parameters(options.parameters), options.temperature, options.dangles)
    return Model(
        energies.tables, energies.sizes, energies.hairpins_up_to(span + MARGIN), bool(options.lonely_pairs)
    )


def _check_size(number: int, length: int, span: int, blame: Blame) -> None:
    room = usable_bytes(Device())
    if span > LONGEST_SPAN or host_bytes(length, span) > room:
        fitting = bisect_right(
            range(1, min(span, LONGEST_SPAN) + 1), room, key=lambda each: int(host_bytes(length, each))
        )
        needed = host_bytes(length, span) / 1e9
        problem = f"its {length:,} bases need {needed:,.1f} GB, and there is room for {room / 1e9:,.1f}"
        raise blame(
            number, problem, f"Set `max_span` to {fitting} or less." if fitting > 50 else "Cut it into parts."
        )


def _check_letters(
    sequences: Sequence[str], letters: bytes, constraints: Sequence[str | None], span: int, blame: Blame
) -> None:
    has_odd = bool(letters.translate(None, BASE_LETTERS))
    for number, sequence in enumerate(sequences if has_odd or constraints else ()):
        try:
            check_bases(sequence)
            if constraints and (constraint := constraints[number]) is not None:
                check_constraint(sequence, constraint, span)
        except ValueError as error:
            raise blame(number, str(error), "Correct it.") from None


def fold_sequences(
    sequences: Sequence[str],
    constraints: Sequence[str | None],
    options: Options,
    device: str | Device,
    threads: int | None,
    blame: Blame,
) -> list[Fold]:
    """`constraints` has one or None for each sequence, or is empty."""
    letters, lengths = "".join(sequences).encode(), np.fromiter(map(len, sequences), np.int64, len(sequences))
    longest = int(lengths.max(initial=0))
    span = min(int(options.max_span or longest), longest)
    _check_letters(sequences, letters, constraints, span, blame)
    if longest:
        _check_size(int(lengths.argmax()), longest, span, blame)
    marks = "".join(
        own or "." * len(each) for own, each in zip(constraints, sequences, strict=False)
    ).encode()
    model = _model(options, span)
    with use(device, threads, of_folding(lengths, span).cpu_seconds) as chosen:
        structures, energies = fold_all(
            np.frombuffer(letters, np.uint8), np.frombuffer(marks, np.uint8), lengths, span, model, chosen
        )
    if len(unmet := np.flatnonzero(energies == IMPOSSIBLE)):
        raise blame(
            int(unmet[0]),
            "no structure meets the constraint",
            "Loosen it, or allow lonely pairs or a longer span.",
        )
    text, bounds = structures.tobytes().decode(), pairwise([0, *np.cumsum(lengths).tolist()])
    return list(
        map(
            Fold._make,
            zip([text[start:stop] for start, stop in bounds], (energies / 100).tolist(), strict=True),
        )
    )


def fold_rna(
    sequences: Iterable[str],
    temperature: float = Options.temperature,
    *,
    dangles: int = Options.dangles,
    lonely_pairs: bool = Options.lonely_pairs,
    max_span: int | None = None,
    constraints: Iterable[str | None] | None = None,
    parameters: StrPath = DEFAULT_SET,
    device: str | Device = "auto",
    threads: int | None = None,
) -> list[Fold]:
    """Each sequence's structure of least free energy.

    Parameters
    ----------
    sequences
        In either case, with T or U. Ambiguous bases stay unpaired.
    temperature
        In degrees Celsius.
    dangles
        2 counts both neighbours of each helix in a multiloop or the exterior loop, and 0 neither.
    lonely_pairs
        Whether a helix may have just one pair.
    max_span
        The most bases from one of a pair to the other, both included.
    constraints
        For each sequence None, or a mark for each base: '.' free, 'x' unpaired, '|' paired, '<' paired with
        a later base, '>' with an earlier one, and '(' with its ')'.
    parameters
        A set of the viennarna package, such as "andronescu2007", or a file in its format.
    """
    if isinstance(constraints, str):
        raise ValueError("give a list of constraints, even for one sequence")
    listed, marks = texts_of(sequences, "sequence"), [] if constraints is None else list(constraints)
    if constraints is not None and len(marks) != len(listed):
        raise ValueError(f"there are {len(marks)} constraints for {len(listed)} sequences")
    options = Options(temperature, dangles, lonely_pairs, max_span, parameters)
    return fold_sequences(
        listed, marks, options, device, threads, lambda n, *fault: InputError(f"Sequence {n}", *fault)
    )
