"""Keeping turns away from a login that is at its limit, and finding out when the limit is over.

A turn that is refused stores a `LoginLimit`. Later steps read that before they start anything, and
go to the fallback, to another worker, or on hold. Once its time has come, one step tries the login.
"""

import logging
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acpq.bus.layout import STATE
from acpq.bus.records import heartbeats, logins
from acpq.bus.store import Store, StoredValue
from acpq.errors import AcpqError
from acpq.util.ids import derived_id, new_id
from acpq.wire.graph import PRESET
from acpq.wire.holds import Hold
from acpq.wire.jobs import Job
from acpq.wire.logins import LoginLimit
from acpq.wire.outcomes import Failure
from acpq.wire.placement import Redirect
from acpq.wire.workers import WorkerHeartbeat
from acpq_worker.agents import resets
from acpq_worker.jobs.attempt import Attempt, HeldError, MovedError, StepError

LIMIT_CODES = ("quota", "auth_required")

_FIRST_BACKOFF_SECONDS = 60.0
_LONGEST_BACKOFF_SECONDS = 3600.0
# Steps that wait for the first try look again this often, in case its worker has died.
_TRIAL_SECONDS = 300.0
_WORKERS_CACHE_SECONDS = 2.0
# On the local cluster each run brings its environment, and another key is another login.
_ACCOUNT_VARIABLE = re.compile(
    r"HOME|CODEX_HOME|CLAUDE_CONFIG_DIR|\w+_(API_KEY|O?AUTH_TOKEN|BASE_URL)"
)

log = logging.getLogger("acpq.worker")


class Admission(NamedTuple):
    """A step may use this agent."""

    agent: str
    key: str
    version: int  # of the limit that the step puts to the test, or 0


class LoginGate:
    def __init__(self, store: Store, worker: str, tasks: TaskGroup) -> None:
        self._store = store
        self._worker = worker
        self._tasks = tasks
        # Only this worker creates its logins' records, so it need not read those that are absent.
        self._unlimited: set[str] = set()
        self._writing = anyio.Lock()
        self._trials: dict[str, Attempt] = {}  # the attempt that tries each login first
        self._workers: tuple[float, list[WorkerHeartbeat]] = -math.inf, []

    async def admit(self, attempt: Attempt, agent: str, variables: Mapping[str, str]) -> Admission:
        """The agent or its fallback. Raises HeldError, MovedError or StepError for neither."""
        job, closed = attempt.job, []
        for candidate in dict.fromkeys(filter(None, (agent, job.options.fallback))):
            login = _login_of(job, candidate, variables)
            key = logins.login_key(self._worker, login)
            stored = await self._read(key)
            if stored is None or not heeds_limits(job) or self._may_try(attempt, key, stored):
                return Admission(candidate, key, stored.sequence if stored else 0)
            closed.append((key, stored))
            if len(closed) == 1:
                await self._move_if_better(job, agent, login, stored.value)
            if stored.value.reason == "login":  # A fallback is for a lack of quota only.
                break
        key, stored = min(closed, key=lambda each: each[1].value.expected_end)
        if not job.may_hold:
            raise StepError(closed[0][1].value.failure)
        raise HeldError(hold_of(key, stored, is_tried=key in self._trials))

    async def refused(
        self,
        attempt: Attempt,
        admission: Admission,
        name: str,
        failure: Failure,
        zone: str | None,
    ) -> Hold:
        """Store that the agent `name` has refused a turn."""
        key, report = admission.key, await heartbeats.read_worker(self._store, self._worker)
        where = f"the worker {report.name} ({self._worker})" if report else self._worker
        while True:
            async with self._writing:
                stored = await logins.read_limit(self._store, key)
                earlier = stored.value if stored else None
                limit = next_limit(attempt, name, where, failure, earlier, time.time(), zone)
                # Turns that were under way together meet one limit, and do not lengthen the wait.
                is_known = stored and stored.sequence != admission.version
                if stored and is_known and not _is_worse(limit, stored.value):
                    return hold_of(key, stored, is_tried=key in self._trials)
                self._unlimited.discard(key)
                expected = stored.sequence if stored else 0
                if sequence := await logins.write_limit(self._store, key, limit, expected):
                    self._trials.pop(key, None)
                    log.warning("a login cannot be used", extra={"reason": limit.reason})
                    return hold_of(key, StoredValue(limit, sequence, limit.since), is_tried=False)

    async def served(self, admission: Admission) -> None:
        """The agent has taken a turn that began after its limit was stored, so that is over."""
        if admission.version:
            async with self._writing:
                stored = await self._store.js.last(STATE, admission.key)
                if stored and stored.sequence == admission.version:
                    await self._store.js.delete(STATE, stored.sequence)
                    self._trials.pop(admission.key, None)

    def end_trials(self, attempt: Attempt) -> None:
        """If the attempt was to try a login first and has found out nothing, let another try."""
        for key in [key for key, trying in self._trials.items() if trying is attempt]:
            del self._trials[key]
            self._tasks.start_soon(self._wake_waiting, key)

    async def _wake_waiting(self, key: str) -> None:
        with suppress(AcpqError):  # The steps then look again after `_TRIAL_SECONDS`.
            async with self._writing:
                if stored := await logins.read_limit(self._store, key):
                    await logins.write_limit(self._store, key, stored.value, stored.sequence)

    async def _read(self, key: str) -> StoredValue[LoginLimit] | None:
        if key in self._unlimited:
            return None
        async with self._writing:
            if (stored := await logins.read_limit(self._store, key)) is None:
                self._unlimited.add(key)
            return stored

    def _may_try(self, attempt: Attempt, key: str, stored: StoredValue[LoginLimit]) -> bool:
        is_due = time.time() >= stored.value.until
        return is_due and self._trials.setdefault(key, attempt) is attempt

    async def _move_if_better(self, job: Job, agent: str, login: str, own: LoginLimit) -> None:
        """Raises MovedError if the login of another worker is free, or will be free sooner."""
        if not job.is_movable:
            return
        ends: dict[tuple[str, int], float] = {}  # by worker and its slots
        limits = await logins.read_limits(self._store, login)
        for worker in await self._live_workers():
            # Heartbeats list agents' names, not commands. A worker that lacks one returns the job.
            may_have_agent = agent in worker.agents or job.queue_agent != agent
            is_open = worker.state == "serving" and job.options.place in worker.places
            if worker.id != self._worker and is_open and may_have_agent:
                theirs = limits.get(logins.login_key(worker.id, login))
                ends[worker.id, worker.slots] = theirs.expected_end if theirs else -1.0
        if (soonest := min(ends.values(), default=math.inf)) < own.expected_end:
            is_free = soonest <= time.time()
            if is_free or not job.options.fallback:
                workers, slots = zip(*(each for each in ends if ends[each] == soonest), strict=True)
                raise MovedError(Redirect(worker=random.choices(workers, slots)[0]))

    async def _live_workers(self) -> list[WorkerHeartbeat]:
        if anyio.current_time() > self._workers[0] + _WORKERS_CACHE_SECONDS:
            self._workers = anyio.current_time(), await heartbeats.live_workers(self._store)
        return self._workers[1]


def heeds_limits(job: Job) -> bool:
    """A step that could only fail just tries, since its user may have mended the login."""
    return job.may_hold or job.options.fallback is not None


def next_limit(
    attempt: Attempt,
    name: str,
    where: str,
    failure: Failure,
    earlier: LoginLimit | None,
    now: float,
    zone: str | None,
) -> LoginLimit:
    job, said = attempt.job, failure.message
    reset = attempt.resets_at or resets.named_reset(said, now, zone)
    doubled = min(earlier.backoff * 2, _LONGEST_BACKOFF_SECONDS) if earlier else 0.0
    backoff = max(doubled, _first_backoff(job))
    message = f"the agent {name} is at its limit on {where}"
    limit = LoginLimit(
        "limit", message, failure, job.run, job.node.name, now, now + backoff, backoff
    )
    if earlier:
        limit = replace(limit, first_refused=earlier.first_refused or earlier.since)
    if failure.code == "quota" and (reset or not resets.lacks_credits(said)):
        if reset and reset > now:
            # An agent that names a few milliseconds each time must not be asked without a pause.
            return replace(limit, until=max(reset, now + 1), backoff=doubled / 2)
        return limit
    cause = without_advice(failure)
    if failure.code == "quota":
        remedy = f"add credits to its account on {where}, or raise its spending cap"
        limit = replace(limit, reason="credits", message=f"{cause}; {remedy}")
    else:
        limit = replace(limit, reason="login", message=f"{cause}; log in to it on {where}")
    # A step that comes after `until` still tries, in case the person has not bothered to answer.
    limit = replace(limit, until=now + max(backoff, _FIRST_BACKOFF_SECONDS))
    if earlier and earlier.approval:
        return replace(limit, approval=earlier.approval, since=earlier.since)
    return replace(limit, approval=f"{job.run}-l{new_id()[:4]}")


def without_advice(failure: Failure) -> str:
    return failure.message.rpartition("; ")[0] or failure.message


def _first_backoff(job: Job) -> float:
    of_preset = job.node.retry.backoff if job.graph == PRESET and job.node.retry else None
    return job.options.backoff or of_preset or _FIRST_BACKOFF_SECONDS


def _is_worse(limit: LoginLimit, known: LoginLimit) -> bool:
    """Whether a turn that began before `known` was stored has found out more."""
    if limit.approval or known.approval:
        return not known.approval and known.until > 0
    has_named_reset = limit.until != limit.since + limit.backoff
    return has_named_reset and limit.until > known.until + 1


def hold_of(key: str, stored: StoredValue[LoginLimit], *, is_tried: bool) -> Hold:
    """The limit may have run out just now. Unless a step is trying it, the hold is then due."""
    limit, now = stored.value, time.time()
    hold = Hold(limit.reason, limit.message, None, key, stored.sequence, limit.approval)
    if limit.approval:
        return hold
    if now < limit.until or not is_tried:
        return replace(hold, until=limit.until)
    # Rounded, so that all who wait for the trial have the same hold.
    until = (now // _TRIAL_SECONDS + 2) * _TRIAL_SECONDS
    return replace(hold, message="another step is trying the agent's login first", until=until)


def _login_of(job: Job, agent: str, variables: Mapping[str, str]) -> str:
    names = sorted(filter(_ACCOUNT_VARIABLE.fullmatch, variables))
    account = [f"{name}={variables[name]}" for name in names] if job.options.environment else []
    return derived_id(agent, *account)
