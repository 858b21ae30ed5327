"""Starts and stops the service for a command, and explains a start that fails."""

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
from deployments.cli.logs import REPLICA_LOGGING_CONFIG, RayLogs
from deployments.local import local_environment
from deployments.support.process_tree import kill_children

if TYPE_CHECKING:
    from deployments.config import ModelSettings, Settings


def supervise(work: Callable[[Console], None], verbose: bool, is_local: bool) -> int:
    """Runs `work` until it fails or a signal arrives, then kills every child process.

    Returns the exit status. `is_local` says that `work` starts a private Ray cluster. Ray must not
    have been imported yet, because it reads the variables that are set here on import.
    """
    console, failure = Console(), None
    if not verbose:
        console.mute_other_output()
    with tempfile.TemporaryDirectory(prefix="strictserve-") as home:
        if is_local:
            os.environ.update(local_environment(Path(home)))
        os.environ["RAY_SERVE_LOG_TO_STDERR"] = "1" if verbose else "0"
        # Report a failed start without retrying it. Serve applies this only to the first start.
        os.environ["RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT"] = "1"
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
            console.mute_other_output()  # Ray would report the death of each process that we kill.
            kill_children()
    if failure is None:
        return 0
    console.print_error(f"strictserve: {failure}")
    return 1


def on_signals(handler: Any) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, handler)


def check_model(model: str | None) -> None:
    """Fails early, before Ray starts, if the model is a missing path or vLLM is not installed."""
    if model and model.startswith(("/", ".")) and not Path(model).exists():
        raise RuntimeError(f"there is no model at {model}")
    if not find_spec("vllm"):
        raise RuntimeError("vLLM is missing. Install strictserve with its `cpu` or `gpu` extra.")


def check_port(host: str, port: int) -> int:
    """Checks that the port is free, and returns it. Given 0, it picks a free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            return listener.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise RuntimeError(f"cannot listen on {host}:{port}: {error}") from None


def url_of(host: str, port: int) -> str:
    """Returns the server's URL. A wildcard host becomes loopback, as browsers refuse wildcards."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Service:
    """One Serve application that a command deploys.

    The constructor connects to the Ray cluster at `address`, or starts one if that is `local`.
    """

    def __init__(
        self, console: Console, verbose: bool, address: str, name: str = "default"
    ) -> None:
        import ray

        self._console, self._verbose, self._name = console, verbose, name
        cluster = ray.init(address=address, include_dashboard=False, log_to_driver=verbose)
        on_signals(signal.default_int_handler)  # `ray.init` has installed its own handlers.
        self._logs = RayLogs(Path(cluster.address_info["session_dir"], "logs"), name)

    def check_gpus(self, model: "ModelSettings") -> None:
        import ray

        if model.gpus > (gpus := ray.cluster_resources().get("GPU", 0)):
            raise ValueError(f"the model needs {model.gpus:g} GPUs, and this machine has {gpus:g}")

    def listen(self, host: str, port: int) -> None:
        from ray import serve

        serve.start(http_options={"host": host, "port": port})

    def deploy(self, settings: "Settings", route_prefix: str = "/") -> None:
        """Deploys the application and waits until it runs. Raises RuntimeError with the cause."""
        from ray import serve

        from deployments.app import build

        console, model = self._console, settings.models[0].name
        console.say(f"The logs are in {self._logs.folder}")
        console.say(f"Loading {model}. A model that is not on this machine is downloaded first.")
        try:
            with console.periodic_reminder("Still loading"):
                serve.run(
                    build(settings),
                    name=self._name,
                    route_prefix=route_prefix,
                    logging_config=REPLICA_LOGGING_CONFIG,
                )
        except RuntimeError as error:
            cause = self._logs.explain_failure(self._failed_deployment_report() or str(error))
            raise RuntimeError(f"the start failed. {cause}") from None
        finally:
            self._show_new_warnings()

    def watch(self) -> NoReturn:
        """Prints the replicas' warnings as they come, until a signal interrupts it."""
        while True:
            time.sleep(1)
            self._show_new_warnings()

    def _show_new_warnings(self) -> None:
        if self._verbose:  # Ray then prints the replicas' logs itself.
            return
        for warning in self._logs.new_warnings():
            self._console.print_error(warning)

    def _failed_deployment_report(self) -> str | None:
        """Returns Serve's report on the deployment that could not start, if there is one."""
        from ray import serve

        application = serve.status().applications.get(self._name)
        deployments = application.deployments.values() if application else ()
        return next((each.message for each in deployments if each.status == "DEPLOY_FAILED"), None)
