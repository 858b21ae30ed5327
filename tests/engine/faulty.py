"""A scheduler with two faults, for the engine's process to import."""

from vllm.v1.core.sched.scheduler import Scheduler

from processors.vllm.messages import FORCED_RUNS_ATTRIBUTE

NONSENSE = 4321  # the token that the workers are given in place of a jump's
FATAL_PROMPT = [31337, 27182, 16180]


class FaultyScheduler(Scheduler):
    def schedule(self, *arguments):
        step = super().schedule(*arguments)
        for run in getattr(step, FORCED_RUNS_ATTRIBUTE, ()):
            if run.start > self.requests[run.request_id].num_prompt_tokens:  # it is no opening
                run.tokens[:] = [NONSENSE] * len(run.tokens)
        for new in step.scheduled_new_reqs:
            if new.prompt_token_ids == FATAL_PROMPT:
                step.scheduled_cached_reqs.req_ids.append("unknown")
        return step
