"""One connection to the broker, with requests that outlast its restarts."""

import asyncio
import itertools
import logging
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, TypeVar

import anyio
import nats.errors
from nats.aio.msg import Msg

from acpq.bus.access import BrokerAddress
from acpq.bus.nats_client import MessageHandler, NatsClient
from acpq.errors import BrokerError
from acpq.util.ids import new_id

T = TypeVar("T")

NO_JETSTREAM = "JetStream does not answer"
REQUEST_SECONDS = 5.0
_CONNECT_SECONDS = 3
_RECONNECT_SECONDS = 0.1
_PING_SECONDS = 3
_ELECTION_SECONDS = 9.0
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.IGNORECASE)

log = logging.getLogger("acpq.bus")
# nats-py logs what it also hands to the error callback.
logging.getLogger("nats").addHandler(logging.NullHandler())


class UnavailableError(Exception):
    """The broker did not answer. The request may or may not have taken effect."""


class _Request(NamedTuple):
    subject: str
    deadline: float
    answer: asyncio.Future[Msg | None]


class Connection:
    def __init__(self, address: BrokerAddress, retry_for: float) -> None:
        self.address = address
        self.retry_for = retry_for
        self.inbox = f"{address.inboxes}.{new_id()}"
        self.on_change: set[Callable[[], None]] = set()
        self.diagnose: Callable[[], None] = lambda: None  # may raise the cause of an outage
        self._client = NatsClient()
        self._numbers = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._requests: dict[str, _Request] = {}  # by the subject of the reply, oldest first
        self._timer: asyncio.TimerHandle | None = None
        self._changed_at = 0.0
        self._last_error = ""
        self._refusal: BrokerError | None = None

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    @property
    def server_version(self) -> str:
        return str(self._client._server_info.get("version", ""))

    @property
    def is_clustered(self) -> bool:
        return "cluster" in self._client._server_info

    def new_subject(self) -> str:
        return f"{self.inbox}.own.{next(self._numbers)}"

    async def publish(
        self,
        subject: str,
        body: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Send, if connected, with no confirmation."""
        client, subject = self._client, self.address.local_subject(subject)
        with suppress(nats.errors.Error, OSError):
            if client.send_if_idle(subject, body, reply, headers):
                return
            if client.is_closed:
                cause = f"the broker at {self.address} closed the connection: {self._cause}"
                raise BrokerError(cause)
            if client.is_connected:
                await client.publish(subject, body, reply, headers)

    async def request(
        self, subject: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> bytes:
        """Send the request once. Wrap the call in `with_retries`."""
        reply = f"{self.inbox}.reply.{next(self._numbers)}"
        future, deadline = self._loop.create_future(), self._loop.time() + REQUEST_SECONDS
        self._requests[reply] = _Request(subject, deadline, future)
        self._timer = self._timer or self._loop.call_at(deadline, self._expire_requests)
        try:
            await self.publish(subject, body, reply, headers)
            answer = await future if self.is_connected else None
        finally:
            del self._requests[reply]
        if answer is None:
            raise UnavailableError(self._cause)
        if status_of(answer) == "503":
            raise UnavailableError(NO_JETSTREAM)
        return bytes(answer.data)

    def _expire_requests(self) -> None:
        """One timer serves all requests, since nearly all are answered long before it fires."""
        self._timer = None
        for request in self._requests.values():
            if request.deadline > self._loop.time():
                self._timer = self._loop.call_at(request.deadline, self._expire_requests)
                return
            _settle(request.answer, None)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat an attempt while the broker is unavailable, for up to `retry_for` seconds."""
        began, pause = time.monotonic(), 0.02
        while True:
            try:
                return await attempt()
            except UnavailableError as error:
                self.diagnose()
                if time.monotonic() > began + self.retry_for:
                    raise self.lost(str(error)) from error
                await self._switch_broker_if_stuck(began)
            await anyio.sleep(pause)
            pause = min(pause * 2, 0.2)

    async def _switch_broker_if_stuck(self, failing_since: float) -> None:
        """Switch brokers. A broker cut off from its peers answers pings but no requests."""
        stuck_for = time.monotonic() - max(failing_since, self._changed_at)
        if self.is_clustered and self.is_connected and stuck_for > _ELECTION_SECONDS:
            self._changed_at = time.monotonic()
            self._client.options["dont_randomize"] = True  # Try the current broker last.
            await self._client.force_reconnect()

    def lost(self, cause: str) -> BrokerError:
        if cause == NO_JETSTREAM and self.is_clustered:
            cause = "no leader; a majority of the brokers must be up, with JetStream"
        if cause == NO_JETSTREAM:
            return BrokerError(
                f"the broker at {self.address} has no JetStream; start nats-server with -js, "
                "or if its disk is full, free some space and restart it"
            )
        return BrokerError(
            f"lost the broker at {self.address} ({cause}); "
            "accepted work goes on when it is back: see `acpq runs list`"
        )

    @asynccontextmanager
    async def subscribed(
        self, subject: str, handle: MessageHandler, group: str = ""
    ) -> AsyncIterator[None]:
        """Of the subscribers that name one `group`, only one gets each message."""
        subscription = await self._client.listen(subject, group, handle)
        try:
            yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(nats.errors.Error, OSError):
                await subscription.unsubscribe()

    async def _open(self, name: str) -> None:
        try:
            await self._client.connect(
                list(self.address.urls),
                **self.address.connect_options(),
                name=name,
                connect_timeout=_CONNECT_SECONDS,
                # With more, nats-py tries a dead port or a wrong token for minutes.
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=_PING_SECONDS,
                max_outstanding_pings=3,
                pending_size=16 << 20,
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnect,
                reconnected_cb=self._on_reconnect,
            )
        except (nats.errors.Error, OSError) as error:
            self._last_error = self._last_error or str(error)
            if refusal := self._refusal or self.address.refusal(error):
                raise refusal from error
            raise UnavailableError(self._cause) from error
        self._last_error = ""
        self._client.options.update(
            max_reconnect_attempts=-1, reconnect_time_wait=_RECONNECT_SECONDS
        )

    @property
    def _cause(self) -> str:
        return self._last_error.removeprefix("nats: ") or "no answer"

    def _on_reply(self, message: Msg) -> None:
        if request := self._requests.get(message.subject):
            _settle(request.answer, message)

    async def _on_error(self, error: Exception) -> None:
        if denial := _DENIAL.search(str(error)):
            self._on_denial(*denial.groups())
        else:
            self._last_error = str(error)
            self._refusal = self.address.refusal(error) or self._refusal

    def _on_denial(self, action: str, subject: str) -> None:
        """The broker names only the subject, which nats-py has put in lower case."""
        is_inbox_denied = action == "subscription" and subject.startswith(self.inbox.lower())
        local_subject = self.address.local_subject
        denied = [
            request
            for request in self._requests.values()
            if is_inbox_denied or local_subject(request.subject).lower() == subject
        ]
        for request in denied:
            if not request.answer.done():
                what = f"{self.address.inboxes}.>" if is_inbox_denied else request.subject
                request.answer.set_exception(self.address.denial(what))
        if not denied:
            log.warning("%s", self.address.denial(subject))

    async def _on_disconnect(self) -> None:
        if not self._client.is_closed:
            log.info("lost the broker; reconnecting")
        for request in self._requests.values():
            _settle(request.answer, None)
        self._changed()

    async def _on_reconnect(self) -> None:
        log.info("the broker is back")
        self._last_error = ""
        self._changed()

    def _changed(self) -> None:
        self._changed_at = time.monotonic()
        for notify in list(self.on_change):
            notify()


@asynccontextmanager
async def open_connection(
    address: BrokerAddress, name: str, retry_for: float = math.inf
) -> AsyncIterator[Connection]:
    """Connect. Daemons retry for ever, and so also wait for the broker to start."""
    for tries in itertools.count():
        connection = Connection(address, retry_for)
        try:
            await connection._open(name)
            break
        except UnavailableError as error:
            problem = f"cannot reach the broker at {address} ({error})"
            if retry_for < math.inf:
                raise BrokerError(f"{problem}; start it, or check {address.source}") from error
            if not tries:
                log.warning("%s; waiting for it", problem)
            await anyio.sleep(0.2)
    try:
        async with connection.subscribed(f"{connection.inbox}.reply.*", connection._on_reply):
            yield connection
    finally:
        with anyio.move_on_after(2, shield=True), suppress(nats.errors.Error, OSError):
            await connection._client.close()


def status_of(message: Msg) -> str | None:
    return message.headers.get("Status") if message.headers else None


def _settle(future: asyncio.Future[Msg | None], answer: Msg | None) -> None:
    if not future.done():
        future.set_result(answer)
