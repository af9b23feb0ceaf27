"""Starts the local cluster in the background."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence

from acpq.cluster.local import LocalClusterFiles, write_pid, write_state
from acpq.config.home import Home, cannot_write, write_private
from acpq.config.timing import duration_setting
from acpq.errors import AcpqError
from acpq_cli.local.binary import find_broker, least_version
from acpq_cli.local.supervisor import SupervisorSettings

NODE_ARGV = (sys.executable, "-P", "-m", "acpq_cli.local.node")

_DEFAULT_IDLE_SECONDS = 1800.0


def _spawn_supervisor(home: Home, settings: SupervisorSettings) -> str:
    """Wait until the supervisor closes its stderr, and return what it wrote there."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "acpq_cli.local.supervisor", home.path],
        input=json.dumps(settings),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        cwd="/",
        env={**os.environ, "ACPQ_HOME": str(home.path)},
        pass_fds=[settings.lock],
        start_new_session=True,
    ).stderr


def up(
    home: Home,
    worker_args: list[str],
    node_argv: Sequence[str] = NODE_ARGV,
    run_supervisor: Callable[[Home, SupervisorSettings], str] = _spawn_supervisor,
) -> bool:
    """Start the cluster and return once its broker listens. False if it was running already.

    With no worker flags, those given since the last `down` still hold. The node runs in `/`, so
    paths among them must be absolute.
    """
    files = LocalClusterFiles(home)
    with files.change.held():
        if files.wait_until_listening():
            return False
        files.read_record()  # Refuses a newer acpq's cluster before anything is touched.
        idle_seconds = _idle_seconds()
        binary, version = find_broker(least_version(files))
        files.stop_processes()
        argv = [*node_argv, *_remember(files, worker_args)]
        with files.supervisor.held() as lock:
            try:
                write_pid(lock, 0)
                write_state(lock, "starting")
            except OSError as error:
                raise cannot_write(files.supervisor.path, error) from error
            said = run_supervisor(
                home, SupervisorSettings(lock, str(binary), version, argv, idle_seconds)
            )
        if files.wait_until_listening():
            return True
    complaint = said.strip().rpartition("\n")[2]
    raise AcpqError(complaint or f"the local cluster stopped while starting; see {files.log}")


def _remember(files: LocalClusterFiles, worker_args: list[str]) -> list[str]:
    if worker_args:
        write_private(files.worker_args, json.dumps(worker_args).encode())
        return worker_args
    return remembered(files)


def remembered(files: LocalClusterFiles) -> list[str]:
    """The worker's flags, as given since the last `down`."""
    try:
        return [str(argument) for argument in json.loads(files.worker_args.read_bytes())]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError) as error:
        raise AcpqError(f"{files.worker_args} is damaged; run `acpq down` and retry") from error


def _idle_seconds() -> float:
    return duration_setting("ACPQ_IDLE_STOP", _DEFAULT_IDLE_SECONDS, least=0.1)
