"""`strictserve [MODEL]`: serves a model on a private Ray cluster until the command is stopped."""

import argparse
import json
import os
import shlex
from typing import TYPE_CHECKING

from deployments.cli.console import Console
from deployments.cli.defaults import CPU_MODEL, GPU_MODEL
from deployments.cli.service import Service, check_model, check_port, supervise, url_of

if TYPE_CHECKING:
    from deployments.config import Settings

_CPU_ENGINE_DEFAULTS = {"dtype": "float32", "enforce_eager": True}


def run_serve(arguments: argparse.Namespace) -> int:
    """Serves until a signal arrives, and returns the exit status."""

    def start_and_serve(console: Console) -> None:
        from deployments.tenancy.api_keys import load_keys

        check_port(arguments.host, arguments.port)
        check_model(arguments.model)
        console.say("Starting Ray and vLLM.")
        settings = settings_for(arguments, CPU_MODEL, GPU_MODEL)
        has_keys = bool(load_keys(settings, arguments.host))
        service = Service(console, arguments.verbose, address="local")
        service.check_gpus(settings.models[0])
        service.listen(arguments.host, arguments.port)
        service.deploy(settings)
        console.say(ready_message(settings, arguments.host, arguments.port, has_keys))
        service.watch()

    return supervise(start_and_serve, arguments.verbose, is_local=True)


def settings_for(arguments: argparse.Namespace, cpu_model: str, gpu_model: str) -> "Settings":
    """Turns the command's flags into settings, or raises ValueError with a one-line message.

    `cpu_model` and `gpu_model` are the defaults for a command that names no model.
    """
    from pydantic import ValidationError
    from vllm.platforms import current_platform

    from deployments.config import Settings

    model = {
        "model": arguments.model or gpu_model,
        "resources": {"num_cpus": 0},
        # With -1, vLLM takes the longest context that fits in memory.
        "engine": {"max_model_len": -1} | dict(arguments.engine),
        "adapters": dict(arguments.adapter),
        "tool_syntax": arguments.tool_syntax,
    }
    if current_platform.is_cpu():
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
        model["model"] = arguments.model or cpu_model
        model["engine"] = _CPU_ENGINE_DEFAULTS | model["engine"]
        model["resources"]["num_gpus"] = 0
    ingress = {
        "num_cpus": 0,
        "unknown_fields": arguments.unknown_fields,
        "playground": not arguments.no_playground,
        "stored_responses": {"enabled": not arguments.no_stored_responses},
        "images": {"hosts": arguments.image_host},
        "traces": {"endpoint": arguments.otlp_endpoint} if arguments.otlp_endpoint else None,
    }
    access = {"api_key_file": arguments.api_key_file, "allow_anonymous": arguments.allow_anonymous}
    try:
        return Settings.model_validate({"models": [model], "ingress": ingress} | access)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(step for step in first["loc"] if isinstance(step, str))
        detail = first["msg"].removeprefix("Value error, ")
        message = f"{key.removeprefix('models.')}: {detail}" if key else detail
        raise ValueError(message) from None


def ready_message(settings: "Settings", host: str, port: int, has_keys: bool) -> str:
    """Returns the text that announces the running server, with a request to try."""
    url = url_of(host, port)
    properties = {"city": {"type": "string"}, "country": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    body = {
        "model": settings.models[0].name,
        "messages": [{"role": "user", "content": "Where is the Eiffel Tower?"}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "place", "schema": schema},
        },
    }
    key_header = ' -H "Authorization: Bearer $KEY"' if has_keys else ""
    endpoint = shlex.quote(f"{url}/v1/chat/completions")
    request = f"curl {endpoint}{key_header} -d {shlex.quote(json.dumps(body))}"
    playground = f"The playground is at {url}/playground\n" if settings.ingress.playground else ""
    return f"\nReady at {url}/v1\n{playground}Ctrl-C stops it. Try:\n\n{request}\n"
