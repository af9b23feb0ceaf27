"""Saying when an agent is being downloaded, which npx and uvx do in silence."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from acpq.config.agents import AgentCommand
from acpq.config.home import Home
from acpq.util.ids import derived_id
from acpq_worker.agents.process import AgentProcess
from acpq_worker.jobs.attempt import Attempt


@contextmanager
def announcing_download(
    home: Home, launch: AgentCommand, process: AgentProcess, attempt: Attempt
) -> Iterator[None]:
    """Around the wait for a process to start. A file marks each version that has started once."""
    is_needed = launch.download and not process.ready.is_set()
    mark = home.directory("downloaded") / derived_id(launch.download or "") if is_needed else None
    if mark and not mark.exists():
        message = f"downloading {launch.download} with {launch.argv[0]}, which can take minutes"
        attempt.notice(message, "download")
    yield
    if mark and process.hello:
        with suppress(OSError):
            mark.touch()
