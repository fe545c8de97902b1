"""What every workflow job does around its one call: log, and report errors plainly."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from warploci.errors import WarplociError

# The libraries that a job imports next make many objects and little garbage. Searching them, then and again
# at exit, would be a third of its fixed cost.
gc.set_threshold(100_000)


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
        sys.exit(2)
    except Exception:
        logger.exception("warploci failed unexpectedly")
        sys.exit(1)
    finally:
        gc.freeze()
