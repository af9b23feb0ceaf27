"""The dashboard's HTTP server."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from acpq.cluster.local import write_state
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError, NotFoundError, UsageError
from acpq_cli.dashboard.api import DashboardApi, RequestBody, json_response, read_body
from acpq_cli.dashboard.control import SERVING, DashboardListener
from acpq_cli.dashboard.fleet import Fleet
from acpq_cli.dashboard.guard import HEADERS, Guard
from acpq_cli.dashboard.reconnecting import ReconnectingClient
from acpq_cli.dashboard.review_api import ReviewApi
from acpq_cli.dashboard.watches import RunWatches

STATIC = Path(__file__).with_name("static")

_SESSION = "/api/session"
_NO_ENTRY = "this needs the dashboard's token; open the link that `acpq dashboard status` prints"
_COOKIE_SECONDS = 400 * 86400  # The cookie is worthless anyway once this server has ended.
_MEDIA = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATUSES = {UsageError: 400, NotFoundError: 404, BrokerError: 503}


class Login(RequestBody):
    token: str


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles signals itself, to end the pages' streams too.


async def serve(
    claimed: DashboardListener, home: Home, cwd: Path, on_ready: Callable[[], None] = lambda: None
) -> None:
    """Until SIGINT or SIGTERM. Raises AcpqError if the cluster cannot be reached at first."""
    try:
        async with anyio.create_task_group() as tasks:
            await tasks.start((connection := ReconnectingClient(home)).run)
            tasks.start_soon((fleet := Fleet(connection)).run)
            api = DashboardApi(connection, fleet, RunWatches(connection, tasks), home, cwd)
            server = _Server(_config(_app(api, ReviewApi(connection), Guard(claimed.address))))
            with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
                async with anyio.create_task_group() as serving:
                    serving.start_soon(server.serve, [claimed.listener])
                    write_state(claimed.lock, SERVING)
                    on_ready()
                    await anext(signals)
                    api.is_closing = server.should_exit = True
            tasks.cancel_scope.cancel()
    except* AcpqError as errors:
        raise errors.exceptions[0] from None


def _config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )


def _app(api: DashboardApi, review: ReviewApi, guard: Guard) -> ASGIApp:
    # Read once, so that an upgrade on disk cannot pair a new page with this server.
    files = {
        path.relative_to(STATIC).as_posix(): path.read_bytes()
        for path in STATIC.rglob("*")
        if path.suffix in _MEDIA
    }

    async def page(request: Request) -> Response:
        # Without the cookie it is the same empty page, whose script presents the token.
        status = 200 if guard.has_cookie(request.cookies) else 401
        return Response(files["index.html"], status, media_type="text/html")

    async def static(request: Request) -> Response:
        if (name := request.path_params["name"]) not in files:
            raise HTTPException(404)
        return Response(files[name], media_type=_MEDIA[Path(name).suffix])

    async def log_in(request: Request) -> Response:
        if not guard.is_token((await read_body(request, Login)).token):
            raise HTTPException(401, _NO_ENTRY)
        response = json_response({"key": guard.key})
        response.set_cookie(
            guard.cookie_name, guard.cookie, _COOKIE_SECONDS, httponly=True, samesite="strict"
        )
        return response

    routes = [
        Route("/", page),
        Route("/static/{name:path}", static),
        Route(_SESSION, log_in, methods=["POST"]),
        *api.routes(review.handlers()),
    ]
    errors = (AcpqError, HTTPException, ClientDisconnect, Exception)
    return _guarded(
        Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _explain)), guard
    )


def _guarded(app: ASGIApp, guard: Guard) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        request, path, answer = Request(scope), scope["path"], app
        is_public = path in ("/", _SESSION) or path.startswith("/static/")
        if objection := guard.objection(request.headers, is_page=path == "/"):
            answer = json_response({"error": objection}, 403)
        elif not (
            is_public or (guard.has_cookie(request.cookies) and guard.has_key(request.headers))
        ):
            answer = json_response({"error": _NO_ENTRY}, 401)
        await answer(scope, receive, send_with_headers)

    return guarded


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code)
    if isinstance(error, AcpqError):
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
        return json_response({"error": str(error)}, status)
    return json_response({"error": f"a fault in acpq: {error!r}; please report it"}, 500)
