"""CUDA graphs, which launch many kernels at the cost of one, as serving engines do."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from simkit.calibration.kernels.device import CaptureError, is_out_of_memory

T = TypeVar("T")


def can_capture(work: Callable[[], object]) -> bool:
    """Warm `work` up, and say whether it runs without waiting for the GPU, as a graph must.

    Trying is no way to find out: a capture that fails leaves torch's allocator unusable.
    """
    # The first call may load code or tune a kernel, and wait for that.
    work()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def capture(work: Callable[[], T], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, T]:
    """A graph of warmed-up work, and the result that each replay overwrites."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, pool=pool):
            result = work()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise CaptureError(str(error)) from error
    # The first replay also uploads the graph.
    graph.replay()
    return graph, result
