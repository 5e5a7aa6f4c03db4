"""Which shapes a sweep times."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options

Count = Annotated[int, Field(ge=1, le=1 << 24, strict=True)]
Context = Annotated[int, Field(ge=0, le=1 << 24, strict=True)]


def _doubling(first: int, last: int) -> tuple[int, ...]:
    return tuple(first << shift for shift in range((last // first).bit_length()))


class Grid(Options):
    """The defaults are the full sweep of a GPU."""

    num_tokens: tuple[Count, ...] = Field(
        # Times jump where a new tile of rows begins, so both sides of the first few edges are here.
        (
            *(1, 2, 4, 8, 12, 16, 17, 24, 32, 33, 48, 64, 65, 80, 96, 112, 128, 129, 160, 192, 224, 256, 257),
            *(
                320,
                384,
                385,
                448,
                512,
                513,
                *range(640, 2049, 128),
                2560,
                3072,
                4096,
                6144,
                8192,
                12288,
                16384,
            ),
        ),
        min_length=1,
        description="Tokens in a step: for matrix products, experts and element-wise work.",
    )
    chunk_tokens: tuple[Count, ...] = Field(
        (4, *_doubling(16, 16384)), min_length=1, description="Lengths of a prompt chunk."
    )
    chunk_contexts: tuple[Context, ...] = Field(
        (0, *_doubling(256, 65536)), min_length=1, description="Tokens before a chunk."
    )
    chunk_seqs: tuple[Count, ...] = Field(
        (4, 16), description="Counts of whole prompts in one call, as far as `num_tokens` reaches."
    )
    decode_seqs: tuple[Count, ...] = Field(
        (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024),
        min_length=1,
        description="Sequences in a step: for decode attention, the output head, sampling and host work.",
    )
    decode_contexts: tuple[Count, ...] = Field(
        _doubling(64, 65536), min_length=1, description="Mean contexts of a batch of decodes."
    )
    skews: tuple[Annotated[float, Field(gt=1, strict=True)], ...] = Field(
        (2.0, 8.0), description="Uneven decodes: the longest context over the mean."
    )
    mixed_chunk_tokens: tuple[Count, ...] = Field(
        (128, 512, 2048), description="Lengths of the chunk that shares a step with decodes."
    )
    max_kv_tokens: Count = Field(1 << 21, description="Decode batches with more context in all are left out.")
    copy_kib: tuple[Count, ...] = Field(
        _doubling(64, 1 << 19), description="Sizes of a copy to or from the host."
    )
    point_ms: float = Field(200.0, ge=0, le=60_000, description="Time spent repeating each point.")
    passes: int = Field(
        1,
        ge=1,
        le=100,
        strict=True,
        description="Visits to each point, which share its time: a shared machine's speed wanders.",
    )

    @model_validator(mode="after")
    def _has_decodes(self) -> Self:
        if self.max_kv_tokens < (least := min(self.decode_seqs) * min(self.decode_contexts)):
            raise InputError(
                f"this leaves out every batch of decodes. Set it to {least} or more.", ("max_kv_tokens",)
            )
        return self


_QUICK_GPU = {
    "num_tokens": (1, 8, *_doubling(16, 8192), 192, 384, 768),
    "chunk_tokens": (32, 128, 512, 2048, 8192),
    "chunk_contexts": (0, 2048, 16384),
    "chunk_seqs": (8,),
    "decode_seqs": _doubling(1, 256),
    "decode_contexts": (128, 1024, 4096, 16384),
    "skews": (4.0,),
    "mixed_chunk_tokens": (512,),
    "max_kv_tokens": 1 << 20,
    "copy_kib": (256, 4096, 65536),
    "point_ms": 50,
}
_FULL_CPU = {
    "num_tokens": (*range(1, 9), 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048),
    "chunk_tokens": (4, *_doubling(16, 2048)),
    "chunk_contexts": (0, 128, 512, 2048),
    "chunk_seqs": (2, 8),
    "decode_seqs": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128),
    "decode_contexts": _doubling(32, 4096),
    "skews": (4.0,),
    "mixed_chunk_tokens": (32, 256),
    "max_kv_tokens": 1 << 16,
    "copy_kib": _doubling(256, 65536),
    "point_ms": 300,
    "passes": 6,
}
_QUICK_CPU = _FULL_CPU | {
    "num_tokens": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 512, 1024),
    "chunk_tokens": (8, *_doubling(32, 512)),
    "chunk_contexts": (0, 128, 768),
    "chunk_seqs": (4,),
    "decode_seqs": (1, 2, 3, 4, 6, 8, 16, 32, 64),
    "decode_contexts": (32, 128, 512, 2048),
    "mixed_chunk_tokens": (64,),
    "max_kv_tokens": 1 << 15,
    "copy_kib": (256, 4096, 32768),
    "point_ms": 48,
    "passes": 4,
}


def choose_grid(is_cuda: bool, quick: bool, changes: Mapping[str, object] | None = None) -> Grid:
    """The built-in grid for a device, with the user's changes key by key."""
    grids: dict[tuple[bool, bool], Mapping[str, object]] = {
        (True, False): {},
        (True, True): _QUICK_GPU,
        (False, False): _FULL_CPU,
        (False, True): _QUICK_CPU,
    }
    return Grid.parse({**grids[is_cuda, quick], **(changes or {})})
