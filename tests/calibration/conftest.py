import time

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


class HostEvent:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return (end.time - self.time) * 1e3


@pytest.fixture
def cuda_runtime(monkeypatch):
    """Events and graphs on the CPU. Gives the list of the graphs that were made."""
    from tests.calibration.machines import RecordedGraph

    graphs = []
    stand_ins = {
        "CUDAGraph": lambda: graphs.append(RecordedGraph()) or graphs[-1],
        "graph": lambda graph, pool: graph,
        "graph_pool_handle": object,
        "Event": HostEvent,
        "set_sync_debug_mode": lambda mode: None,
        "synchronize": lambda: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return graphs
