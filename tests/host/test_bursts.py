import threading
from queue import SimpleQueue

from pytest_modeleval.host.bursts import Bursts


def test_what_arrives_during_one_burst_makes_the_next_in_order():
    handled, may_go_on = SimpleQueue(), threading.Event()

    def handle(burst):
        handled.put(burst)
        may_go_on.wait()

    bursts = Bursts(handle)
    bursts.add(0)
    assert handled.get(timeout=60) == [0]
    for number in range(1, 100):
        bursts.add(number)
    may_go_on.set()
    assert handled.get(timeout=60) == list(range(1, 100))
