import logging
import threading
import time

import numpy as np
import pytest

from warploci.device import pipeline, transfer
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download, find_cards, use
from warploci.errors import DeviceError


@pytest.mark.parametrize("threads", [1, 4])
def test_results_come_in_order(threads):
    def slow_square(n):
        time.sleep(n % 3 / 1000)
        return n * n

    assert list(map_batches(slow_square, iter(range(40)), Device(threads), label="")) == [
        n * n for n in range(40)
    ]


def test_reading_computing_and_writing_overlap():
    together = threading.Barrier(3, timeout=20)

    def batches():
        yield from (0, 1)
        together.wait()

    for n, _ in enumerate(map_batches(lambda n: n and together.wait(), batches(), Device(1), label="")):
        if n == 0:
            together.wait()
    assert not together.broken


@pytest.mark.parametrize(("size", "most"), [(30, 3), (500, 1)])
def test_the_budget_limits_the_batches_under_way(size, most):
    started, peak = [], 0
    results = map_batches(started.append, range(20), Device(8), label="", batch_bytes=size, budget_bytes=100)
    for done, _ in enumerate(results):
        time.sleep(0.005)
        peak = max(peak, len(started) - done)
    assert len(started) == 20
    assert peak <= most


@pytest.mark.parametrize("where", ["reading", "computing"])
def test_an_error_reaches_the_caller_and_stops_the_threads(where):
    before = threading.active_count()
    batches = (1 / (5 - n) if where == "reading" else 5 - n for n in range(10**9))
    with pytest.raises(ZeroDivisionError):
        list(map_batches(lambda x: 1 / x, batches, Device(2), label=""))
    assert threading.active_count() == before


def test_progress_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(pipeline, "_REPORT_SECONDS", 0)
    with caplog.at_level(logging.INFO, "warploci"):
        list(map_batches(abs, range(4), Device(1), label="Counting"))
    assert "Counting: 25% done" in caplog.text


def test_a_missing_gpu_is_an_error():
    if find_cards()[0]:
        pytest.skip("there is a GPU")
    with pytest.raises(DeviceError, match="The device is 'gpu', but"), use("gpu"):
        pass
    with use("auto") as device:
        assert not device.is_gpu


def test_free_memory_keeps_to_a_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert Device().free_bytes() < 4 << 20


def test_rows_are_uploaded_in_pieces(device, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 1000)
    rows = np.random.default_rng(0).random((203, 30), np.float32)
    with use(device, 3) as chosen:
        found = transfer.upload_rows(lambda piece: rows[piece].copy(), rows.shape, rows.dtype, chosen)
        np.testing.assert_array_equal(download(found), rows)
        with pytest.raises(ZeroDivisionError):
            transfer.upload_rows(lambda piece: 1 / 0, rows.shape, rows.dtype, chosen)
