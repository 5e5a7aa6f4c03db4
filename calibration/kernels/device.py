"""The CPU or GPU that runs the kernels."""

import ctypes
import os
import platform
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch

from simkit.core.errors import InputError

UNKNOWN_CPU_CACHE_BYTES = 64 << 20
KERNEL_PACKAGES = ("triton", "flash-attn", "flash-attn-3", "flash-attn-4")


class CaptureError(RuntimeError):
    """A CUDA graph's capture failed, which leaves torch's allocator unusable."""


@dataclass(frozen=True)
class Device:
    place: torch.device
    name: str
    memory_bytes: int
    cache_bytes: int
    """Of the last level: L2 on a GPU."""
    capability: tuple[int, int] = (0, 0)
    threads: int | None = None
    """None on a GPU."""
    cuda_graphs: bool = False

    @property
    def is_cuda(self) -> bool:
        return self.place.type == "cuda"

    def activate(self) -> None:
        """Torch's current GPU and its count of threads belong to the whole process."""
        if self.place.type == "cuda":
            torch.cuda.set_device(self.place)
        elif self.threads is not None:
            torch.set_num_threads(self.threads)
            _keep_freed_memory()

    def survives(self, error: Exception) -> bool:
        """Whether this process can go on using the device after an error."""
        if isinstance(error, CaptureError) or "CUDA error" in str(error):
            return False
        try:
            # Libraries word a lost context in their own ways, and some report it only at the next call.
            return torch.ones(2, device=self.place).sum().item() == 2
        except Exception:
            return False

    def now(self) -> float:
        """Seconds on the host. One thread's CPU time is what it would take with a core to itself."""
        # Windows counts CPU time in ticks of 16 ms.
        return time.thread_time() if self.threads == 1 and sys.platform != "win32" else time.perf_counter()

    def check_room(self, num_bytes: int) -> None:
        """A GPU refuses what does not fit. A host grants it, and kills the process later."""
        if not self.is_cuda and num_bytes > self.memory_bytes // 2:
            raise MemoryError(f"{num_bytes / 2**30:.1f} GiB is over half of this machine's memory")

    def software(self) -> dict[str, str]:
        """Everything besides the hardware that timings depend on."""
        if not self.is_cuda:
            return {"torch": str(torch.__version__), "threads": str(self.threads)}
        versions = {"torch": str(torch.__version__), "cuda": str(torch.version.cuda)}
        for package in KERNEL_PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        return {**versions, "launch": "CUDA graphs" if self.cuda_graphs else "eager"}


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator, cuBLAS and the CUDA runtime all raise a plain RuntimeError.
    signs = ("can't allocate memory", "not enough memory", "CUBLAS_STATUS_ALLOC_FAILED", "out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )


def open_device(name: str | None = None, threads: int | None = None, cuda_graphs: bool = True) -> Device:
    """The named device, or the GPU if there is one. A GPU gets no context until it is activated."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.lower().partition(":")
    if kind == "cpu" and not colon:
        return _open_cpu(threads)
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.", ("--device",))
    if threads is not None:
        raise InputError("only a CPU has threads. Remove this, or add --device cpu.", ("--threads",))
    return _open_cuda(int(index or 0), cuda_graphs)


def reopen_device(name: str | None, software: Mapping[str, str]) -> Device:
    """The device, with the settings that an earlier `Device.software` gave."""
    device = open_device(name, cuda_graphs=software.get("launch") != "eager")
    threads = software.get("threads", "")
    return device if device.is_cuda or not threads.isdecimal() else _open_cpu(max(1, int(threads)))


def _open_cuda(index: int, cuda_graphs: bool) -> Device:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        message = (
            f"torch {torch.__version__} was built without CUDA. Install a CUDA build, or use --device cpu."
        )
        raise InputError(message, ("--device",))
    if not torch.cuda.is_available():
        message = "torch finds no CUDA GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu."
        raise InputError(message, ("--device",))
    if index >= (count := torch.cuda.device_count()):
        raise InputError(f"there is no GPU {index}. Choose from cuda:0 to cuda:{count - 1}.", ("--device",))
    gpu = torch.cuda.get_device_properties(index)
    place, capability = torch.device("cuda", index), (gpu.major, gpu.minor)
    return Device(place, gpu.name, gpu.total_memory, gpu.L2_cache_size, capability, cuda_graphs=cuda_graphs)


def _open_cpu(threads: int | None) -> Device:
    if threads is None:
        # A kernel waits for its slowest thread, so one that shares its core can make it several times slower.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = max(1, min(torch.get_num_threads(), cores - 1))
    torch.set_num_threads(threads)
    return Device(torch.device("cpu"), _cpu_name(), _host_memory_bytes(), _cpu_cache_bytes(), threads=threads)


def _keep_freed_memory() -> None:
    """Make glibc reuse activations' memory, as torch does on a GPU.

    By default it returns large blocks to the system, or not, depending on all that the process did before.
    Touching them again can add a tenth to a step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{platform.processor() or platform.machine()} CPU"


def _host_memory_bytes() -> int:
    if sys.platform == "win32":
        kib = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kib))
        return kib.value << 10
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


def _cpu_cache_bytes() -> int:
    with suppress(OSError, ValueError):
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        return max(int(size.read_text().strip().removesuffix("K")) for size in sizes) << 10
    return UNKNOWN_CPU_CACHE_BYTES
