import os
import time
from contextlib import closing

import pytest

from simkit.calibration.worker import Failure, Lost, OutOfTime, Worker
from tests.calibration.faults import Device, obey


def is_alive(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def test_a_process_outlives_a_plain_error_and_ends_with_its_worker():
    with closing(Worker(obey, Device(), 60)) as worker:
        first = worker("")
        with pytest.raises(Failure, match=r"^RuntimeError: two lines$") as raised:
            worker("two\nlines")
        assert not isinstance(raised.value, Lost)
        assert worker("") == first != os.getpid()
    assert not is_alive(first)


@pytest.mark.parametrize(
    ("task", "message"),
    [("CUDA error: illegal access", "illegal access"), ("die", "the process died"), ("hang", "no answer")],
)
def test_a_lost_process_is_replaced(task, message):
    with closing(Worker(obey, Device(), 2 if task == "hang" else 60)) as worker:
        first = worker("")
        with pytest.raises(Lost, match=message):
            worker(task)
        assert not is_alive(first)
        assert worker("") != first


def test_the_deadline_cuts_a_task_off():
    with closing(Worker(obey, Device(), 600, time.monotonic() + 0.5)) as worker, pytest.raises(OutOfTime):
        worker("hang")
