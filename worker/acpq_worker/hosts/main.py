"""A flow host: `python -m acpq_worker.hosts.main BUNDLE_DIRECTORY ENTRY VARIABLE`."""

import os
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from io import TextIOWrapper
from pathlib import Path
from types import FrameType

import msgspec

from acpq.errors import AcpqError, CommandError, ConflictError, FinalError, FlowError
from acpq.flows.backlog import BacklogRequest
from acpq.flows.compile import flows_by_key
from acpq.flows.context import Context
from acpq.flows.flow import Flow
from acpq.flows.live_output import SecretFilter
from acpq.flows.loading import describe, import_flow_file, user_frames, user_stack
from acpq.wire.outcomes import Failure
from acpq.wire.pushes import PullResult, PushResult
from acpq.wire.values import Blob, Value
from acpq_worker.hosts.nodes import WrongShapeError, keys_of, locate, perform
from acpq_worker.hosts.protocol import (
    END_OF_LOG,
    WHERE_SIGNAL,
    ApplyWorktrees,
    DiffWorktrees,
    FetchBlob,
    FunctionRaised,
    FunctionReturned,
    HostRequest,
    HostResponse,
    PullBranch,
    PushWorktree,
    WorktreeReply,
    WorktreeRequest,
)

_DETAIL_CHARACTERS = 4000


class FlowServer:
    def __init__(self, entry: Path, variable: str) -> None:
        self._entry = entry
        self._variable = variable
        self._flows: dict[str, Flow] = {}
        self._fetch_blob = lru_cache(8)(self._ask_for)
        # The pipes move out of the way, so that nothing the user's code reads or prints meets them.
        self._requests = os.fdopen(os.dup(0), "rb")
        self._responses = os.fdopen(os.dup(1), "wb")
        self._log = os.dup(2)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for stream in (sys.stdout, sys.stderr):
            assert isinstance(stream, TextIOWrapper)
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)

    def serve(self) -> None:
        decoder, cwd = msgspec.json.Decoder(HostRequest), os.getcwd()
        signal.signal(WHERE_SIGNAL, self._tell_where)
        self._responses.write(b"ready\n")
        self._responses.flush()
        while line := self._requests.readline():
            response = self._respond(decoder.decode(line), cwd)
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os.write(self._log, END_OF_LOG)
            self._send(response)

    def _respond(self, request: HostRequest, cwd: str) -> HostResponse:
        try:
            # An earlier function may have changed directory, or the directory may be a new one.
            os.chdir(cwd)
            if not self._flows:
                self._flows = flows_by_key(getattr(import_flow_file(self._entry), self._variable))
            flow, ctx = (
                self._flows[request.graph],
                Context(request.context_data, self._fetch, self),
            )
            if request.action in ("locate_node", "locate_branch"):
                return FunctionReturned(msgspec.Raw(locate(flow, request, ctx)))
            if request.action == "keys":
                return FunctionReturned(msgspec.Raw(keys_of(flow, request)))
            return FunctionReturned(msgspec.Raw(perform(flow.nodes[request.node], request, ctx)))
        except WrongShapeError as error:
            return FunctionRaised(Failure(error.code, str(error)))
        except BaseException as error:
            return FunctionRaised(_failure(error))

    def _tell_where(self, _: int, frame: FrameType | None) -> None:
        self._send(FunctionRaised(Failure("timeout", "", user_stack(frame) or None)))

    def _fetch(self, value: Value) -> bytes:
        return value.encode() if isinstance(value, str) else self._fetch_blob(value)

    def _ask_for(self, blob: Blob) -> bytes:
        self._send(FetchBlob(blob))
        return self._requests.readline()

    def apply(self, items: list[str]) -> list[str]:
        return self._ask_worker(ApplyWorktrees(items)).files

    def diff(self, items: list[str]) -> str:
        return self._ask_worker(DiffWorktrees(items)).patch

    def push(
        self, item: str | None, branch: str | None, message: str | None, is_local: bool
    ) -> PushResult:
        pushed = self._ask_worker(PushWorktree(item, branch, message, is_local)).pushed
        assert pushed is not None
        return pushed

    def pull(self, branch: str) -> PullResult:
        pulled = self._ask_worker(PullBranch(branch)).pulled
        assert pulled is not None
        return pulled

    def act_on_ticket(self, request: BacklogRequest) -> object:
        return self._ask_worker(request).about_ticket

    def _ask_worker(self, request: WorktreeRequest) -> WorktreeReply:
        self._send(request)
        reply = msgspec.json.decode(self._requests.readline(), type=WorktreeReply)
        if reply.conflicts is not None:
            raise ConflictError(reply.conflicts)
        if reply.error:
            raise (FinalError if reply.is_final else AcpqError)(reply.error)
        return reply

    def _send(self, response: HostResponse) -> None:
        self._responses.write(msgspec.json.encode(response) + b"\n")
        self._responses.flush()


def _failure(error: BaseException) -> Failure:
    frames = (isinstance(error, FlowError) and error.frames) or user_frames(error)
    if isinstance(error, CommandError):
        code = "timeout" if error.result.timed_out else "command"
        output = SecretFilter(os.environ).redact(error.result.combined_output)[-_DETAIL_CHARACTERS:]
        return Failure(code, describe(error), f"{frames}\n{output}".strip() or None)
    if isinstance(error, FinalError):
        return Failure("final", describe(error))
    return Failure("callback", describe(error), frames or None)


def main() -> None:
    directory, entry, variable = sys.argv[1:]
    sys.argv[:] = [entry]
    sys.path.insert(0, directory)
    FlowServer(Path(directory, entry), variable).serve()


if __name__ == "__main__":
    main()
