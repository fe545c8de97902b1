"""What checkpoints, unfinished outputs and the kernel cache do with damage and with other jobs."""

import os
import subprocess
import sys

import numpy as np
import pytest

from warploci.errors import InputError
from warploci.formats.checkpoints import Checkpoint, Saved, checkpoint_beside, job_key
from warploci.formats.output import atomic_path
from warploci.simulate.reads import random_genome, write_fasta


def count_to_five(output, key="key", fails_at=None, error=MemoryError):
    """Returns the number that it began at."""
    with checkpoint_beside(output, key) as checkpoint:
        saved = checkpoint.load()
        done = list(saved.arrays["done"]) if saved else []
        first, path = len(done), checkpoint.growing_file("numbers")
        with checkpoint.keeping(lambda: Saved({}, {"done": np.array(done)})):
            for number in range(first, 5):
                if number == fails_at:
                    raise error
                with checkpoint.step(), path.open("a") as file:
                    done.append(number)
                    file.write(str(number))
        with atomic_path(output) as partial:
            checkpoint.hand_over("numbers", partial)
    return first


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.find(np.arange(3).tobytes()) if path.suffix == ".npz" else len(content) // 2] ^= 1
    path.write_bytes(content)


def cut_short(path):
    os.truncate(path, path.stat().st_size - 1)


@pytest.mark.parametrize("name", ["state.npz", "numbers"])
@pytest.mark.parametrize(
    "damage", [None, flip_a_bit, cut_short, os.unlink, lambda path: os.truncate(path, 0)]
)
def test_only_a_whole_checkpoint_is_used(tmp_path, name, damage):
    with pytest.raises(MemoryError):
        count_to_five(tmp_path / "out", fails_at=3)
    if damage:
        damage(tmp_path / ".out.checkpoint" / name)
    assert count_to_five(tmp_path / "out") == (0 if damage else 3)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "01234")]


def test_a_foreign_checkpoint_is_not_used_and_bad_input_leaves_none(tmp_path):
    with pytest.raises(InputError):
        count_to_five(tmp_path / "out", fails_at=3, error=InputError("a", "b", "c"))
    assert not list(tmp_path.iterdir())
    with pytest.raises(MemoryError):
        count_to_five(tmp_path / "out", "other", fails_at=3)
    assert count_to_five(tmp_path / "out") == 0
    assert (tmp_path / "out").read_text() == "01234"


def test_the_key_follows_inputs_settings_and_code(tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    small.write_text("a")
    large.write_bytes(bytes(1 << 23))

    def key(module="warploci.errors", setting=1):
        return job_key(module, [small, large], setting)

    keys = [key(), key(setting=2), key("warploci.digest")]
    os.utime(small, (1, 1))
    assert key() == keys[0]
    small.write_text("b")
    keys.append(key())
    os.utime(large, (1, 1))
    assert len({*keys, key()}) == 5


def test_short_work_saves_nothing_and_a_half_made_step_is_not_saved(tmp_path):
    checkpoint = Checkpoint(tmp_path / "state.npz")
    with checkpoint.keeping(lambda: Saved({}, {})), checkpoint.step():
        pass
    with pytest.raises(MemoryError), checkpoint.keeping(lambda: Saved({}, {})), checkpoint.step():
        raise MemoryError
    assert not list(tmp_path.iterdir())


def test_a_second_job_on_one_output_waits_for_the_first(tmp_path):
    code = (
        "from warploci.formats.checkpoints import *\nwith checkpoint_beside('out'): print(open('out').read())"
    )
    with checkpoint_beside(tmp_path / "out"):
        second = subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert "Waiting for another job" in second.stderr.readline()
        (tmp_path / "out").write_text("first")
    assert second.communicate()[0] == "first\n"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_writing_a_file_removes_what_killed_jobs_left_of_it_and_no_more(tmp_path):
    left = [".partial-123-a.tsv", ".partial-ab-.partial-cd-a.tsv", ".partial-9f-a.tsv/sorted"]
    (tmp_path / left[2]).parent.mkdir()
    for name in [*left, ".partial-9f-a.tsv", ".partial-1-b-a.tsv"]:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (1, 1))
    with atomic_path(tmp_path / "a.tsv") as first:
        first.write_text("first")
        with atomic_path(tmp_path / "a.tsv") as second:
            second.write_text("second")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-1-b-a.tsv", "a.tsv"]


def test_the_kernel_cache_outlives_damage_a_full_disk_and_jobs_at_once(tmp_path):
    (tmp_path / "user.py").write_text(
        "from warploci.device.jit import kernel\n@kernel\ndef twice(x):\n    return x + x\n"
    )

    def start(values, before=""):
        code = f"{before}\nfrom user import twice\nprint(*map(twice, {values}), len(twice.stats.cache_hits))"
        environment = os.environ | {"WARPLOCI_CACHE": str(tmp_path / "cache")}
        return subprocess.Popen(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True, stdout=subprocess.PIPE
        )

    def printed(*jobs):
        return [job.communicate()[0].strip() for job in jobs]

    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert printed(start([1]), start([1.5]), start([1j], full)) == ["2 0", "3.0 0", "2j 0"]
    assert printed(start([1, 1.5, 1j])) == ["2 3.0 2j 2"]
    for path, damage in zip(tmp_path.glob("cache/**/*.code"), [flip_a_bit, cut_short, str], strict=True):
        damage(path)
    assert printed(start([1, 1.5, 1j])) == ["2 3.0 2j 1"]
    assert printed(start([1, 1.5, 1j])) == ["2 3.0 2j 3"]


def test_a_mapping_index_that_was_cut_short_is_not_kept(tmp_path):
    write_fasta(tmp_path / "genome.fa", random_genome({"one": 20_000}, 1))
    code = (
        "import resource; from warploci.calling.mapping import build_index\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); build_index('genome.fa', 'index')"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, text=True, capture_output=True)
    assert "index: there is no room to write it" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["genome.fa"]
