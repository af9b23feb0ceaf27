"""Requests to a forge: retries, rate limits, redirects, pages and errors."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import TypeVar, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import msgspec
from anyio import sleep

from acpq.errors import ForgeRefusedError, ForgeUnreachableError
from acpq.util.text import inert, one_line

T = TypeVar("T")
Query = Mapping[str, str | int]

_PAUSES = (0.5, 2.0)  # before the second and the third try
_MOST_WAIT_SECONDS = 120
_MOST_REDIRECTS = 5
_SECONDARY_LIMIT_SECONDS = 60  # GitHub asks for this when it names no time.
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_CHECK_ADDRESS = "check --forge and --forge-url"
_ADVICE = {
    401: "the token is wrong or has expired, so set ACPQ_FORGE_TOKEN to a good one",
    403: "the token must be allowed to write contents, issues and pull requests",
    404: f"check that the token may see the repository, and {_CHECK_ADDRESS}",
}


class ForgeApi:
    """Every URL that gets the token is on the host of `url`."""

    def __init__(self, client: httpx2.AsyncClient, url: str, token: str) -> None:
        self._client, self._token, self.url = client, token, url
        self._host = urlsplit(url).netloc

    async def get(self, path: str, shape: type[T], query: Query | None = None) -> T:
        return self._decode(await self.request("GET", self.url + path, query), shape)

    async def find(self, path: str, shape: type[T]) -> T | None:
        """None if there is no such thing."""
        try:
            return await self.get(path, shape)
        except ForgeRefusedError as error:
            if error.status in (404, 410):
                return None
            raise

    async def write(self, method: str, path: str, shape: type[T], body: object) -> T:
        return self._decode(await self.request(method, self.url + path, body=body), shape)

    async def query(self, url: str, shape: type[T], body: object) -> T:
        """A POST that is safe to repeat."""
        return self._decode(await self.request("POST", url, body=body, may_repeat=True), shape)

    async def page(self, path: str, shape: type[T], query: Query) -> tuple[list[T], Query | None]:
        """A page's items, and the query for the next page."""
        reply = await self.request("GET", self.url + path, query)
        # Gitea answers null for some empty lists.
        items = self._decode(reply, cast(type[list[T]], list[shape] | None)) or []  # type: ignore[valid-type]
        if link := reply.links.get("next", {}).get("url"):
            # Only the query is used, since a forge behind a proxy may name another host.
            following = {**query, **dict(parse_qsl(urlsplit(link).query))}
            return items, following if items and following != query else None
        # Some of Gitea's lists give only a total. The server decides on the size of a page.
        number, total = int(query.get("page", 1)), reply.headers.get("x-total-count", "")
        if (
            "link" not in reply.headers
            and total.isdecimal()
            and 0 < number * len(items) < int(total)
        ):
            return items, {**query, "page": number + 1}
        return items, None

    async def every(self, path: str, shape: type[T], query: Query) -> list[T]:
        items: list[T] = []
        following: Query | None = query
        while following is not None:
            more, following = await self.page(path, shape, following)
            items += more
        return items

    async def request(
        self,
        method: str,
        url: str,
        query: Query | None = None,
        body: object = None,
        *,
        may_repeat: bool = False,
    ) -> httpx2.Response:
        """A POST is sent again only if it is certain that the forge did not act on it."""
        may_repeat = may_repeat or method != "POST"
        target = httpx2.URL(url, params=query) if query else httpx2.URL(url)
        pauses, waited = list(_PAUSES), 0.0
        while True:
            try:
                reply = await self._send(method, target, body)
            except httpx2.RequestError as error:
                problem = self.printable(str(error)) or type(error).__name__
                is_safe = may_repeat or isinstance(error, _NEVER_SENT)
            else:
                if reply.is_success:
                    return reply
                is_safe = may_repeat or reply.status_code < 500
                if is_safe and (seconds := wait_asked_for(reply)) is not None:
                    if (waited := waited + seconds) > _MOST_WAIT_SECONDS:
                        raise ForgeUnreachableError(
                            f"{self._host} limits the rate of requests; "
                            f"try again in {seconds:,.0f} s"
                        )
                    await sleep(seconds)
                    continue
                if reply.status_code < 500 and reply.status_code != 408:
                    raise self._refusal(reply)
                problem = f"it answered {reply.status_code}"
            if not (is_safe and pauses):
                raise ForgeUnreachableError(
                    f"cannot reach {self._host}: {problem}; try again later"
                )
            await sleep(pauses.pop(0))

    def printable(self, text: str) -> str:
        return inert(one_line(text.replace(self._token, "***"), 300))

    async def _send(self, method: str, url: httpx2.URL, body: object) -> httpx2.Response:
        """A renamed repository redirects. After a 301 or 302, a write would become a read."""
        headers = {"Authorization": f"token {self._token}"}
        for _ in range(_MOST_REDIRECTS):
            reply = await self._client.request(method, url, json=body, headers=headers)
            if reply.next_request is None:
                break
            moved = reply.next_request.url
            if (moved.scheme, moved.netloc) != (url.scheme, url.netloc):
                elsewhere = self.printable(f"{moved.scheme}://{moved.netloc.decode()}")
                raise ForgeRefusedError(
                    f"{self._host} redirects to {elsewhere}, which is not given the token; "
                    "if the forge is there, name it with --forge-url",
                    reply.status_code,
                )
            if reply.next_request.method != method:
                break
            url = moved
        return reply

    def _refusal(self, reply: httpx2.Response) -> ForgeRefusedError:
        status, request = reply.status_code, reply.request
        reason = self.printable(f"{status} {_reason(reply)}")
        advice = _ADVICE.get(status, "mend that, and try again")
        return ForgeRefusedError(
            f"{self._host} refused {request.method} {request.url.path}: {reason}; {advice}", status
        )

    def _decode(self, reply: httpx2.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except msgspec.DecodeError as error:
            raise ForgeRefusedError(
                f"{self._host} does not answer {reply.request.url.path} as such a forge does: "
                f"{self.printable(str(error))}; {_CHECK_ADDRESS}",
                reply.status_code,
            ) from None


def wait_asked_for(reply: httpx2.Response) -> float | None:
    """The seconds to wait if the reply is a rate limit, which GitHub may send as a 403."""
    status, headers = reply.status_code, reply.headers
    if status not in (403, 429, 503):
        return None
    # The forge's clock is used, since this machine's may differ.
    now = _timestamp(headers.get("date", "")) or time.time()
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return max(1, int(after))
    if until := _timestamp(after):
        return max(1, until - now)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(1, int(reset) - now)
    if status == 429 or "rate limit" in _reason(reply).lower():
        return _SECONDARY_LIMIT_SECONDS
    return None


def _timestamp(http_date: str) -> float | None:
    try:
        return parsedate_to_datetime(http_date).timestamp()
    except ValueError:
        return None


class RefusalPayload(msgspec.Struct):
    message: str = ""
    errors: list[str | dict[str, object]] | None = None


def _reason(reply: httpx2.Response) -> str:
    try:
        refusal = msgspec.json.decode(reply.content, type=RefusalPayload)
    except msgspec.DecodeError:
        return reply.reason_phrase
    details = (it if isinstance(it, str) else it.get("message", it) for it in refusal.errors or ())
    return ": ".join(map(str, [refusal.message or reply.reason_phrase, *details]))
