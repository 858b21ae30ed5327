"""Judges a conflict without running the model again, which a logits processor cannot do.

The masked first choice shows how the meant value starts, and the prompt shows how it goes on. If
the mask removed `/` after `03`, and the prompt holds `03/14/2024`, then the model meant that date.
"""

import re
from typing import Any, NamedTuple

from processors.alteration import verdicts
from processors.alteration.conflicts import ConflictKind
from processors.alteration.data import RequestText, letters_and_digits
from processors.alteration.locating import open_array, scalar_at
from processors.alteration.meant import MeantValue, read_scalar, scalars_in
from processors.alteration.rules import find_rule, rules_at, split_pointer
from processors.alteration.verdicts import KEPT, Scalar, Verdict
from processors.document.incremental_parser import IncrementalParser
from processors.document.outline import Value
from processors.errors import AlteredValueError

# A short start matches much of a prompt by chance, so the model must have been this sure of it.
MIN_START_PROBABILITY = 0.5
MAX_SHORT_START_CHARS = 5

_REST_OF_NUMBER = r"(?:[.,]?\d)*"
_REST_OF_WORD = r'(?:[^\s\w"]*\w)*'
_NEXT_WORD = re.compile(r"\W{1,3}\w" + _REST_OF_WORD)
_LIST_SEPARATOR = r"""["']?(?:\s*[,;\n]|\s+(?:and|or)\b)(?:\s*(?:and|or)\b)?\W*"""
_NEXT_ITEM = rf"{_LIST_SEPARATOR}(\w{_REST_OF_WORD})"


class ObservedConflict(NamedTuple):
    """A conflict as a logits processor sees it."""

    kind: ConflictKind
    offset: int  # the number of the document's bytes before the masked token
    first_choice: bytes
    probability: float  # of the value's start, up to and including the first choice


class PromptLookup:
    """Judges the conflicts of the documents that were written for one prompt."""

    def __init__(self, schema: Any, parser: IncrementalParser, prompt: str) -> None:
        self._schema, self._parser, self._prompt = schema, parser, prompt
        self._request = RequestText([prompt])

    def check(self, document: bytes, conflicts: list[ObservedConflict]) -> None:
        """Raises AlteredValueError for the first value that a rule has bent."""
        judged: set[str] = set()
        for conflict in conflicts:
            if conflict.kind != "value":
                self._check_array(document, conflict)
            elif (value := scalar_at(document, conflict.offset)) and value.pointer not in judged:
                # After a value's first conflict, the model no longer continues its own text.
                judged.add(value.pointer)
                self._check_scalar(document, conflict, value)

    def _check_scalar(self, document: bytes, conflict: ObservedConflict, value: Value) -> None:
        pointer, start, end = value.pointer, value.start, value.end
        before = self._parser.parse(self._parser.start, document[:start])
        assert before
        rules = rules_at(self._schema, split_pointer(pointer))
        written = Scalar(document[start:end], rules, self._parser, before)
        if written.is_prose:
            return
        text = document[start : conflict.offset] + conflict.first_choice
        meant = read_scalar(text.decode(errors="ignore"), is_in_string=False)
        if not meant.is_complete:
            found = self._continuations(meant.text, written.is_textual)
            if any(map(written.is_same_data, found)):
                return
            if meant.text not in found:
                is_long = len(meant.text) > MAX_SHORT_START_CHARS
                if found and (is_long or conflict.probability >= MIN_START_PROBABILITY):
                    meant = meant._replace(text=found[0])
                elif written.is_textual:
                    return  # The start of a string does not tell whether its data was changed.
        verdict = verdicts.judge_scalar(written, meant, conflict.probability, self._request)
        _raise_if_altered(verdict, pointer, meant.text)

    def _continuations(self, start: str, is_textual: bool) -> list[str]:
        """The prompt's values that begin with `start`. A string may go on for several words."""
        if not start:
            return []
        found = []
        rest = _REST_OF_WORD if is_textual else _REST_OF_NUMBER
        for match in re.finditer(rf"(?<!\w){re.escape(start)}{rest}", self._prompt):
            if letters_and_digits(match[0]):
                found.append(match[0])
                end = match.end()
                for _ in range(verdicts.MIN_PROSE_WORDS if is_textual else 0):
                    if word := _NEXT_WORD.match(self._prompt, end):
                        end = word.end()
                        found.append(self._prompt[match.start() : end])
        return found

    def _check_array(self, document: bytes, conflict: ObservedConflict) -> None:
        head = document[: conflict.offset]
        array = open_array(self._parser, head)
        keyword = "maxItems" if conflict.kind == "more_items" else "minItems"
        rule = array and find_rule(rules_at(self._schema, split_pointer(array.pointer)), keyword)
        if not (array and rule):
            return
        meant = (head[array.start :] + conflict.first_choice).decode(errors="ignore")
        written = scalars_in(meant)
        if conflict.kind == "fewer_items":
            verdict = verdicts.judge_fewer_items(rule, written, self._request)
        elif written and (extra := self._next_item(written)):
            meant = ", ".join(each.text for each in (*written, extra))
            verdict = verdicts.judge_more_items(
                rule, written, extra, conflict.probability, self._request
            )
        else:
            verdict = KEPT
        _raise_if_altered(verdict, array.pointer, meant)

    def _next_item(self, written: list[MeantValue]) -> MeantValue | None:
        """What follows the array's last value in the prompt, if the prompt lists more."""
        known = {letters_and_digits(each.text) for each in written}
        last = written[-1]
        for match in re.finditer(re.escape(last.text) + _NEXT_ITEM, self._prompt):
            if letters_and_digits(match[1]) not in known:
                return last._replace(text=match[1])
        return None


def _raise_if_altered(verdict: Verdict, pointer: str, meant: str) -> None:
    if verdict.rule and verdict.outcome in ("altered", "misspelled"):
        raise AlteredValueError(pointer, verdict.rule.keyword, verdict.rule.demand, meant)
