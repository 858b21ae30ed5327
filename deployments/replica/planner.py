"""Plans the replies to each of a request's prompts: their grammars, structure and budget."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from deployments.protocol.errors import field_error
from deployments.protocol.requests import Chat, ReplicaRequest
from deployments.replica.engine.grammar_cache import GrammarCache, LoadedGrammar
from deployments.replica.input import output_structures
from deployments.replica.input.input_processor import InputProcessor, Prompt
from deployments.replica.offload import offload_if
from deployments.replica.output.plan import Opening, ReplyPlan
from processors.constraint import Constraint
from processors.reply.matcher import smallest_budget
from processors.reply.structure import OutputStructure
from processors.tokens.vocabulary import Vocabulary


class ReplyPlanner:
    def __init__(
        self,
        inputs: InputProcessor,
        grammars: GrammarCache,
        vocabulary: Vocabulary,
        *,
        may_jump: bool,
        supports_confidence: bool,
    ) -> None:
        self._inputs, self._grammars, self._vocabulary = inputs, grammars, vocabulary
        self._may_jump, self._supports_confidence = may_jump, supports_confidence

    async def plan(
        self,
        request: ReplicaRequest,
        prompt_index: int,
        prompt: Prompt,
        grammars: Mapping[str, LoadedGrammar],
        stack: ExitStack,
    ) -> ReplyPlan:
        """Plans one prompt's replies. Their `x-verbatim` bindings last until `stack` closes."""
        generation = request.generation
        budget = self._inputs.budget(generation, prompt) + len(prompt.prefill)
        handles, constraints, is_heavy = {}, {}, bool(prompt.prefill)
        for key, loaded in grammars.items():
            if loaded.constraint.grammar.verbatim:
                texts = generation.source_texts(prompt_index)
                loaded = await self._grammars.bind(loaded, texts, stack)
            handles[key], constraints[loaded.handle] = loaded.handle, loaded.constraint
            is_heavy |= loaded.is_heavy
        reports_confidence = request.confidence and bool(constraints)
        debiases_labels = request.choose == "debiased" and bool(constraints)
        if reports_confidence or debiases_labels:
            option = "confidence" if reports_confidence else "choose"
            self.require_probabilities(f"json_options.{option}")
        has_verbatim = any(each.grammar.verbatim for each in constraints.values())
        structure = await self._structure(request, prompt, handles, constraints, budget)
        wants_logprobs = generation.sampling.logprobs is not None
        return ReplyPlan(
            output_structures.scored(structure, wants_logprobs, reports_confidence or has_verbatim),
            constraints,
            self._vocabulary,
            generation.sampling,
            budget=budget,
            budget_param=generation.budget_param,
            may_jump=self._may_jump,
            closes_at_budget=request.on_length == "close" and bool(constraints),
            has_null_fallback=has_verbatim,
            reports_confidence=reports_confidence,
            debiases_labels=debiases_labels,
            marks_forced=request.mark_forced,
            returns_token_ids=generation.return_token_ids,
            is_heavy=is_heavy,
            prefill=prompt.prefill,
            sources=generation.source_parts(prompt_index) if has_verbatim else None,
        )

    def require_probabilities(self, param: str) -> None:
        if not self._supports_confidence:
            rule = "this model's `logprobs_mode` or `max_logprobs` withholds the probabilities"
            raise field_error("unsupported_parameter", param, rule)

    async def _structure(
        self,
        request: ReplicaRequest,
        prompt: Prompt,
        handles: dict[str, str],
        constraints: dict[str, Constraint],
        budget: int,
    ) -> OutputStructure:
        """Builds the reply's structure, which names each grammar by its handle."""
        document_handle = handles.get(request.document_key or "")
        calls_handle = handles.get(request.calls_key or "")
        given, family = request.generation.prompts, self._inputs.family
        # A prefill has begun the document, so neither thinking nor a call can come.
        chat = given if isinstance(given, Chat) and not prompt.prefill else None
        shortest = partial(smallest_budget, constraints=constraints, vocabulary=self._vocabulary)
        may_search_for_shortest = bool(chat and family.thinking and constraints)
        return await offload_if(
            may_search_for_shortest,
            lambda: output_structures.reply_structure(
                chat, family, prompt.ending, document_handle, calls_handle, budget, shortest
            ),
        )


async def openings_of(plans: list[ReplyPlan]) -> list[Opening]:
    """Returns each plan's opening, or raises ApiError. Equal structures and budgets share one."""
    found: dict[tuple[OutputStructure, int], Opening] = {}
    for plan in plans:
        if (key := (plan.structure, plan.budget)) not in found:
            # Many short openings add up, so only the first is made on the event loop.
            is_long = plan.is_heavy or plan.closes_at_budget or bool(found)
            found[key] = await offload_if(is_long and bool(plan.constraints), plan.opening)
    return [found[plan.structure, plan.budget] for plan in plans]
