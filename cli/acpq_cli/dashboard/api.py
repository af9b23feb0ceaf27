"""The dashboard's HTTP API."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import anyio
import anyio.to_thread
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from acpq.client.runs.handle import RunHandle
from acpq.config.agents import ALIASES, agent_names, canonical
from acpq.config.home import Home
from acpq.config.options import RunOptions
from acpq.config.settings import load_settings
from acpq.errors import NotFoundError, UsageError
from acpq.presets.loading.sources import available
from acpq.util.ids import retry_id
from acpq.util.limits import MIB
from acpq.wire.graph import PermissionMode, SandboxMode
from acpq_cli.dashboard.fleet import Fleet, waiting_count
from acpq_cli.dashboard.reconnecting import AWAY, ReconnectingClient
from acpq_cli.dashboard.repeats import FirstAnswers, request_key
from acpq_cli.dashboard.transcript import with_markup
from acpq_cli.dashboard.watches import RunWatches

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0)]
RouteHandler = Callable[[Request], Awaitable[object]]

BODY_BYTES = MIB
_PATCH_BYTES = MIB // 2
_TICK_SECONDS = 0.1
_PULSE_SECONDS = 5.0


class RequestBody(msgspec.Struct, forbid_unknown_fields=True):
    pass


class StartRequest(RequestBody):
    prompt: str
    preset: str | None = None
    agent: str | None = None
    cwd: str | None = None
    permissions: PermissionMode | None = None
    worktree: bool | None = None
    budget: float | None = None
    base: str | None = None
    setup: str | None = None
    pool: str | None = None
    workspace: str | None = None
    repo: str | None = None
    ship: bool | None = None
    sandbox: SandboxMode | None = None
    key: str | None = None  # so that a form that is sent twice is paid for once


class AnswerRequest(RequestBody):
    verdict: Literal["allow", "deny"] | None = None
    value: str | None = None


class GuidanceRequest(RequestBody):
    text: str
    interrupt: bool = False


class SearchQuery(RequestBody):
    words: str = ""
    status: str = ""
    limit: Count = 50


class PageQuery(RequestBody):
    since: Count = 0
    before: Count | None = None


class DashboardApi:
    def __init__(
        self,
        connection: ReconnectingClient,
        fleet: Fleet,
        watches: RunWatches,
        home: Home,
        cwd: Path,
    ):
        self.is_closing = False
        self._connection = connection
        self._fleet = fleet
        self._watches = watches
        self._home = home
        self._cwd = cwd
        self._first_answers = FirstAnswers()

    def routes(self, others: Mapping[str, RouteHandler]) -> list[Route]:
        handlers = {
            **others,
            "GET /api/choices": self._choices,
            "GET /api/waiting": self._waiting,
            "GET /api/workers": self._workers,
            "GET /api/runs": self._search,
            "POST /api/runs": self._start,
            "GET /api/runs/{run}": self._show,
            "GET /api/runs/{run}/steps/{step:int}": self._transcript,
            "GET /api/runs/{run}/diff": self._diff,
            "POST /api/runs/{run}/cancel": self._cancel,
            "POST /api/runs/{run}/retry": self._retry,
            "POST /api/runs/{run}/guide": self._guide,
            "POST /api/approvals/{approval}": lambda request: self._first_answers.once(
                request, lambda: self._answer(request)
            ),
            "GET /api/loops/{loop}/history": self._history,
            "GET /api/loops/{loop}/items": self._items,
            "POST /api/loops/{loop}/{action}": self._control_loop,
        }
        return [Route("/api/live", self._live)] + [
            Route(line.split()[1], self._as_endpoint(handler), methods=line.split()[:1])
            for line, handler in handlers.items()
        ]

    def _as_endpoint(self, handler: RouteHandler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            response = json_response(await handler(request))
            if request.method == "POST":
                self._fleet.refresh()
            return response

        return endpoint

    async def _live(self, request: Request) -> Response:
        events = self._event_stream(request.query_params.get("run"))
        return StreamingResponse(events, media_type="text/event-stream")

    async def _event_stream(self, run_id: str | None) -> AsyncIterator[bytes]:
        """Server-sent events: each topic is sent when it differs from what this page last got."""
        told: dict[str, bytes] = {}
        cursor, encode = 0, msgspec.json.encode
        while not self.is_closing:
            self._fleet.want()
            problem = self._fleet.problem if self._connection.is_connected else AWAY
            # The pulse lets the page tell a quiet connection from a dead one.
            pulse = {"problem": problem, "pulse": time.monotonic() // _PULSE_SECONDS}
            topics = {"link": encode(pulse), "fleet": self._fleet.json}
            if run_id and (watch := self._watches.want(run_id)).facts:
                if watch.timeline.cursor > cursor:
                    topics["steps"] = encode(watch.timeline.changed(cursor))
                    cursor = watch.timeline.cursor
                topics["run"] = encode(watch.facts)
            elif run_id and watch.missing:
                self._fleet.runs.forget(run_id)
                topics["run"] = encode({"missing": watch.missing})
            for topic, data in topics.items():
                if data and data != told.get(topic):
                    told[topic] = data
                    yield b"event: %s\ndata: %s\n\n" % (topic.encode(), data)
            await anyio.sleep(_TICK_SECONDS)

    async def _choices(self, request: Request) -> object:
        settings = load_settings(self._home, self._cwd).settings
        return {
            "cwd": str(self._cwd),
            "agent": canonical(settings.default_agent, settings.agents),
            "agents": sorted(agent_names(settings.agents) - ALIASES.keys() | {*settings.agents}),
            "presets": sorted(available(self._home, self._cwd)),
        }

    async def _waiting(self, request: Request) -> object:
        client = self._connection.client
        return waiting_count(await client.approvals.list(), await client.condition())

    async def _workers(self, request: Request) -> object:
        search = read_query(request, SearchQuery)
        return self._fleet.find_workers(search.words, search.limit)

    async def _search(self, request: Request) -> object:
        search = read_query(request, SearchQuery)
        return self._fleet.runs.search(search.words, search.status.split(), search.limit)

    async def _start(self, request: Request) -> object:
        start, client = await read_body(request, StartRequest), self._connection.client
        if not start.prompt.strip():
            raise UsageError("the prompt is empty; say what to do")
        if "\0" in "".join(map(str, msgspec.structs.astuple(start)[1:])):
            raise UsageError("a name holds a NUL character; take it out")
        options = RunOptions(
            agent=start.agent,
            cwd=self._directory_for(start),
            base=start.base,
            setup=start.setup,
            sandbox=start.sandbox,
            pool=start.pool,
            workspace=start.workspace,
            repo=start.repo,
            ship=start.ship,
            permissions=start.permissions,
            worktree=start.worktree,
            budget=start.budget,
            key=start.key,
            interactive=True,
        )
        if start.preset:
            handle = await client.presets.run(start.preset, start.prompt, **options)
        else:
            handle = await client.exec(start.prompt, **options)
        return {"runId": handle.run_id}

    def _directory_for(self, start: StartRequest) -> str | Path | None:
        is_elsewhere = start.workspace or start.repo or (start.pool and not start.ship)
        if is_elsewhere or (start.cwd or "").startswith("~"):
            return start.cwd
        return self._cwd / (start.cwd or "")

    async def _show(self, request: Request) -> object:
        return await (await self._run(request)).show(steps=False)

    async def _transcript(self, request: Request) -> object:
        page, index = read_query(request, PageQuery), request.path_params["step"]
        timeline = self._watches.want(request.path_params["run"]).timeline
        if index >= len(timeline.steps):
            raise NotFoundError(f"the run has no step {index}, or it is not read yet; reload")
        transcript = timeline.transcripts[index]
        version, blocks = transcript.version, transcript.page(page.since, page.before)
        return {"version": version, "blocks": await anyio.to_thread.run_sync(with_markup, blocks)}

    async def _diff(self, request: Request) -> object:
        diffs = await (await self._run(request)).diff(*request.query_params.getlist("item"))
        patch = b"".join(diff.patch for diff in diffs)
        shown = patch[:_PATCH_BYTES].decode(errors="replace")
        return {"patch": shown, "isCut": len(patch) > _PATCH_BYTES}

    async def _cancel(self, request: Request) -> object:
        return {"changed": await (await self._run(request)).cancel()}

    async def _retry(self, request: Request) -> object:
        client, earlier = self._connection.client, (await self._run(request)).run_id
        try:
            retry = await client.retry(earlier, interactive=True)
        except UsageError:
            with suppress(NotFoundError):  # A run has one retry, and a repeat leads to that.
                return {"runId": (await client.run(retry_id(earlier))).run_id, "differences": []}
            raise
        return {"runId": retry.run_id, "differences": retry.differences}

    async def _guide(self, request: Request) -> object:
        guidance = await read_body(request, GuidanceRequest)
        loop = await self._connection.client.presets.get(await self._run(request))
        await loop.guide(guidance.text, interrupt=guidance.interrupt, key=request_key(request))
        return {}

    async def _answer(self, request: Request) -> object:
        answer, client = await read_body(request, AnswerRequest), self._connection.client
        if (answer.verdict is None) == (answer.value is None):
            raise UsageError("an answer is a verdict or a value; give one of them")
        approval = await client.approvals.get(request.path_params["approval"])
        if answer.value is not None:
            await client.approvals.answer_text(approval, answer.value)
        elif answer.verdict == "allow":
            await client.approvals.allow(approval)
        else:
            await client.approvals.deny(approval)
        return {}

    async def _history(self, request: Request) -> object:
        loop = await self._connection.client.loops.get(request.path_params["loop"])
        return await loop.history(read_query(request, SearchQuery).limit)

    async def _items(self, request: Request) -> object:
        loop = await self._connection.client.loops.get(request.path_params["loop"])
        return await loop.items(read_query(request, SearchQuery).limit)

    async def _control_loop(self, request: Request) -> object:
        loop = await self._connection.client.loops.get(request.path_params["loop"])
        match request.path_params["action"]:
            case "pause":
                return {"changed": await loop.pause()}
            case "resume":
                return {"changed": await loop.resume()}
            case "trigger":
                return await loop.trigger(key=request_key(request))
        raise NotFoundError("a loop has no such action; choose from pause, resume, trigger")

    async def _run(self, request: Request) -> RunHandle:
        return await self._connection.client.run(request.path_params["run"])


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def read_body(request: Request, kind: type[T]) -> T:
    body = bytearray()
    async for chunk in request.stream():
        if len(body := body + chunk) > BODY_BYTES:
            raise HTTPException(413, "the request is over 1 MiB; send less, or use the command")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"the request is malformed ({error}); mend it") from None


def read_query(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"the query is malformed ({error}); mend it") from None
