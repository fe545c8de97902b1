"""Labels that were probably meant as one level."""

from collections.abc import Collection

_MOST_LEVELS = 1000  # among more, as with generated IDs, two may differ in case by design
REMEDY = "Spell them alike, or rename one if they do differ."


def spelling_problem(levels: Collection[str]) -> str | None:
    """Names two levels that differ only in letter case. Genotypes such as AA and Aa are meant to."""
    seen: dict[str, str] = {}
    for level in levels if len(levels) <= _MOST_LEVELS else ():
        folded = level.casefold()
        if seen.setdefault(folded, level) != level and folded != folded[0] * 2:
            return f"the labels {seen[folded]!r} and {level!r} differ only in letter case"
    return None
