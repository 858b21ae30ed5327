"""A scheduler with two faults, for the engine's process to import."""

from vllm.v1.core.sched.scheduler import Scheduler

FATAL_PROMPT = [31337, 27182, 16180]


class FaultyScheduler(Scheduler):
    def schedule(self, *arguments):
        running = {request.request_id for request in self.running}
        step = super().schedule(*arguments)
        for new in step.scheduled_new_reqs:
            if new.req_id in running:  # a jump loses its cache
                new.block_ids = tuple([block + 9 for block in group] for group in new.block_ids)
            if new.prompt_token_ids == FATAL_PROMPT:
                step.scheduled_cached_reqs.req_ids.append("unknown")
        return step
