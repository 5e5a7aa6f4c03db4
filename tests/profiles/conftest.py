"""A made-up device whose kernels follow known formulas."""

from itertools import product

import pytest

from simkit.calibration.fit import fit_profile
from simkit.calibration.samples import (
    AllReduce,
    Decode,
    Elementwise,
    Head,
    Header,
    Heads,
    Host,
    HostCopy,
    Matmul,
    Mixed,
    Prefill,
    Sample,
    Sampler,
    Samples,
)

POWERS = [2**power for power in range(13)]


class Toy:
    """1 TB/s and 128 TFLOP/s, so a 16-bit product turns compute-bound at 128 rows."""

    @staticmethod
    def seconds(kernel):
        match kernel:
            case Matmul(m, n, k) | Head(m, n, k):
                return 5e-6 + max(2 * n * k / 1e12, 2 * m * n * k / 128e12)
            case Prefill(heads, chunk, context):
                pairs = chunk * context + chunk * (chunk + 1) / 2
                return 8e-6 + 4 * pairs * heads.num_heads * heads.head_dim / 100e12
            case Decode(heads, batch):
                return 10e-6 + 50e-9 * batch * heads.num_kv_heads + Toy.reading_s(kernel, heads.num_kv_heads)
            case Mixed(prefill, decode):
                return Toy.seconds(prefill) + 20e-6 + Toy.reading_s(decode, decode.heads.num_heads) / 2
            case Elementwise():
                return 3e-6
            case Sampler(seqs, vocab_size):
                return 20e-6 + 1e-11 * seqs * vocab_size
            case HostCopy(num_bytes):
                return 10e-6 + num_bytes / 20e9
            case AllReduce(num_bytes):
                return 6e-6 + num_bytes / 100e9
            case Host(seqs):
                return 200e-6 + 10e-6 * seqs

    @staticmethod
    def reading_s(decode, num_heads):
        return 4 * decode.kv_tokens * num_heads * decode.heads.head_dim / 1e12

    @staticmethod
    def samples(device_type="cuda"):
        heads = Heads(32, 8, 128, "bf16", "bf16")
        shapes = [(6144, 4096), (1024, 1024), (28672, 4096), (4096, 14336), (2048, 8192)]
        prefills = [Prefill(heads, *size) for size in product(POWERS[4:], (0, 512, 4096))]
        decodes = [Decode(heads, n, n * size, size) for n, size in product(POWERS[:9], (16, 512, 4096))]
        operations = ("norm", "rope", "kv_write", "activation", "embedding")
        kernels = [
            *(Matmul(m, n, k, "bf16") for m, (n, k) in product(POWERS, shapes)),
            *(Head(m, n, 4096, "bf16") for m, n in product(POWERS[:9], (32000, 128256))),
            *prefills,
            *decodes,
            *(Mixed(prefill, decode) for prefill, decode in product(prefills[::9], decodes)),
            *(Elementwise(name, m, 4096, "bf16") for name, m in product(operations, POWERS[::4])),
            *(Sampler(seqs, 128256) for seqs in POWERS[:9]),
            *(HostCopy(size << 16) for size in POWERS),
            *(AllReduce(size << 12, 2) for size in POWERS),
            *(Host(seqs) for seqs in POWERS[:9]),
        ]
        header = Header(
            device="Toy", device_type=device_type, memory_bytes=40 << 30, software={"torch": "2.11"}
        )
        return Samples(header, [Sample(kernel, Toy.seconds(kernel)) for kernel in kernels])


@pytest.fixture(scope="session")
def toy():
    return Toy


@pytest.fixture(scope="session")
def toy_profile():
    return fit_profile(Toy.samples())


@pytest.fixture
def toy_path(toy_profile, tmp_path):
    toy_profile.save(tmp_path / "toy.json")
    return tmp_path / "toy.json"
