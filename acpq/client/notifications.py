"""Notifications: trying this machine's targets, and the state of the cluster's."""

import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from acpq.bus.records import notifications
from acpq.client.connection import ClientConnection, user_at_host
from acpq.config.home import Home
from acpq.config.notify_targets import NotifyTarget
from acpq.config.settings import load_settings
from acpq.errors import AcpqError, UsageError
from acpq.history.views import View, moment
from acpq.util.ids import new_id
from acpq.wire.notifications import FollowerMark, TargetStatus

_FAREWELL_SECONDS = 1.0


class TargetTrial(View, frozen=True, kw_only=True):
    name: str
    ok: bool
    error: str | None


class Notifications:
    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def test(self) -> list[TargetTrial]:
        """Send a test message to each target in this machine's settings, from this process."""
        return await try_targets(self._link.home)

    async def targets(self) -> list[TargetStatus]:
        """The targets of the cluster's live workers, and how the last delivery to each went."""
        return await notifications.live_targets(self._link.store)

    @asynccontextmanager
    async def following(self, followed: str) -> AsyncIterator[Callable[[], None]]:
        """Hold back a run's or a loop's notifications while a person watches it.

        Call the function that this gives once the person has seen the end. Otherwise whatever was
        held back is sent after the block.
        """
        farewell = FollowerMark("left")

        def saw_end() -> None:
            nonlocal farewell
            farewell = FollowerMark("saw_end")

        async def mark(value: FollowerMark) -> None:
            with suppress(AcpqError):  # At worst, a message is sent that was not needed.
                await notifications.mark_follower(self._link.store, followed, value)

        async def keep_marking() -> None:
            while True:
                await mark(FollowerMark("following"))
                await anyio.sleep(notifications.FOLLOWER_SECONDS / 3)

        error = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keep_marking)
                try:
                    yield saw_end
                except Exception as raised:  # The caller should not get it wrapped in a group.
                    error = raised
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(_FAREWELL_SECONDS, shield=True):
                await mark(farewell)
        if error:
            raise error


async def try_targets(home: Home) -> list[TargetTrial]:
    from acpq.notify.sending import OutgoingMessage, send

    loaded = load_settings(home, home.path)
    if not (targets := loaded.settings.notify):
        raise UsageError(f'there is no target; add "notify": [{{"url": …}}] to {loaded.user_file}')
    summary = f"This is a test of acpq's notifications, from {user_at_host()}."
    message = OutgoingMessage(new_id(), "test", summary, None, moment(time.time()).isoformat())
    trials: dict[int, TargetTrial] = {}

    async def try_target(index: int, target: NotifyTarget) -> None:
        failure = await send(target, message, os.environ, home.path)
        error = ": ".join(filter(None, failure)) if failure else None
        trials[index] = TargetTrial(name=target.label, ok=not failure, error=error)

    async with anyio.create_task_group() as tasks:
        for index, target in enumerate(targets):
            tasks.start_soon(try_target, index, target)
    return [trials[index] for index in sorted(trials)]
