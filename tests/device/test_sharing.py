import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warploci.device.select import Device
from warploci.device.sharing import Job, Rates, share_work


class MockCard(Device):
    def own_stream(self):
        return Device().own_stream()

    def synchronize(self):
        pass


@given(
    st.lists(st.lists(st.integers(1, 1000), max_size=40), max_size=5),
    st.integers(1, 6),
    st.sampled_from([None, 0]),
)
def test_each_item_is_done_once(costs, threads, card):
    jobs = [Job(number, np.sort(own)[::-1], 200 * number) for number, own in enumerate(costs)]

    def compute(number, items, _):
        return [(number, item) for item in range(items.start, items.stop)]

    done = share_work(compute, jobs, [MockCard(threads, card)], Rates(1e3, 1e4), label="Testing")
    assert sorted(each for part in done for each in part) == [
        (number, item) for number, own in enumerate(costs) for item in range(len(own))
    ]


def test_a_worker_s_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(share_work(lambda *_: 1 / 0, [Job(0, np.ones(99))], [Device(2)], Rates(10, 10), label="Testing"))


def test_a_card_that_runs_out_of_memory_gets_less():
    def compute(_, items, worker):
        if worker.is_gpu and (items.start == 0 or items.stop - items.start > 5):
            raise MemoryError
        return [(item, worker.is_gpu) for item in range(items.start, items.stop)]

    done = share_work(compute, [Job(0, np.ones(99))], [MockCard(1, 0)], Rates(10, 1e6), label="Testing")
    assert sorted(each for part in done for each in part) == [(item, item > 0) for item in range(99)]
