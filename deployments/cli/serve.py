"""`strictserve [MODEL]`: a private Ray cluster on this machine, for as long as the command runs."""

import argparse
import json
import os
import shlex
import signal
import socket
import tempfile
import time
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from deployments.children import kill_children
from deployments.cli.console import Console
from deployments.cli.logs import REPLICA_LOGGING, Logs
from deployments.local import local_environment

if TYPE_CHECKING:
    from deployments.config import Settings

_ON_CPU = {"dtype": "float32", "enforce_eager": True}


def launch(arguments: argparse.Namespace, cpu_model: str, gpu_model: str) -> int:
    console, failure = Console(), None
    if not arguments.verbose:
        console.mute_others()
    with tempfile.TemporaryDirectory(prefix="strictserve-") as home:
        os.environ.update(local_environment(Path(home)))
        os.environ["RAY_SERVE_LOG_TO_STDERR"] = str(int(arguments.verbose))
        os.environ["RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT"] = "1"  # it counts for the first start
        try:
            _interrupt_on_signals(signal.default_int_handler)
            _check_machine(arguments.host, arguments.port, arguments.model)
            console.say("Starting Ray and vLLM.")
            _serve(settings_for(arguments, cpu_model, gpu_model), arguments, console)
        except KeyboardInterrupt:
            console.say("\nStopped.")
        except (ValueError, RuntimeError, OSError) as error:
            failure = str(error)
        except Exception:
            failure = traceback.format_exc().rstrip()
        finally:
            _interrupt_on_signals(signal.SIG_IGN)
            console.mute_others()  # Ray would report each process that we end
            kill_children()
    if failure is None:
        return 0
    console.complain(f"strictserve: {failure}")
    return 1


def _check_machine(host: str, port: int, model: str | None) -> None:
    if model and model.startswith(("/", ".")) and not Path(model).exists():
        raise RuntimeError(f"there is no model at {model}")
    if not find_spec("vllm"):
        raise RuntimeError("vLLM is missing. Install strictserve with its `cpu` or `gpu` extra.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise RuntimeError(f"cannot listen on {host}:{port}: {error}") from None


def settings_for(arguments: argparse.Namespace, cpu_model: str, gpu_model: str) -> "Settings":
    from vllm.platforms import current_platform

    from deployments.config import Settings

    model = {
        "model": arguments.model or gpu_model,
        "resources": {"num_cpus": 0},
        "engine": {"max_model_len": -1} | dict(arguments.engine),  # -1: as long as fits
        "adapters": dict(arguments.adapter),
        "tool_syntax": arguments.tool_syntax,
    }
    if current_platform.is_cpu():
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
        model |= {"model": arguments.model or cpu_model, "engine": _ON_CPU | model["engine"]}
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
        raise ValueError(f"{key.removeprefix('models.')}: {detail}".removeprefix(": ")) from None


def _serve(settings: "Settings", arguments: argparse.Namespace, console: Console) -> None:
    import ray
    from ray import serve

    from deployments.app import build
    from deployments.ingress.keys import load_keys

    model, has_keys = settings.models[0], bool(load_keys(settings, arguments.host))
    cluster = ray.init(address="local", include_dashboard=False, log_to_driver=arguments.verbose)
    _interrupt_on_signals(signal.default_int_handler)  # Ray has put in handlers of its own
    if model.gpus > (gpus := ray.cluster_resources().get("GPU", 0)):
        raise ValueError(f"the model needs {model.gpus:g} GPUs, and this machine has {gpus:g}")
    logs = Logs(Path(cluster.address_info["session_dir"], "logs"))

    def show_warnings() -> None:
        for warning in () if arguments.verbose else logs.new_warnings():
            console.complain(warning)

    console.say(f"The logs are in {logs.folder}")
    console.say(f"Loading {model.name}. A model that is not on this machine is downloaded first.")
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    try:
        with console.reminding("Still loading"):
            serve.run(build(settings), logging_config=REPLICA_LOGGING)
    except RuntimeError as error:
        raise RuntimeError(f"the start failed. {logs.cause_of(_failure() or str(error))}") from None
    finally:
        show_warnings()
    console.say(welcome(settings, arguments.host, arguments.port, has_keys))
    while True:
        time.sleep(1)
        show_warnings()


def _failure() -> str | None:
    """Serve's report on the deployment that could not start."""
    from ray import serve

    applications = serve.status().applications.values()
    parts = (part for each in applications for part in each.deployments.values())
    return next((part.message for part in parts if part.status == "DEPLOY_FAILED"), None)


def welcome(settings: "Settings", host: str, port: int, has_keys: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # browsers refuse the wildcards
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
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
    key = ' -H "Authorization: Bearer $KEY"' if has_keys else ""
    endpoint = shlex.quote(f"{url}/v1/chat/completions")
    request = f"curl {endpoint}{key} -d {shlex.quote(json.dumps(body))}"
    playground = f"The playground is at {url}/playground\n" if settings.ingress.playground else ""
    return f"\nReady at {url}/v1\n{playground}Ctrl-C stops it. Try:\n\n{request}\n"


def _interrupt_on_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)
