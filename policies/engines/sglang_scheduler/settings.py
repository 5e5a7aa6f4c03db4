"""What SGLang's options and its KV pool come to."""

from dataclasses import dataclass

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request

LEAST_SEATS, MOST_SEATS = 2048, 4096


@dataclass(slots=True)
class Settings:
    chunk_size: int  # 0 without chunking
    max_prefill_tokens: int
    max_prompts: int
    is_mixed: bool
    is_overlapped: bool
    order: str
    conservativeness: float
    seats: int | None
    max_queued: int | None
    context: int
    recv_interval: int
    urgency: int  # times a priority, the larger the more urgent; 0 without priorities
    preemption_threshold: int

    # Known once the pool is.
    page: int = 0
    page_blocks: int = 0  # that a request takes for one more page
    block_tokens: float = 0
    pool_tokens: int = 0
    max_running: int = 0

    def measure(self, step: Step) -> None:
        self.page = page = step.block_size
        self.page_blocks = step.growth_blocks
        self.block_tokens = page / self.page_blocks
        self.pool_tokens = int(step.num_blocks * self.block_tokens)
        derived = min(max(self.pool_tokens * 512 // self.context, LEAST_SEATS), MOST_SEATS)
        self.max_running = self.seats or derived

    def limit(self, request: Request) -> int:
        """The request's output limit, cut to what the pool could hold."""
        prompt, page = request.prompt_tokens, self.page
        most = self.pool_tokens - prompt - (-prompt % page) - page - 1
        return request.max_tokens if request.max_tokens <= most else max(most, 1)
