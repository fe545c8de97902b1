"""Printing a plan."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from warploci.plan import Plan

_UNITS = ((86400, "days"), (3600, "hours"), (60, "min"))


def _duration(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds / size:,.0f} {unit}"


def _rows(plan: Plan, cores: int) -> Iterator[tuple[str, ...]]:
    for name, cost_of, jobs in plan.jobs():
        try:
            cost = cost_of()
        except FileNotFoundError:
            yield name, "", "", "", "an earlier job's results"
            continue
        threads, on_gpu = min(cost.threads, cores), plan.asks_for_gpu(cost)
        parts = cost.parts(threads, on_gpu)
        yield (
            name + f" ({jobs} jobs)" * (jobs > 1),
            f"{threads} core{'s' * (threads > 1)}{' + GPU' * on_gpu}",
            _duration(sum(parts.values())),
            f"{cost.megabytes(threads, on_gpu) / 1000:,.1f} GB",
            max(parts, key=parts.__getitem__),
        )


def print_plan(plan: Plan, cores: int) -> None:
    table, console = Table("Job", "On", "Time", "Memory", "Bound by", box=None), Console()
    for row in _rows(plan, cores):
        table.add_row(*map(Text, row))
    console.print(table)
    if unplanned := plan.unplanned():
        console.print(f"Not predicted: {', '.join(unplanned)}.")
