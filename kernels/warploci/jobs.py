"""What every workflow job does around its one call: log, report errors plainly, and leave a record."""

import gc
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from warploci.errors import DeviceError, WarplociError
from warploci.record import recorded

# The libraries that a job imports next make many objects and little garbage. Searching them, then and again
# at exit, would be a third of its fixed cost.
gc.set_threshold(100_000)

_NO_RETRY = "Another attempt would end the same way."


@contextmanager
def job_log(path: str) -> Iterator[None]:
    """Log to the job's file and the terminal.

    An error that the user can remedy ends the job with its message.
    """
    logger = logging.getLogger("warploci")
    to_file, to_terminal = logging.FileHandler(path, "w", encoding="utf-8"), logging.StreamHandler()
    to_file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    to_terminal.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    to_terminal.setLevel(logging.INFO)
    logger.setLevel(logging.DEBUG)
    logger.handlers, logger.propagate = [to_file, to_terminal], False
    try:
        yield
    except WarplociError as error:
        logger.error("%s", error)
        # Another attempt has more memory, and perhaps another node.
        if not isinstance(error, DeviceError) and "memory" not in str(error):
            logger.debug(_NO_RETRY)
        sys.exit(2)
    except Exception:
        logger.exception("warploci failed unexpectedly")
        sys.exit(1)
    finally:
        gc.freeze()


@contextmanager
def workflow_job(job: Any) -> Iterator[None]:
    """Run the body of a rule's script. `job` is the script's `snakemake`."""
    # Snakemake's job steps lose Slurm's word of the job's memory, which the stages plan by.
    if "SLURM_JOB_ID" in os.environ and "SLURM_MEM_PER_CPU" not in os.environ:
        os.environ.setdefault("SLURM_MEM_PER_NODE", str(job.resources.get("mem_mb", 0)))
    with job_log(job.log[0]), recorded(job):
        yield


def met_bad_input(logs: Iterable[str]) -> bool:
    """Whether a job that has just failed said that its input is at fault. Each attempt starts a new log."""
    for log in logs:
        with suppress(OSError):
            if Path(log).read_bytes().rstrip().endswith(_NO_RETRY.encode()):
                return True
    return False
