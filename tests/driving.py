"""Ways to drive a matcher, and judges that share no code with the product."""

import json
from decimal import Decimal, localcontext

import jsonschema
import numpy as np

from processors import MatchError


def strict_loads(text):
    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), f"a repeated key in {text}"
        return dict(pairs)

    def no_constant(name):
        raise ValueError(name)

    return json.loads(
        text, parse_float=Decimal, parse_constant=no_constant, object_pairs_hook=unique
    )


def is_valid(schema, text):
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    judge = jsonschema.validators.validator_for(exact, jsonschema.Draft202012Validator)
    with localcontext(prec=2000):
        return judge(exact).is_valid(strict_loads(text))


def tokens_of(vocabulary, text):
    return vocabulary.ll_tokenizer.tokenize_str(text)


def walk(matcher, tokens):
    """Whether the masks let all of `tokens` through."""
    for token in tokens:
        if not matcher.allowed()[token]:
            return False
        matcher.advance(token)
    return True


def passes(constraint, text):
    vocabulary = constraint.vocabulary
    return walk(constraint.start(), [*tokens_of(vocabulary, text), vocabulary.end_tokens[0]])


def after(constraint, text):
    """A matcher that has been fed `text` a byte at a time."""
    matcher, vocabulary = constraint.start(), constraint.vocabulary
    for byte in text.encode():
        matcher.advance(vocabulary.prefixes(bytes([byte]))[0])
    return matcher


def _taste(vocabulary, liked):
    return np.array([10.0 * any(byte in text for byte in liked) for text in vocabulary.tokens])


def _control_taste(vocabulary):
    return np.array([100.0 * (not text) for text in vocabulary.tokens])


def sample(constraint, seed, limit, budget=None, liked=b'",]}'):
    """Greedy decoding from random logits. They favour control tokens, and often `liked` bytes."""
    vocabulary, random = constraint.vocabulary, np.random.default_rng(seed)
    matcher, tokens = constraint.start(budget), []
    while not matcher.is_over and len(tokens) < limit:
        allowed = matcher.allowed().nonzero()[0]
        if not len(allowed):
            raise MatchError(f"a dead end after {text_of(vocabulary, tokens)!r}")
        taste = vocabulary.cached(_taste, liked)[allowed] * (random.random() < 0.5)
        logits = random.random(len(allowed)) + taste + vocabulary.cached(_control_taste)[allowed]
        tokens.append(int(allowed[logits.argmax()]))
        matcher.advance(tokens[-1])
    return tokens, matcher


def text_of(vocabulary, tokens):
    return b"".join(vocabulary.tokens[token] for token in tokens).decode(errors="replace")


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def array(items, **more):
    return {"type": "array", "items": items, **more}


STRING, INTEGER, NUMBER, BOOLEAN = ({"type": t} for t in ("string", "integer", "number", "boolean"))
