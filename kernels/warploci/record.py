"""The record of a run. Each job notes where and with what it ran, and the notes are gathered at the end."""

import json
import logging
import os
import platform
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Any

import warploci
from warploci.formats.checksums import NOTES, note_checksum, noted_checksum
from warploci.formats.output import atomic_path

_SMALL_FILE_BYTES = 1 << 24


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _note_beside(log: str) -> Path:
    return Path(log).with_suffix(".job.json")


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n")


def _loaded_versions() -> dict[str, str]:
    """Of what this process has imported, which under conda is not what the submitting process has."""
    names = sorted({name for name in sys.modules.copy() if "." not in name} - sys.stdlib_module_names)
    found = {name: getattr(sys.modules[name], "__dict__", {}).get("__version__") for name in names}
    return {"python": platform.python_version()} | {
        name: version for name, version in found.items() if isinstance(version, str) and name[0] != "_"
    }


class _DeviceWatch(logging.Handler):
    """Collects the devices that `device.select` announces."""

    def __init__(self) -> None:
        super().__init__()
        self.devices: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Running on %s") and isinstance(record.args, tuple):
            self.devices.add(str(record.args[0]))


def _note_checksums(job: Any) -> None:
    before, results, _ = job.output[0].partition("results/")
    made = (str(NOTES), *[before + results] * bool(results))
    for path in job.input:
        with suppress(OSError):  # the job itself says what is wrong with a file
            if not path.startswith(made):
                note_checksum(path)


@contextmanager
def recorded(job: Any) -> Iterator[None]:
    """Take checksums beside the job's work, on its node and from the pages that it reads anyway."""
    watch, started = _DeviceWatch(), now()
    logging.getLogger("warploci").addHandler(watch)
    _note_beside(job.log[0]).unlink(missing_ok=True)
    checksums = threading.Thread(target=_note_checksums, args=[job], daemon=True)
    checksums.start()
    yield
    checksums.join()
    simd = sys.modules.get("warploci.device.simd")
    note = {
        "rule": job.rule,
        "started": started,
        "finished": now(),
        "host": platform.node(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "devices": sorted(watch.devices) or ["CPU"],
        "processor": f"{simd.PROCESSOR} ({simd.INSTRUCTION_SET})" if simd else platform.machine(),
        "threads": job.threads,
        "cpu_seconds": round(time.process_time(), 2),
        "peak_mb": getrusage(RUSAGE_SELF).ru_maxrss // (10**6 if sys.platform == "darwin" else 1000),
        "code": job.params.get("code"),
        "versions": _loaded_versions(),
    }
    _write(_note_beside(job.log[0]), note)


def _describe(path: str) -> dict[str, Any]:
    with suppress(OSError):
        size = Path(path).stat().st_size
        if size <= _SMALL_FILE_BYTES:  # touching a small file reruns no job, so none has read it again
            note_checksum(path)
        return {"bytes": size, "sha256": noted_checksum(path)}
    return {"bytes": None, "sha256": None}


def write_record(
    folder: str, jobs: Iterable[Any], config: Mapping[str, Any], started: str, succeeded: bool
) -> None:
    """Describe a run of Snakemake's `jobs`, with those whose results it kept from earlier runs."""
    notes: dict[str, Any] = {}
    made: set[str] = set()
    inputs: set[str] = set()
    versions = defaultdict(set)
    for job in jobs:
        made.update(map(str, job.output))
        inputs.update(map(str, job.input))
        for log in map(str, job.log[:1]):
            with suppress(OSError, ValueError):
                notes[log] = json.loads(_note_beside(log).read_bytes())
    for note in notes.values():
        for name, version in note.pop("versions").items():
            versions[name].add(version)
    record = {
        "started": started,
        "finished": now(),
        "succeeded": succeeded,
        "command": sys.orig_argv,
        "warploci": warploci.__version__,
        "seed": config["seed"],
        "config": config,
        "versions": {name: sorted(found) for name, found in sorted(versions.items())},
        "inputs": {
            path: _describe(path) for path in sorted(inputs - made) if not path.startswith(str(NOTES))
        },
        "jobs": dict(sorted(notes.items())),
    }
    _write(Path(folder, f"{started[:19].replace(':', '')}.json"), record)
