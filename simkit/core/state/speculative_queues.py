"""The queues under speculation, where every step has a row of its own."""

from simkit.core.specs.speculation import Speculation
from simkit.core.state import record as log
from simkit.core.state.acceptance import Acceptance
from simkit.core.state.plan import Plan
from simkit.core.state.queues import Queues
from simkit.core.state.recorder import pack_row
from simkit.core.state.request import RequestState
from simkit.core.state.speculative_cohort import SpeculativeCohort
from simkit.core.state.stretch import Stretch, TabulatedStretch


class SpeculativeQueues(Queues):
    members: SpeculativeCohort
    """The cohort, by its own type: mypyc lets no subclass narrow an attribute."""

    def speculate(self, speculation: Speculation, acceptance: Acceptance, is_async: bool) -> None:
        max_len = self.table.max_model_len
        self.cohort = self.members = SpeculativeCohort(
            self.kv, self.record, speculation, acceptance, max_len, is_async
        )

    def run(self, plan: Plan, stretch: Stretch) -> bool:
        cohort, record = self.members, self.record
        if isinstance(stretch, TabulatedStretch):
            return self._leap(plan, stretch)
        if plan.draft_tokens:
            record.term(log.DRAFTS, plan.draft_tokens)
        if not plan.decode_seqs:
            cohort.sit_out()
        elif undrafted := cohort.num_undrafted():
            record.term(log.UNDRAFTED, undrafted)
        has_due = super().run(plan, stretch)
        if plan.decode_seqs:
            record.term(log.ACCEPTED, cohort.kv_tokens - plan.kv_tokens - plan.decode_seqs, back=1)
        return has_due

    def end_prompt(self, request: RequestState, time: int) -> None:
        super().end_prompt(request, time)
        request.gained = 1
        request.stepped = request.prompt_step = self.members.epoch

    def _leap(self, plan: Plan, stretch: TabulatedStretch) -> bool:
        kv, record, size, num_steps = self.kv, self.record, plan.decode_seqs, stretch.num_steps
        _, _, kv_tokens, window_tokens, blocks = self.members.ahead
        waiting, running = self.waiting.size, len(self.running)
        for n in range(num_steps):
            duration = stretch.ends[n + 1] - stretch.ends[n]
            record.term(log.DRAFTS, plan.draft_tokens)
            record.term(log.ACCEPTED, kv_tokens[n + 1] - kv_tokens[n] - size)
            record.term(log.VERIFYING, stretch.verifying)
            record.term(log.DRAFTING, stretch.drafting[n])
            row = pack_row(
                duration, 0, stretch.host, kv_tokens[n], window_tokens[n],
                kv.free - blocks[n], kv.shared, kv.spare,
                1, size, 0, 0, waiting, running, 0, log.STEP, plan.stop,
            )  # fmt: skip
            record.add(row, duration)
        kv.allocate(blocks[num_steps - 1])
        self.num_steps += num_steps
        return self.members.advance(num_steps)
