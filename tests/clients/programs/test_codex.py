"""The Codex CLI: on real weights, and on dictated replies for what a small model would not do."""

import json
import threading
from contextlib import contextmanager
from socket import create_server

import pytest
import uvicorn

from deployments.ingress.application import create_app
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Reasoning, Started, Text
from deployments.protocol.requests import GrammarSpec

# All that it would ask of OpenAI's own servers.
OFFLINE = [
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
    "features.plugins=false",
    "features.apps=false",
]
PATCH = '*** Begin Patch\n*** Add File: new.txt\n+"quoted" é\n*** End Patch\n'


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/note.txt").write_text("The jam of the day is marmalade.\n")
    return tmp_path / "project"


@pytest.fixture
def codex(node_project, run, from_the_manual, tmp_path, project):
    def codex(base_url, prompt, *settings):
        (tmp_path / ".codex").mkdir()
        (tmp_path / ".codex/config.toml").write_text(from_the_manual("toml", base_url))
        overrides = [f"--config={each}" for each in (*OFFLINE, *settings)]
        command = [node_project / "node_modules/.bin/codex", "exec", "--skip-git-repo-check"]
        return run(*command, *overrides, prompt, cwd=project, STRICTSERVE_API_KEY="none")

    return codex


class Dictated:
    """Compiles each request's tools, and answers with the next of its turns."""

    models = ("local", "gpt-5.5", "gpt-6.2-sol")  # for OpenAI's names, Codex has further tools

    def __init__(self, turns):
        self.turns, self.chats = iter(turns), []

    async def run(self, task, transcript):
        compile_spec("", GrammarSpec(task.tools, "spaced", False, True))
        self.chats.append(task.generation.prompts)
        transcript.add(Started(1, 100, False))
        for event in next(self.turns):
            if isinstance(event, ApiError):
                raise event
            transcript.add(event)
            if task.generation.stream:
                yield [event]
        transcript.add(Finish(0, "stop", 1))

    def count(self, route, model, outcome):
        pass


@contextmanager
def dictating(*turns):
    backend = Dictated(turns)
    server = uvicorn.Server(uvicorn.Config(create_app(backend, ["none"], 1 << 20)))
    with create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", backend.chats
        finally:
            server.should_exit = True
            thread.join()


def call(name, **arguments):
    return [CallStart(0, f"call_{name}", name), Arguments(0, json.dumps(arguments))]


def results(chat):
    return [each["content"] for each in chat.messages if each["role"] == "tool"]


def test_a_loop_with_thinking_a_command_and_a_tool_in_a_namespace(codex):
    first = [Reasoning(0, "Let me look."), *call("exec_command", cmd="cat note.txt")]
    with dictating(first, call("goals__get_goal"), [Text(0, "Done.")]) as (url, chats):
        done = codex(url, "Read the note.")
    assert done.stdout.strip() == "Done.", done.stderr
    note, goal = results(chats[-1])
    assert "marmalade" in note and json.loads(goal)["goal"] is None
    assert "Let me look." in [each.get("reasoning") for each in chats[-1].messages]


def test_a_patch_in_a_custom_tool_and_a_search_for_tools(codex, project):
    turns = call("apply_patch", input=PATCH), call("tool_search", query="goal"), [Text(0, "Done.")]
    with dictating(*turns) as (url, chats):
        done = codex(url, "Add a file.", "model=gpt-5.5", "sandbox_mode=workspace-write")
    assert done.stdout.strip() == "Done.", done.stderr
    assert (project / "new.txt").read_text() == '"quoted" é\n'
    before, after = ({tool["function"]["name"] for tool in chat.tools} for chat in chats[1:])
    assert "goals__get_goal" in after - before


def test_tools_that_come_as_an_item(codex):
    with dictating(call("clock__sleep", duration_ms=1), [Text(0, "Done.")]) as (url, chats):
        done = codex(url, "Wait.", "model=gpt-6.2-sol")
    assert done.stdout.strip() == "Done.", done.stderr
    assert "unsupported" not in results(chats[-1])[0]


def test_it_shows_why_a_stream_failed(codex):
    with dictating([Text(0, "Well"), ApiError("replica_lost", "The replica was lost.")]) as (
        url,
        _,
    ):
        done = codex(url, "Hi.", "model_providers.strictserve.stream_max_retries=0")
    assert done.returncode != 0 and "The replica was lost." in done.stderr


def test_a_loop_on_real_weights(codex, base_url, tmp_path):
    """Its own instructions and its tools for sub-agents would take a CPU minutes to read."""
    (tmp_path / "brief.md").write_text("Use exec_command to run shell commands.")
    brief = f"model_instructions_file={tmp_path / 'brief.md'}"
    smaller = [brief, "features.multi_agent=false", "features.goals=false"]
    smaller += ["include_permissions_instructions=false"]
    prompt = 'Call exec_command with cmd "cat note.txt", and repeat its output.'
    done = codex(base_url, prompt, *smaller)
    assert done.returncode == 0, done.stderr
    # A model this small adds arguments that Codex turns down, so the test asks only for the loop.
    (session,) = (tmp_path / ".codex/sessions").rglob("*.jsonl")
    entries = map(json.loads, session.read_text().splitlines())
    *_, asked, result, answer = (e["payload"] for e in entries if e["type"] == "response_item")
    assert json.loads(asked["arguments"])["cmd"] == "cat note.txt"
    assert (result["call_id"], answer["role"]) == (asked["call_id"], "assistant")
