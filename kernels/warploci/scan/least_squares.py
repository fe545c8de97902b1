"""Many small least-squares problems at once, from their sums of squares and products."""

from dataclasses import dataclass, replace
from typing import Any

ALIASED = 1e-7  # a column with less than this share of its squares left repeats the columns before it


@dataclass(frozen=True)
class Sums:
    """The last axes run over the problems, and may be broadcast.

    Attributes
    ----------
    gram, cross, total
        X'X, X'y and y'y, shapes (columns, columns, ...), (columns, traits, ...) and (traits, ...).
    sizes
        Each column's squares before anything was projected out of it.
    freedom
        The residual degrees of freedom.
    """

    gram: Any
    cross: Any
    total: Any
    sizes: Any
    freedom: Any

    def of_problems(self, which: Any) -> "Sums":
        """For sums with one axis of problems, along which `total` does not change."""
        return Sums(
            self.gram[..., which],
            self.cross[..., which],
            self.total,
            self.sizes[:, which],
            self.freedom[which],
        )

    def of_cells(self, traits: Any, problems: Any, xp: Any) -> "Sums":
        """Some traits of some problems, as the problems of a single trait."""
        total = self.total[traits, problems if self.total.shape[1] > 1 else xp.zeros_like(traits)]
        chosen = replace(self, cross=self.cross[:, :1]).of_problems(problems)
        return replace(chosen, cross=self.cross[:, traits, problems][:, None], total=total[None])

    def of_trait(self, trait: int) -> "Sums":
        return replace(self, cross=self.cross[:, trait : trait + 1], total=self.total[trait : trait + 1])


def eliminate(sums: Sums, count: int, xp: Any) -> tuple[Sums, Any]:
    """Project the first `count` columns out of the rest.

    Also returns the log determinant of their products.
    """
    gram, cross, total, freedom, log_determinant = sums.gram, sums.cross, sums.total, sums.freedom, 0.0
    for column in range(count):
        usable = gram[0, 0] > ALIASED * sums.sizes[column]
        pivot = xp.where(usable, gram[0, 0], 1.0)
        inverse = usable / pivot
        slopes = (gram[1:, 0] * inverse)[:, None]
        total, freedom = total - cross[0] ** 2 * inverse, freedom - usable
        gram, cross = gram[1:, 1:] - slopes * gram[0, 1:], cross[1:] - slopes * cross[0]
        log_determinant = log_determinant + xp.log(pivot)
    return Sums(gram, cross, total, sums.sizes[count:], freedom), log_determinant


def explaining(sums: Sums, share: float, xp: Any) -> tuple[Any, Any]:
    """The traits and problems in which all the columns together explain at least `share` of the squares."""
    if len(sums.gram) == 1:  # the usual case, in few passes and in the order that the products were made
        least = (share * sums.gram[0, 0])[:, None] * sums.total.T
        return xp.nonzero(least <= sums.cross[0].T ** 2)[::-1]
    return xp.nonzero(eliminate(sums, len(sums.gram), xp)[0].total <= (1 - share) * sums.total)


@dataclass(frozen=True)
class Tests:
    """F tests of the last columns, shape (traits, problems). Where nothing can be tested, `tested` is 0.

    `before` is the sum of squares of the marker's columns that come first, which count for a joint test.
    `slope` and `precision` are those of the last column, and mean something where it alone is tested.
    """

    explained: Any
    residual: Any
    tested: Any
    freedom: Any
    before: Any
    tested_before: Any
    slope: Any
    precision: Any


def f_tests(sums: Sums, count: int, xp: Any) -> Tests:
    """Test the last `count` columns, given the others."""
    given, _ = eliminate(sums, len(sums.gram) - count, xp)
    last, _ = eliminate(given, count - 1, xp)
    usable = last.gram[0, 0] > ALIASED * last.sizes[0]
    precision = xp.where(usable, last.gram[0, 0], xp.inf)
    slope = last.cross[0] / precision
    explained = slope * last.cross[0]
    residual, freedom = last.total - explained, last.freedom - usable
    if count > 1:
        explained = explained + (given.total - last.total)
    tested = xp.where(freedom > 0, given.freedom - freedom, 0)
    return Tests(
        explained,
        residual,
        tested,
        freedom,
        sums.total - given.total,
        sums.freedom - given.freedom,
        slope,
        precision,
    )
