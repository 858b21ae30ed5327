"""Has the chat template write sample turns of the assistant's, and cuts out the model's own part.

The samples are made of words that no template contains, so each can be found in the output. The
text between two of them is then syntax.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from deployments.config import Markers
from deployments.protocol.content import Message
from deployments.replica.input.syntax.atoms import Atomizer, shared_start
from processors.tokens.vocabulary import Vocabulary

QUESTION, THOUGHT, ANSWER, RESULT = "Zquestion", "Zthought", "Zanswer", "Zresult"
FIRST_TOOL, SECOND_TOOL = "zfirst_tool", "zsecond_tool"
FIRST_KEY, SECOND_KEY = "zkey_a", "zkey_b"
FIRST_VALUE, SECOND_VALUE = "Zvalue", "Zother"
CALL_IDS = ("a1b2c3d4e", "f5g6h7i8j")  # Mistral's templates insist on nine characters.

Call = tuple[str, dict[str, Any]]  # a tool's name, and the arguments
CallId = Callable[[str, str, int], str]  # see `Family.call_id`

SIMPLE_CALL: Call = FIRST_TOOL, {FIRST_KEY: FIRST_VALUE}
SIMPLE_CALLS: list[Call] = [SIMPLE_CALL, (SECOND_TOOL, {FIRST_KEY: SECOND_VALUE})]


class Render(Protocol):
    def __call__(self, messages: list[Message], tools: list[Message], **variables: Any) -> str: ...


def _tool(name: str) -> Message:
    properties = {FIRST_KEY: {"type": "string", "description": "A key."}}
    parameters = {"type": "object", "properties": properties, "required": [FIRST_KEY]}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


class Samples:
    """Each method returns what the model would write, or "" if the template cannot write it.

    That text starts after the *header*, which the prompt supplies, such as `<|im_start|>assistant`.
    It stops before the end token.
    """

    def __init__(self, render: Render, vocabulary: Vocabulary) -> None:
        self.atomizer = Atomizer(vocabulary)
        self._render = render
        end_names = (vocabulary.decode([token]) for token in vocabulary.end_tokens)
        self._end_token = re.compile("|".join(map(re.escape, end_names)))
        prompt = self._after_question([], add_generation_prompt=True, enable_thinking=True)
        self.header = self._find_header(prompt)
        # A prompt may go on after the header, for example to open the thinking.
        self.prompt_ending = prompt.rpartition(self.header[-1])[2] if self.header else prompt

    def answer(self, thinks: bool = False) -> str:
        return self._models_part(self._answer_turn(thinks))

    def calls(
        self,
        calls: Sequence[Call],
        thinks: bool = False,
        content: str = "",
        call_id: CallId | None = None,
    ) -> str:
        return self._models_part(self._calls_turn(calls, thinks, content, call_id))

    def writes_calls(self) -> bool:
        return FIRST_VALUE in self._calls_turn([SIMPLE_CALL])

    def writes_parallel_calls(self) -> bool:
        return SECOND_VALUE in self.calls(SIMPLE_CALLS)

    def _answer_turn(self, thinks: bool) -> str:
        message = _assistant(ANSWER, thinks)
        return self._after_question([message], add_generation_prompt=False, enable_thinking=True)

    def _calls_turn(
        self,
        calls: Sequence[Call],
        thinks: bool = False,
        content: str = "",
        call_id: CallId | None = None,
    ) -> str:
        tool_calls, results = [], []
        for number, (name, arguments) in enumerate(calls):
            own_id = call_id(CALL_IDS[number], name, number) if call_id else CALL_IDS[number]
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            tool_calls.append({"id": own_id, "type": "function", "function": function})
            results.append(
                {"role": "tool", "tool_call_id": own_id, "name": name, "content": RESULT}
            )
        message = _assistant(content, thinks) | {"tool_calls": tool_calls}
        # Every template writes calls that have results. Without the results, it is also plain
        # where the turn ends, but some templates then refuse the calls or write them differently.
        answered = self._after_question([message, *results], add_generation_prompt=True)
        last = self._after_question([message], add_generation_prompt=False)
        is_same = calls[0][0] in last and answered.startswith(last)
        return last if is_same or not answered else answered.partition(RESULT)[0]

    def _after_question(self, messages: list[Message], **variables: Any) -> str:
        conversation = [{"role": "user", "content": QUESTION}, *messages]
        with suppress(Exception):  # A template is a program, and can raise anything.
            text = self._render(conversation, [_tool(FIRST_TOOL), _tool(SECOND_TOOL)], **variables)
            return text.partition(QUESTION)[2]
        return ""

    def _find_header(self, prompt: str) -> list[str]:
        """Returns the atoms that every turn starts with, as far as the prompt has them too.

        Whitespace is left out, because many templates are careless with it.
        """
        turns = self._answer_turn(False), self._answer_turn(True), self._calls_turn([SIMPLE_CALL])
        shared = shared_start(
            [[atom[0] for atom in self.atomizer.visible(turn)] for turn in turns if turn]
        )
        header = []
        in_prompt = (atom[0] for atom in self.atomizer.visible(prompt))
        for atom in shared:
            if atom not in in_prompt:  # This consumes the prompt up to that atom.
                break
            header.append(atom)
        return header

    def _models_part(self, turn: str) -> str:
        atoms = self.atomizer.visible(turn)
        if len(atoms) < len(self.header):
            return ""
        text = turn[atoms[len(self.header) - 1].end() :] if self.header else turn
        whitespace_in_prompt = self.prompt_ending.removesuffix(self.prompt_ending.lstrip())
        return self._end_token.split(text.removeprefix(whitespace_in_prompt))[0]


def _assistant(content: str, thinks: bool) -> Message:
    return {"role": "assistant", "content": content} | ({"reasoning": THOUGHT} if thinks else {})


def without_thinking(turn: str, thinking: Markers | None) -> str:
    """Removes the empty or unclosed block of thinking with which many templates start a turn."""
    if thinking is None:
        return turn
    before, end, after = turn.partition(thinking.end)
    if end and before.strip() in ("", thinking.start.strip()):
        return after.removeprefix(thinking.gap)
    return turn.removeprefix(thinking.start)
