"""Random grammars as plain tuples, their GBNF and Lark, and a recogniser that shares no code."""

import json
from functools import lru_cache
from itertools import product

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from processors.backends import llguidance_loader

BYTES = LLTokenizer("byte")
COUNTS = [(0, None), (0, None), (1, None), (0, 1), (2, None), (1, 2), (2, 2)]


def random_grammar(random, alphabet):
    names = ["start", "x", "y"][: random.randint(1, 3)]

    def expression(depth):
        kind = random.choice(["text", "class", "name"] + ["all", "all", "any", "times"] * depth)
        if kind == "text":
            return kind, "".join(random.choices(alphabet, k=random.randint(0, 3)))
        if kind == "class":
            return kind, "".join(random.sample(alphabet, random.randint(1, len(alphabet))))
        if kind == "name":
            return kind, random.choice(names)
        if kind == "times":
            return kind, expression(depth - 1), *random.choice(COUNTS)
        return kind, *(expression(depth - 1) for _ in range(random.randint(2, 3)))

    return {name: ("any", expression(3), expression(1)) for name in names}


def written(grammar, notation):
    def name(rule):
        return "root" if (rule, notation) == ("start", "gbnf") else rule

    def text(expression):
        match expression:
            case "text", value:
                return json.dumps(value)
            case "class", members:
                members = "".join(f"\\U{ord(each):08x}" for each in members)
                return f"[{members}]" if notation == "gbnf" else f"/[{members}]/"
            case "name", rule:
                return name(rule)
            case "times", body, low, high:
                return f"({text(body)}){{{low},{high or ''}}}"
        return f"({(' ' if expression[0] == 'all' else ' | ').join(map(text, expression[1:]))})"

    mark = " ::=" if notation == "gbnf" else ":"
    return "\n".join(f"{name(rule)}{mark} {text(body)}" for rule, body in grammar.items())


def language(grammar, longest):
    """Every text of at most so many characters, as the least fixed point of the rules."""
    known = {name: set() for name in grammar}

    def joined(heads, tails):
        return {a + b for a, b in product(heads, tails) if len(a + b) <= longest}

    def texts(expression):
        match expression:
            case "text", value:
                return joined({""}, {value})
            case "class", members:
                return set(members)
            case "name", rule:
                return known[rule]
            case "any", *options:
                return set().union(*map(texts, options))
            case "times", body, low, high:
                once, rounds = texts(body), [{""}]
                for _ in range(high or low + longest):
                    rounds.append(joined(rounds[-1], once))
                return set().union(*rounds[low:])
        found = {""}
        for part in expression[1:]:
            found = joined(found, texts(part))
        return found

    while (grown := {name: texts(body) for name, body in grammar.items()}) != known:
        known = grown
    return known["start"]


def all_texts(alphabet, longest):
    return ["".join(each) for size in range(longest + 1) for each in product(alphabet, repeat=size)]


@lru_cache(2)  # a test may compare two
def bytewise(lowered) -> LLMatcher:
    return llguidance_loader.load(lowered, BYTES)


def accepts(lowered, text):
    matcher, data = bytewise(lowered).deep_copy(), list(text.encode())
    return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()


def walk(lowered, random, longest=60):
    """A text that the masks allow, or None if it runs too long. A dead end fails."""
    matcher, data = bytewise(lowered).deep_copy(), b""
    while len(data) < longest:
        if matcher.is_accepting() and (matcher.is_stopped() or random.random() < 0.3):
            return data.decode()
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)[:256])
        if not len(allowed):
            assert matcher.is_accepting(), f"a dead end after {data!r}"
            return data.decode()
        data += bytes([random.choice(allowed)])
        assert matcher.consume_token(data[-1])
    return None
