"""`strictserve [MODEL]`: a private Ray cluster on this machine, for as long as the command runs."""

import argparse
import json
import logging
import os
import shlex
import signal
import socket
import sys
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deployments.children import kill_children
from deployments.local import local_environment

if TYPE_CHECKING:
    from deployments.config import Settings

_ON_CPU = {"dtype": "float32", "enforce_eager": True}


def launch(arguments: argparse.Namespace, cpu_model: str, gpu_model: str) -> int:
    if not find_spec("vllm"):
        return _fail("vLLM is missing. Install strictserve with its `cpu` or `gpu` extra.")
    try:
        family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
        socket.create_server((arguments.host, arguments.port), family=family).close()
    except (OSError, OverflowError) as error:
        return _fail(f"cannot listen on {arguments.host}:{arguments.port}: {error}")
    with tempfile.TemporaryDirectory(prefix="strictserve-") as home:
        os.environ.update(local_environment(Path(home)))
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "INFO" if arguments.verbose else "ERROR")
        try:
            _interrupt_on_signals(signal.default_int_handler)
            print("Starting Ray and vLLM. The first run downloads the model.", flush=True)
            _serve(_settings(arguments, cpu_model, gpu_model), arguments)
        except KeyboardInterrupt:
            print("\nStopped.")
        except (ValueError, RuntimeError) as error:
            return _fail(str(error))
        finally:
            _interrupt_on_signals(signal.SIG_IGN)
            kill_children()
    return 0


def _settings(arguments: argparse.Namespace, cpu_model: str, gpu_model: str) -> "Settings":
    from vllm.platforms import current_platform

    from deployments.config import Settings
    from deployments.ingress.keys import load_keys

    model: dict[str, Any] = {"model": arguments.model or gpu_model, "resources": {"num_cpus": 0}}
    model["engine"] = {"max_model_len": -1} | dict(arguments.engine)  # -1: as long as fits
    if current_platform.is_cpu():
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
        model |= {"model": arguments.model or cpu_model, "engine": _ON_CPU | model["engine"]}
        model["resources"]["num_gpus"] = 0
    settings = Settings.model_validate(
        {
            "models": [model],
            "ingress": {"num_cpus": 0},
            "api_key_file": arguments.api_key_file,
            "allow_anonymous": arguments.allow_anonymous,
        }
    )
    load_keys(settings, arguments.host)
    return settings


def _serve(settings: "Settings", arguments: argparse.Namespace) -> None:
    import ray
    from ray import serve

    from deployments.app import build
    from deployments.ingress.keys import load_keys

    model, is_ready = settings.models[0], threading.Event()
    threading.Thread(target=_show_progress, args=(model.name, is_ready), daemon=True).start()
    ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR)
    _interrupt_on_signals(signal.default_int_handler)  # Ray has put in handlers of its own
    if model.gpus > (gpus := ray.cluster_resources().get("GPU", 0)):
        raise ValueError(f"the model needs {model.gpus:g} GPUs, and this machine has {gpus:g}")
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    serve.run(build(settings))
    is_ready.set()
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    has_keys = bool(load_keys(settings, arguments.host))
    print(_welcome(f"http://{host}:{arguments.port}/v1", model.name, has_keys), flush=True)
    while True:
        signal.pause()


def _show_progress(name: str, is_ready: threading.Event) -> None:
    started = time.monotonic()
    while not is_ready.wait(5):
        print(f"Loading {name}: {time.monotonic() - started:.0f} s", flush=True)


def _welcome(url: str, model: str, has_keys: bool) -> str:
    properties = {"city": {"type": "string"}, "country": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "Where is the Eiffel Tower?"}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "place", "schema": schema},
        },
    }
    key = ' -H "Authorization: Bearer $KEY"' if has_keys else ""
    request = f"curl {url}/chat/completions{key} -d {shlex.quote(json.dumps(body))}"
    return f"\nReady at {url}. Ctrl-C stops it. Try:\n\n{request}\n"


def _interrupt_on_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def _fail(message: str) -> int:
    print(f"strictserve: {message}", file=sys.stderr)
    return 1
