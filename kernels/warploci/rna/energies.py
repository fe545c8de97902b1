"""The tables that the cells look up, from nearest-neighbour parameters at a temperature."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.formats.energy_parameters import IMPOSSIBLE, LOOP_GROWTH, Parameters
from warploci.rna import cells
from warploci.rna.cells import LONGEST_LOOP, LOOP_STRIDE, NO_BASE, NONE, SHORTEST_HAIRPIN, SMALL_LOOPS

BASES = "NACGU"
PAIRS = ("CG", "GC", "GU", "UG", "AU", "UA")
_ZERO_CELSIUS, _MEASURED_AT = 273.15, 37
_NO_PAIR = len(PAIRS)
_PAIR_TYPES = np.array(
    [[PAIRS.index(a + b) if a + b in PAIRS else _NO_PAIR for b in BASES + " "] for a in BASES + " "]
)


class Energies(NamedTuple):
    """In hundredths of a kcal/mol. `hairpins` goes by j - i, up to the longest listed loop."""

    tables: NDArray[np.int32]
    sizes: NDArray[np.int32]
    hairpins: NDArray[np.int32]
    growth: float

    def hairpins_up_to(self, distance: int) -> NDArray[np.int32]:
        longer = self.growth * np.log(np.arange(LONGEST_LOOP + 1, distance) / LONGEST_LOOP)
        return np.append(self.hairpins, self.hairpins[-1] + longer.astype(np.int32))


@dataclass
class _Scaled:
    """Free energies at a temperature, cut to whole numbers as ViennaRNA does."""

    parameters: Parameters
    ratio: float  # of the kelvins to those of the measurements

    def of(self, energy: NDArray | int, enthalpy: NDArray | int) -> NDArray[np.int64]:
        scaled = np.asarray(enthalpy - np.subtract(enthalpy, energy) * self.ratio).astype(np.int64)
        return np.where(np.maximum(energy, scaled) < IMPOSSIBLE // 2, scaled, NONE)

    def __getitem__(self, name: str) -> NDArray[np.int64]:
        both = [self.parameters.tables[each] for each in (name, f"{name}_enthalpies")]
        return self.of(*(map(_with_unknown_bases, both) if name == "int22" else both))

    def single(self, section: str, place: int) -> int:
        return int(self.of(*self.parameters.tables[section][place : place + 2]))

    def terminal(self, pairs: NDArray) -> NDArray[np.int64]:
        """The penalty for ending a helix with anything but G and C."""
        return (pairs >= PAIRS.index("GU")) * self.single("Misc", 2)


def _with_unknown_bases(table: NDArray) -> NDArray:
    """N is as bad as the worst base."""
    for axis in range(2, table.ndim):
        table = np.concatenate([table.max(axis, keepdims=True), table], axis)
    return np.pad(table, [(0, 1)] * 2 + [(0, 0)] * 4)


def _if_paired(energies: NDArray, *pairs: NDArray) -> NDArray:
    for types in pairs:
        energies = np.where(types == _NO_PAIR, NONE, energies)
    return energies


def _end_tables(scaled: _Scaled, dangles: int) -> dict[int, NDArray]:
    base, after, partner, before = np.indices((NO_BASE + 1,) * 4)
    has_after, has_before, inner = after < NO_BASE, before < NO_BASE, _PAIR_TYPES[before, after]
    pair, turned, after, before = (
        _PAIR_TYPES[base, partner],
        _PAIR_TYPES[partner, base],
        after % NO_BASE,
        before % NO_BASE,
    )

    def mismatch(kind: str) -> NDArray:
        return scaled[f"mismatch_{kind}"][pair, after, before]

    def stem(kind: str) -> NDArray:
        both, five, three = (
            scaled[f"mismatch_{kind}"][turned, before, after],
            scaled["dangle5"][turned, before],
            scaled["dangle3"][turned, after],
        )
        dangling = np.select([has_before & has_after, has_before, has_after], [both, five, three])
        return scaled.terminal(pair) + np.minimum(dangling, 0) * bool(dangles)

    stack, branch = (
        _if_paired(scaled["stack"][pair, inner] - scaled.terminal(inner), inner),
        stem("multi") + scaled.single("ML_params", 4),
    )
    tables = {
        cells.BULGE: scaled.terminal(pair),
        cells.ONE_BY_MANY: mismatch("internal_1n"),
        cells.INTERIOR: mismatch("internal"),
        cells.HAIRPIN: mismatch("hairpin"),
        cells.BRANCH: branch,
        cells.CLOSING: branch + scaled.single("ML_params", 2),
        cells.EXTERIOR: stem("exterior"),
        cells.STACK: stack,
        cells.ONE_BULGE: stack + scaled["bulge"][1],
        cells.TWO_BY_THREE: mismatch("internal_23") + scaled["internal"][5] + scaled.single("NINIO", 0),
        cells.INSIDE_TWO_BY_THREE: mismatch("internal_23") - scaled.terminal(pair),
    }
    return {start: _if_paired(table, pair) for start, table in tables.items()}


def _small_loop(scaled: _Scaled, on_left: int, on_right: int) -> NDArray:
    """By the bases from i to the inner pair, then those from j back to it."""
    bases = np.indices((len(BASES),) * (on_left + on_right + 4), sparse=True)
    left, right = bases[: on_left + 2], bases[on_left + 2 :]
    outer, inner = _PAIR_TYPES[left[0], right[0]], _PAIR_TYPES[right[-1], left[-1]]
    lefts, rights = left[1:-1], right[-2:0:-1]  # the unpaired, each from 5' to 3'
    # A table has the shorter side first.
    index = (outer, inner, *lefts, *rights) if on_left <= on_right else (inner, outer, *rights, *lefts)
    table = scaled[f"int{max(on_left, on_right)}{min(on_left, on_right)}"]
    return _if_paired(table[index] - scaled.terminal(inner), outer, inner)


def _short_hairpins(scaled: _Scaled, size: int) -> NDArray:
    """By all their bases, with the special ones."""
    bases = np.indices((len(BASES),) * (size + 2), sparse=True)
    pair = _PAIR_TYPES[bases[0], bases[-1]]
    end = (
        scaled.terminal(pair)
        if size == SHORTEST_HAIRPIN
        else scaled["mismatch_hairpin"][pair, bases[1], bases[-2]]
    )
    table = np.broadcast_to(end + scaled["hairpin"][size], (len(BASES),) * len(bases)).copy()
    for listed in scaled.parameters.hairpins.values():
        for loop, figures in listed.items():
            if len(loop) == len(bases):
                table[tuple(map(BASES.index, loop))] = scaled.of(*figures)
    return _if_paired(table, pair)


def _loop_sizes(scaled: _Scaled) -> NDArray:
    right, left = np.indices((LOOP_STRIDE,) * 2)
    size = np.minimum(left + right, LONGEST_LOOP)
    asymmetry = np.minimum(
        abs(left - right) * scaled.single("NINIO", 0), scaled.parameters.tables["NINIO"][2]
    )
    sizes = np.where(left * right, scaled["internal"][size] + asymmetry, scaled["bulge"][size])
    sizes[left + right > LONGEST_LOOP] = sizes[tuple(np.transpose(SMALL_LOOPS))] = NONE
    return sizes


def energies_at(parameters: Parameters, celsius: float, dangles: int) -> Energies:
    scaled = _Scaled(parameters, (celsius + _ZERO_CELSIUS) / (_MEASURED_AT + _ZERO_CELSIUS))
    parts = _end_tables(scaled, dangles) | {
        cells.ONE_BY_ONE: _small_loop(scaled, 1, 1),
        cells.ONE_BY_TWO: _small_loop(scaled, 1, 2),
        cells.TWO_BY_ONE: _small_loop(scaled, 2, 1),
        cells.TWO_BY_TWO: _small_loop(scaled, 2, 2),
        cells.TRILOOP: _short_hairpins(scaled, 3),
        cells.TETRALOOP: _short_hairpins(scaled, 4),
        cells.HEXALOOP: _short_hairpins(scaled, 6),
        cells.UNPAIRED: np.array(scaled.single("ML_params", 0)),
    }
    tables = np.full(cells.TABLE_SIZE, NONE, np.int32)
    for start, part in parts.items():
        tables[start : start + part.size] = np.minimum(part, NONE).ravel()
    hairpins = np.append([NONE] * (SHORTEST_HAIRPIN + 1), scaled["hairpin"][SHORTEST_HAIRPIN:])
    sizes = np.minimum(_loop_sizes(scaled), NONE).ravel()
    return Energies(tables, sizes.astype(np.int32), hairpins.astype(np.int32), LOOP_GROWTH * scaled.ratio)
