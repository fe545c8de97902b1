"""Timing a command in a fresh process."""

import resource
import subprocess
import time


def report(label, command, folder):
    """The better of two runs, so that compiling stays out."""
    runs = []
    for _ in range(2):
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        runs.append(
            (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - start)
        )
    print("{:<10}{:7.2f} CPU seconds{:7.2f} s elapsed".format(label, *min(runs)))
