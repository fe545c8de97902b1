"""Each long stage, stopped at known steps, ends as an unbroken run does."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from faults.jobs import JOBS, SMALL_PIECES, write_data
from warploci.formats.checkpoints import Checkpoint

STOPPED_JOB = """
import contextlib, os, pathlib, resource, sys
from faults.jobs import JOBS, SMALL_PIECES
from warploci.formats import checkpoints
from warploci.jobs import job_log
job, data, out, stop = sys.argv[1:]
for change in SMALL_PIECES:
    setattr(*change)
step, steps = checkpoints.Checkpoint.step, []
checkpoints.SAVE_SECONDS, checkpoints._LEAST_WORK_A_SAVE = 1e9 if "TERM" in stop else 0, 0
@contextlib.contextmanager
def stopping_step(self):
    with step(self):
        yield
        steps.append(1)
        if len(steps) == 3:
            import signal
            eval(stop)
checkpoints.Checkpoint.step = stopping_step
with job_log(os.devnull):
    JOBS[job](pathlib.Path(data), pathlib.Path(out))
"""


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        for change in SMALL_PIECES:
            patch.setattr(*change)
        patch.setattr(Figure, "savefig", lambda _, path, **__: Path(path).touch())  # which is slow
        yield


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, small_pieces):
    write_data(folder := tmp_path_factory.mktemp("inputs"))
    return folder


def contents(folder):
    """Of all files, hidden ones too."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".png")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def run(job, inputs, folder, after_step=lambda checkpoint, number: None, **options):
    """The job's files, and the number of steps that it took."""
    step, steps = Checkpoint.step, []

    @contextmanager
    def counted_step(checkpoint):
        with step(checkpoint):
            yield
        steps.append(None)
        after_step(checkpoint, len(steps))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "step", counted_step)
        JOBS[job](inputs, folder / "out", **options)
    return contents(folder / "out"), len(steps)


@pytest.fixture(scope="module")
def unbroken(inputs, tmp_path_factory):
    """unbroken(job) gives its files and steps, and for some steps what a kill in the next would leave."""
    made = {}

    def of(job):
        if job not in made:
            folder, left = tmp_path_factory.mktemp(job), {}

            def save_or_copy(checkpoint, number):
                if number - 1 in (1, 4, 10, 15):
                    left[number - 1] = shutil.copytree(folder / "whole", folder / str(number))
                if number in (1, 4, 10, 15):
                    checkpoint.save()

            (folder / "whole").mkdir()
            made[job] = *run(job, inputs, folder / "whole", save_or_copy), left
        return made[job]

    return of


def stopped(job, inputs, folder, how):
    command = [sys.executable, "-c", STOPPED_JOB, job, inputs, folder / "out", how]
    return subprocess.run(command, cwd=Path(__file__).parents[1], text=True, stderr=subprocess.PIPE)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_goes_on_from_its_last_save(job, inputs, unbroken, tmp_path):
    files, steps, left = unbroken(job)
    assert len(left) >= 2 and all(files.values()) and not any("/." in f"/{name}" for name in files)
    for saved_at, folder in left.items():
        resumed, steps_left = run(job, inputs, shutil.copytree(folder, tmp_path / str(saved_at)))
        assert resumed == files
        # A permutation takes two steps, and the first, its scan of pairs, is kept in any case.
        assert steps_left == steps - saved_at or (job == "pair_permutations" and steps_left < steps)


@pytest.mark.parametrize(
    ("job", "kill"),
    [
        ("calling", "SIGKILL"),
        ("gwas", "SIGTERM"),
        ("pairs", "SIGTERM"),
        ("search", "SIGKILL"),
        ("tree", "SIGTERM"),
    ],
)
def test_a_killed_process_loses_at_most_the_step_that_it_was_in(job, kill, inputs, unbroken, tmp_path):
    files, steps, _ = unbroken(job)
    done = stopped(job, inputs, tmp_path, f"os.kill(os.getpid(), signal.{kill})")
    assert done.returncode == -getattr(signal, kill), done.stderr
    assert run(job, inputs, tmp_path) == (files, steps - (3 if kill == "SIGTERM" else 2))


@pytest.mark.parametrize("job", ["calling", "gxe"])
def test_a_full_disk_is_said_plainly_and_leaves_no_result(job, inputs, unbroken, tmp_path):
    files, steps, _ = unbroken(job)
    done = stopped(job, inputs, tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))")
    assert done.returncode == 2 and "there is no room to write it" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    assert all(f"{os.sep}." in f"{os.sep}{name}" for name in contents(tmp_path / "out"))
    assert run(job, inputs, tmp_path) == (files, steps - 2)


@pytest.mark.parametrize(
    ("job", "change"),
    [
        ("gxe", {"max_rows": 299}),
        ("pairs", {"max_pair_r2": 0.01}),
        ("calling", {"seed": 2}),
        ("search", {"max_hits": 9}),
    ],
)
def test_other_settings_start_afresh(job, change, inputs, unbroken, tmp_path):
    _, steps, left = unbroken(job)
    assert run(job, inputs, shutil.copytree(left[4], tmp_path / "copy"), **change)[1] == steps


@pytest.mark.parametrize("job", ["calling", "pairs", "search"])
def test_shards_and_threads_change_nothing(job, inputs, unbroken, tmp_path):
    def results(files):
        """Joined shards are compressed in other blocks."""
        kept = {name: content for name, content in files.items() if not name.endswith(".tbi")}
        return {name: gzip.decompress(each) if name.endswith(".gz") else each for name, each in kept.items()}

    for shards, threads in [(1, 2), (2, 1), (7, 2)]:
        (folder := tmp_path / str(shards)).mkdir()
        files, _ = run(job, inputs, folder, shards=shards * (shards > 1), threads=threads)
        assert results(files) == results(unbroken(job)[0])
