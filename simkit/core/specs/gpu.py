"""A GPU's data-sheet figures."""

from pydantic import ConfigDict, Field

from simkit.core.options import Options

GIB = 2**30
_PCIE_GB_PER_S = 64


class GPU(Options):
    """One device, by the figures of its data sheet."""

    model_config = ConfigDict(frozen=True)

    name: str = Field("custom", min_length=1, description="Its name in results.")
    memory_gib: float = Field(
        gt=0, le=1e6, description="Memory as the driver reports it, in units of 2^30 bytes."
    )
    bandwidth_gb_per_s: float = Field(ge=0.01, le=1e7, description="Peak memory bandwidth.")
    bf16_tflops: float = Field(ge=1e-5, le=1e7, description="Peak 16-bit rate, without sparsity.")
    fp8_tflops: float | None = Field(None, ge=1e-5, le=1e7, description="Default: the 16-bit rate.")
    int8_tflops: float | None = Field(None, ge=1e-5, le=1e7, description="Default: the 16-bit rate.")
    fp4_tflops: float | None = Field(None, ge=1e-5, le=1e7, description="Default: the 16-bit rate.")
    fp32_tflops: float | None = Field(None, ge=1e-5, le=1e7, description="Default: half the 16-bit rate.")
    host_link_gb_per_s: float = Field(
        25.0,
        ge=0.01,
        le=1e7,
        description="Sustained copy rate to the host: about 25 on PCIe 4, 50 on PCIe 5.",
    )
    link_gb_per_s: float = Field(
        32.0, ge=0.01, le=1e7, description="Peak rate to other tensor-parallel ranks, in one direction."
    )
    link_latency_us: float = Field(10.0, ge=0, le=1e6, description="Time of the smallest all-reduce.")
    gpus_per_node: int = Field(8, ge=1, le=4096, description="GPUs that `link_gb_per_s` joins.")
    node_link_gb_per_s: float = Field(
        25.0, ge=0.01, le=1e7, description="Each GPU's peak rate to other nodes, in one direction."
    )
    compute_capability: float | None = Field(
        None, gt=0, le=100, description="NVIDIA's version of the chip, such as 9.0. Empty for other devices."
    )

    @property
    def memory_bytes(self) -> int:
        return round(self.memory_gib * GIB)

    @property
    def bandwidth_bytes_per_s(self) -> float:
        return self.bandwidth_gb_per_s * 1e9

    @property
    def host_link_bytes_per_s(self) -> float:
        return self.host_link_gb_per_s * 1e9

    @property
    def link_bytes_per_s(self) -> float:
        return self.link_gb_per_s * 1e9

    @property
    def link_latency_s(self) -> float:
        return self.link_latency_us * 1e-6

    @property
    def is_on_pcie(self) -> bool:
        return self.link_gb_per_s <= _PCIE_GB_PER_S

    def peak_flops(self, dtype: str) -> float:
        """FLOP/s of matrix products. A quantised format that the chip lacks is widened to 16 bits."""
        rates = {
            "fp32": self.fp32_tflops or self.bf16_tflops / 2,
            "fp8": self.fp8_tflops,
            "int8": self.int8_tflops,
            "nvfp4": self.fp4_tflops,
        }
        return (rates.get(dtype) or self.bf16_tflops) * 1e12

    def to_dict(self) -> dict[str, object]:
        return self.model_dump(exclude_none=True)
