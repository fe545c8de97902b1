"""Finishing tests on the host, in float64, and keeping the best of very many."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.formats.checkpoints import Saved
from warploci.scan.hits import TAIL
from warploci.scan.least_squares import Tests
from warploci.scan.tails import f_tail

Rows = dict[str, NDArray]


def finish(tests: Tests, *, joint: bool = False) -> Rows:
    """The statistics, of shape (traits, problems). What cannot be tested is NaN."""

    def host(values: Any) -> NDArray:
        return np.broadcast_to(download(values), tests.explained.shape)

    explained, tested, freedom = host(tests.explained), host(tests.tested), host(tests.freedom)
    with np.errstate(divide="ignore", invalid="ignore"):
        # A perfect fit leaves rounding error, which may be negative.
        variance = np.where(tested > 0, np.maximum(host(tests.residual), 1e-15 * explained) / freedom, np.nan)
        precision = host(tests.precision)
        single = (tested == 1) & np.isfinite(precision)
        rows = {
            "beta": np.where(single, host(tests.slope), np.nan),
            "standard_error": np.where(single, np.sqrt(variance / precision), np.nan),
            "statistic": explained / tested / variance,
            "df": tested.copy(),
        }
        rows[TAIL] = f_tail(rows["statistic"], tested, freedom)
        if joint:
            both = tested + host(tests.tested_before)
            rows["joint"] = f_tail((explained + host(tests.before)) / both / variance, both, freedom)
    return rows


def take(rows: Rows, which: Any) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def concatenate(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class BestRows:
    """The rows with p at most `report_p`, up to the best `max_rows`. Ties go by the columns `order`.

    `least_tail` rises as better rows arrive, so that workers can skip what would be cut anyway.
    """

    def __init__(self, report_p: float, max_rows: int, order: tuple[str, ...]) -> None:
        self.least_tail, self.was_cut, self.tests = -np.log10(report_p) + 0.0, False, 0
        self._max_rows, self._order, self._lock = max_rows, order, threading.Lock()
        self._parts: list[Rows] = []
        self._held = 0

    def add(self, rows: Rows, tests: int = 0) -> None:
        """Offer some rows, the outcome of so many `tests`."""
        with self._lock:
            self._parts.append(take(rows, rows[TAIL] >= self.least_tail))
            self._held, self.tests = self._held + len(self._parts[-1][TAIL]), self.tests + tests
            if self._held > 1.5 * self._max_rows or len(self._parts) > 1000:
                self.rows()

    def rows(self) -> Rows:
        """Best first."""
        rows = concatenate(self._parts)
        # Parts are mostly sorted already, which a stable sort of one column profits from.
        order = np.argsort(-rows[TAIL], kind="stable")
        same = rows[TAIL][order[1:]] == rows[TAIL][order[:-1]]
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        keys = [*(rows[name][order[tied]] for name in reversed(self._order)), -rows[TAIL][order[tied]]]
        order[tied] = order[tied][np.lexsort(keys)]
        rows = take(rows, order[: self._max_rows])
        if len(order) > self._max_rows:
            self.was_cut, self.least_tail = True, float(rows[TAIL][-1])
        self._parts, self._held = [rows], len(rows[TAIL])
        return rows

    def saved(self, **about: Any) -> Saved:
        rows = self.rows() if self._parts else {}
        return Saved(about | {"tests": int(self.tests), "was_cut": self.was_cut}, rows)

    def restore(self, saved: Saved) -> None:
        """Add the saved rows, and take over their number of tests."""
        if saved.arrays:
            self.add(saved.arrays)
        self.tests, self.was_cut = saved.about["tests"], self.was_cut or saved.about["was_cut"]
