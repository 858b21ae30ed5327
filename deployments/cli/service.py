"""Runs the service under a command: starts it, says why a start failed, and ends it."""

import os
import signal
import socket
import tempfile
import time
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from deployments.cli.console import Console
from deployments.cli.logs import REPLICA_LOGGING, Logs
from deployments.local import local_environment
from deployments.support.process_tree import kill_children

if TYPE_CHECKING:
    from deployments.config import ModelSettings, Settings


def supervise(work: Callable[[Console], None], verbose: bool, is_local: bool) -> int:
    """The exit status of work that goes on until a signal. Ray must not be imported before it."""
    console, failure = Console(), None
    if not verbose:
        console.mute_others()
    with tempfile.TemporaryDirectory(prefix="strictserve-") as home:
        if is_local:
            os.environ.update(local_environment(Path(home)))
        os.environ["RAY_SERVE_LOG_TO_STDERR"] = str(int(verbose))
        os.environ["RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT"] = "1"  # it counts for the first start
        try:
            on_signals(signal.default_int_handler)
            work(console)
        except KeyboardInterrupt:
            console.say("\nStopped.")
        except (ValueError, RuntimeError, OSError) as error:
            failure = str(error)
        except Exception:
            failure = traceback.format_exc().rstrip()
        finally:
            on_signals(signal.SIG_IGN)
            console.mute_others()  # Ray would report each process that we end
            kill_children()
    if failure is None:
        return 0
    console.complain(f"strictserve: {failure}")
    return 1


def on_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def check_model(model: str | None) -> None:
    if model and model.startswith(("/", ".")) and not Path(model).exists():
        raise RuntimeError(f"there is no model at {model}")
    if not find_spec("vllm"):
        raise RuntimeError("vLLM is missing. Install strictserve with its `cpu` or `gpu` extra.")


def check_port(host: str, port: int) -> int:
    """Returns the port, which for 0 is one that is free."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            return listener.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise RuntimeError(f"cannot listen on {host}:{port}: {error}") from None


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # browsers refuse the wildcards
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Service:
    """One Serve application, on the cluster at `address`, or on a new one if that is `local`."""

    def __init__(
        self, console: Console, verbose: bool, address: str, name: str = "default"
    ) -> None:
        import ray

        self._console, self._verbose, self._name = console, verbose, name
        cluster = ray.init(address=address, include_dashboard=False, log_to_driver=verbose)
        on_signals(signal.default_int_handler)  # Ray has put in handlers of its own
        self._logs = Logs(Path(cluster.address_info["session_dir"], "logs"), name)

    def check_gpus(self, model: "ModelSettings") -> None:
        import ray

        if model.gpus > (gpus := ray.cluster_resources().get("GPU", 0)):
            raise ValueError(f"the model needs {model.gpus:g} GPUs, and this machine has {gpus:g}")

    def listen(self, host: str, port: int) -> None:
        from ray import serve

        serve.start(http_options={"host": host, "port": port})

    def deploy(self, settings: "Settings", route_prefix: str = "/") -> None:
        from ray import serve

        from deployments.app import build

        say, model = self._console.say, settings.models[0].name
        say(f"The logs are in {self._logs.folder}")
        say(f"Loading {model}. A model that is not on this machine is downloaded first.")
        try:
            with self._console.reminding("Still loading"):
                serve.run(
                    build(settings),
                    name=self._name,
                    route_prefix=route_prefix,
                    logging_config=REPLICA_LOGGING,
                )
        except RuntimeError as error:
            cause = self._logs.cause_of(self._failure() or str(error))
            raise RuntimeError(f"the start failed. {cause}") from None
        finally:
            self._show_warnings()

    def watch(self) -> NoReturn:
        while True:
            time.sleep(1)
            self._show_warnings()

    def _show_warnings(self) -> None:
        for warning in () if self._verbose else self._logs.new_warnings():
            self._console.complain(warning)

    def _failure(self) -> str | None:
        """Serve's report on the deployment that could not start."""
        from ray import serve

        application = serve.status().applications.get(self._name)
        parts = application.deployments.values() if application else ()
        return next((part.message for part in parts if part.status == "DEPLOY_FAILED"), None)
