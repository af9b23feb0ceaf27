"""One run's Node process."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from acpq.flows.javascript import DIRECTORY
from acpq.wire.graph import FlowCode
from acpq.wire.values import Value
from acpq_worker.hosts.host import FlowHost, FlowHostKey
from acpq_worker.hosts.protocol import WHERE_SIGNAL, FunctionRaised, FunctionReturned
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Child
from acpq_worker.sandbox.confinement import program_pid

# Node cannot move its own descriptors, and the flow must not read or write the worker's pipes.
_MOVE_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
# A little longer than the host gives a callback to tidy up.
_ABORT_SECONDS = 2.5


def host_command(job_env: JobEnvironment, bundle: Path, code: FlowCode) -> list[str]:
    from acpq.flows.javascript.programs import find_node

    node = find_node(job_env.variables.get("PATH"))
    scripts = Path(__file__).with_name("main.mjs"), DIRECTORY / "loading.mjs"
    paths = *scripts, bundle, Path(code.origin, code.entry)
    return ["/bin/sh", "-c", _MOVE_PIPES, "sh", node, *map(str, paths)]


class NodeHost(FlowHost):
    start_failure = "Node could not start the flow's host; check that it is version 18 or later"

    def __init__(self, key: FlowHostKey, child: Child) -> None:
        super().__init__(key, child)
        self.steps_told = 0
        self.state: Value | None = None  # what the module's variables hold, as it was saved
        self.is_irreplaceable = False  # that state could not be put back in another process

    async def abort(self, attempt: Attempt) -> FunctionReturned | FunctionRaised | None:
        """Fire the `signal` of the callback under way. None if the host does not answer in time."""
        number = WHERE_SIGNAL if attempt.interruption is None else signal.SIGINT
        self._attempt = attempt
        with (
            anyio.move_on_after(_ABORT_SECONDS, shield=True),
            suppress(OSError, anyio.IncompleteRead, anyio.ClosedResourceError, msgspec.DecodeError),
        ):
            if self.child.returncode is None:
                os.kill(program_pid(self.child.pid, self.key.confinement), number)
                if isinstance(response := await self._receive(), FunctionReturned | FunctionRaised):
                    await self._log_ended.wait()
                    self._attempt = None
                    return response
        self._attempt = None
        return None
