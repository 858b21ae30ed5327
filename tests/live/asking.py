import json

from benchmarks.servers import SMALL_MODEL

REAL = SMALL_MODEL

DUMMY = "dummy"  # meaningless weights: fast, and a good adversary
CLOSE = {"json_options": {"on_length": "close"}}
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>{% if not enable_thinking %}</think>{% endif %}"
)


def user(text):
    return [{"role": "user", "content": text}]


def shaped(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}
    }


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def ask(http, text="Hello", model=DUMMY, **fields):
    body = {"model": model, "messages": user(text), "max_tokens": 64, "seed": 1} | fields
    return http.post("/v1/chat/completions", content=json.dumps(body))


def choice_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]


def content_of(reply):
    return choice_of(reply)["message"]["content"]


def refusal_of(reply):
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]


def events_of(reply):
    assert reply.status_code == 200, reply.text
    data = [
        line.removeprefix("data: ") for line in reply.text.split("\n") if line.startswith("data: ")
    ]
    return [each if each == "[DONE]" else json.loads(each) for each in data]
