"""Claims a delivered job, runs its step and reports the result."""

import logging
import time
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acpq.bus.layout import EVENTS
from acpq.bus.records.claims import lost_result, read_claim, seconds_to_takeover, write_claim
from acpq.bus.records.costs import close_if_lost
from acpq.bus.records.inbox import post, result_envelope
from acpq.bus.records.queues import JobDelivery
from acpq.config.timing import Timing
from acpq.errors import AcpqError, BrokerError
from acpq.rules import inline_steps
from acpq.util import crashpoints
from acpq.util.durations import format_duration
from acpq.util.ids import new_id
from acpq.wire.jobs import InlineStep, Job, JobResult
from acpq.wire.leases import LeasedJob
from acpq.wire.messages import CostReported, Envelope, StepsCompleted, run_journal
from acpq.wire.outcomes import TIMEOUT_CODES, Failure, Outcome, Usage
from acpq_worker.cleanup.processes import LeftoverProcesses
from acpq_worker.jobs.attempt import Attempt, HeldError, LostError, MovedError, StepError
from acpq_worker.jobs.claim import GuardianDeadlines, Lease
from acpq_worker.jobs.cost_writer import CostWriter
from acpq_worker.jobs.delayed_call import DelayedCall
from acpq_worker.jobs.event_writer import PAST_THE_LIMIT, EventWriter, when_there_is_room
from acpq_worker.jobs.lease_keeper import LeaseKeeper
from acpq_worker.jobs.metrics_hooks import MetricsHooks
from acpq_worker.jobs.poller import report_taken
from acpq_worker.jobs.results import make_result
from acpq_worker.jobs.slots import Slots
from acpq_worker.jobs.stopping import StopChecker, StoppedError
from acpq_worker.steps.runner import StepRunner, WorkerServices

# Without a budget to watch, a cost need not be journalled the moment that it is known.
_COST_SECONDS = 1.0
# A compute step writes no event until it has run this long. After the same time a job starts no
# further inline step, so a `StepsCompleted` report always has all of them.
_QUICK_SECONDS = 0.1
# A job that was published twice leaves its queue this soon after its step, however long the lease.
_SECOND_LOOK_SECONDS = 5.0
# How soon a job that must wait for another repeated job to end is looked at again.
_APART_SECONDS = 0.5
# For this many leases a worker remembers what it spent on a run.
_SPENDING_LEASES = 10

log = logging.getLogger("acpq.worker")

AttemptEnding = tuple[Outcome, bytes | None, Failure | None]


class JobRunner:
    def __init__(
        self,
        worker: str,
        name: str,
        services: WorkerServices,
        timing: Timing,
        deadlines: GuardianDeadlines,
        slots: Slots,
        meter: MetricsHooks,
    ) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.is_taking = True
        self.leftovers = LeftoverProcesses(services, self.attempts)
        self.leases = LeaseKeeper(services.store, worker, timing)
        self._worker = worker
        self._worker_name = name
        self._services = services
        self._store = services.store
        self._timing = timing
        self._deadlines = deadlines
        self._slots = slots
        self._meter = meter
        self._stops = StopChecker(
            services.store, self._running_usage, _SPENDING_LEASES * timing.lease
        )
        self._repeats: list[Job] = []  # the jobs in hand whose steps were lost before

    async def take(self, delivery: JobDelivery) -> None:
        job = await self._store.decode(delivery.stored, Job)
        if job.is_awaited:
            await report_taken(self._store, job)
        if not job.losses:
            return await self._claim_and_run(job, delivery)
        if self._repeats and any(map(_must_run_apart, [job, *self._repeats])):
            if await read_claim(self._store, job.id):
                return await self._follow_up(job, delivery)
            return await delivery.again_in(_APART_SECONDS)
        self._repeats.append(job)
        try:
            return await self._claim_and_run(job, delivery)
        finally:
            self._repeats.remove(job)

    def _running_usage(self, run: str) -> list[Usage]:
        return [each.usage for each in self.attempts.values() if each.job.run == run]

    async def _claim_and_run(self, job: Job, delivery: JobDelivery) -> None:
        queue = delivery.stored.key.partition(".")[0]
        leased_job = LeasedJob(job.id, job.step.branch, queue, new_id())
        lease = Lease(self._store, self._timing, self._deadlines, leased_job, self._worker)
        self.leases.add(lease)
        try:
            if await lease.take():
                await self._run(job, lease, delivery)
            else:
                await self._follow_up(job, delivery)
        except Exception:
            if not lease.is_listed or await self._give_up(lease, delivery):
                self.leases.remove(lease)
            raise
        # A job that is cancelled stays listed, so that a coordinator finds it.
        self.leases.remove(lease)

    async def _give_up(self, lease: Lease, delivery: JobDelivery) -> bool:
        """After a fault, end a job that has left its queue. False if the worker drains first."""
        await anyio.sleep(self._timing.kill_grace)  # The attempt's processes have ended by then.
        while True:
            with suppress(AcpqError):
                await self._report_claim(lease, delivery)
                return True
            if not self.is_taking:
                return False
            await anyio.sleep(self._timing.renewal)

    async def _report_claim(self, lease: Lease, delivery: JobDelivery) -> None:
        """Report the result that the claim holds, or else that the attempt is lost."""
        job = lease.leased_job
        while found := await read_claim(self._store, job.job):
            if isinstance(claim := found.value, JobResult):
                return await self._report_found(claim, delivery)
            lost = lost_result(job.job, job.branch, claim)
            await write_claim(self._store, job.job, lost, found.sequence)
        return None

    async def _run(self, job: Job, lease: Lease, delivery: JobDelivery) -> None:
        crashpoints.passed("worker.claimed")
        queued, horizon = delivery.stored.time, anyio.current_time() + _QUICK_SECONDS
        while True:
            events = EventWriter(self._store, job.run, job.id, job.step)
            costs = CostWriter(self._store, job.id)
            attempt = Attempt(job, events, costs, self._stops, self._slots)
            self._meter.attempt_began(attempt, queued)
            result = following = None
            try:
                if made := await self._attempt(attempt, lease, delivery):
                    # Only a step that was over before it wrote an event has its start here.
                    if made.start is not None and self.is_taking and anyio.current_time() < horizon:
                        following = inline_steps.next_job(job, made, lease.inline_steps)
                    result = await _store_result(lease, job, made, following)
            finally:
                self._meter.attempt_ended(attempt, result.outcome if result else "lost")
            if result is None or following is None:
                return await self._conclude(attempt, result, lease, delivery)
            crashpoints.passed("worker.passed")
            job, queued = following, time.time()

    async def _conclude(
        self, attempt: Attempt, result: JobResult | None, lease: Lease, delivery: JobDelivery
    ) -> None:
        if result is None:
            log.warning("a job was taken over, so its outcome is dropped", extra=_ids(attempt.job))
            # Whoever took the job over may die before reporting that.
            return await self._report_claim(lease, delivery) if lease.is_listed else None
        # A quick step that went well is not worth the time that its line would take.
        if attempt.turn_records or result.outcome not in ("ok", "moved", "held"):
            _log_ending(attempt, result)
        crashpoints.passed("worker.stored")
        self._services.agents.confirm(result.conversations.values())
        return await self._report(result, delivery)

    async def _follow_up(self, job: Job, delivery: JobDelivery) -> None:
        """Deal with a job that has been claimed before."""
        while found := await read_claim(self._store, job.id):
            if isinstance(claim := found.value, JobResult):
                return await self._report_found(claim, delivery)
            if claim.is_listed:
                return await delivery.ack()  # Coordinators watch the lease that lists the job.
            if (seconds := await seconds_to_takeover(self._store, claim, found.time)) > 0:
                return await delivery.again_in(min(seconds, _SECOND_LOOK_SECONDS))
            lost = lost_result(job.id, job.step.branch, claim)
            if await write_claim(self._store, job.id, lost, found.sequence):
                crashpoints.passed("worker.stored")
        # The claim is gone: the run was cleaned, or a broker that is no longer leader answered.
        return await delivery.again_in(self._timing.renewal)

    async def _report_found(self, result: JobResult, delivery: JobDelivery) -> None:
        closed = await when_there_is_room(partial(close_if_lost, self._store, result))
        await self._report(closed, delivery)

    async def _report(self, result: JobResult, delivery: JobDelivery) -> None:
        await when_there_is_room(lambda: post(self._store, result_envelope(result)))
        crashpoints.passed("worker.reported")
        await delivery.ack()

    async def _attempt(
        self, attempt: Attempt, lease: Lease, delivery: JobDelivery
    ) -> JobResult | None:
        job = attempt.job
        self.attempts[job.id] = attempt
        if lease.has_run_out:
            # We were frozen since the claim, and another worker may have the step by now.
            attempt.interrupt("lost", "the worker's lease ran out")
        elif lease.must_stop:
            attempt.interrupt("cancelled")
        try:
            async with anyio.create_task_group() as tasks:
                self._deadlines.set(job.id, lease.expiry)
                keep_alive = partial(self._keep_alive, attempt, lease, delivery, tasks)
                with DelayedCall(keep_alive, _QUICK_SECONDS) as upkeep:
                    if not job.node.traits.is_pure or lease.must_stop:
                        upkeep.make_now()
                    result = await self._result_of(attempt, lease, upkeep)
                if upkeep.was_made:
                    tasks.cancel_scope.cancel()
        finally:
            self._deadlines.set(job.id, None)
            del self.attempts[job.id]
            self._stops.count(job, attempt.usage)
        return result

    async def _result_of(
        self, attempt: Attempt, lease: Lease, upkeep: DelayedCall
    ) -> JobResult | None:
        job, events = attempt.job, attempt.events
        events.on_limit = attempt.scope.cancel
        step = StepRunner(self._services, attempt)
        ending = await self._perform(attempt, step)
        await attempt.count_costs(awaits_cost=False)
        await self.leftovers.after_step(job, ending[0])
        self._deadlines.set(job.id, None)
        if lease.is_fenced:
            return None
        # A very quick step puts its start event in its result, which saves a write.
        if not (start := events.take_lone_start()):
            upkeep.make_now()
            await events.flush()
        result = await when_there_is_room(
            lambda: make_result(self._store, self._worker, attempt, step.capture, *ending)
        )
        return replace(result, start=start.data) if start else result

    def _keep_alive(
        self, attempt: Attempt, lease: Lease, delivery: JobDelivery, tasks: TaskGroup
    ) -> None:
        """Start to write the attempt's events and costs, and to renew its lease."""
        tasks.start_soon(lease.keep, attempt, delivery)
        tasks.start_soon(self._write_events, attempt, lease.inline_steps, delivery)
        if attempt.job.node.traits.is_paid:
            tasks.start_soon(self._report_costs, attempt)

    async def _write_events(
        self, attempt: Attempt, passed: tuple[InlineStep, ...], delivery: JobDelivery
    ) -> None:
        job = attempt.job
        if passed:
            onward = StepsCompleted(job.id, job.step.branch, passed)
            envelope = Envelope(f"onward.{job.id}", run_journal(job.run), onward)
            await when_there_is_room(partial(post, self._store, envelope))
            crashpoints.passed("worker.onward")
            batch = inline_steps.events_of(job.id, delivery.stored.key.partition(".")[0], passed)
            await when_there_is_room(partial(self._store.write, EVENTS, job.run, batch, job.run))
        await attempt.events.write_forever()

    async def _perform(self, attempt: Attempt, step: StepRunner) -> AttemptEnding:
        job = attempt.job
        if attempt.interruption:
            return _interrupted(attempt)
        if job.timeout:
            attempt.scope.deadline = anyio.current_time() + job.timeout
        try:
            with attempt.scope:
                # Only a fork's jobs queue in such numbers that they outrun their cancels.
                if job.step.branch and not job.node.traits.is_pure:
                    is_paid = job.node.traits.is_paid and not job.step_input
                    await self._stops.check(job, is_paid=is_paid)
                self.leftovers.before_step(job)
                return "ok", await step.perform(), None
        except StepError as error:
            is_late = error.failure.code in TIMEOUT_CODES
            failure = error.failure
            if failure.code == "auth_required" and not job.node.traits.is_pure:
                # A login belongs to one machine, and the user may have many.
                where = f"on the worker {self._worker_name} ({self._worker})"
                failure = replace(failure, message=f"{failure.message}; do that {where}")
            return "timed_out" if is_late else "failed", None, failure
        except StoppedError as stopped:
            return "cancelled", None, stopped.failure
        except HeldError as held:
            attempt.hold = held.hold
            return "held", None, held.failure
        except MovedError as moved:
            attempt.redirect = moved.redirect
            return "moved", None, None
        except (LostError, BrokerError) as error:
            attempt.interrupt("lost", str(error))
        except AcpqError as error:
            return "failed", None, Failure("setup", str(error))
        except Exception as error:
            log.exception("a job met a fault in acpq", extra=_ids(job))
            message = f"acpq failed ({error!r}); the worker's log has the details for a bug report"
            return "failed", None, Failure("internal", message)
        return _interrupted(attempt)

    async def _report_costs(self, attempt: Attempt) -> None:
        job = attempt.job
        while True:
            await attempt.cost_changed.wait()
            await attempt.count_costs()
            if job.options.budget is None:
                await anyio.sleep(_COST_SECONDS)
            attempt.cost_changed = anyio.Event()
            spent = CostReported(job.id, job.step.branch, attempt.cost, attempt.session_total)
            await attempt.count_costs()  # The run must never know of more than the totals do.
            envelope = Envelope(f"spent.{job.id}.{spent.cost}", run_journal(job.run), spent)
            await when_there_is_room(partial(post, self._store, envelope))
            crashpoints.passed("worker.spent")


def _must_run_apart(job: Job) -> bool:
    """Whether a job may not share its worker with another job that was lost before.

    A step that kills its worker takes the steps beside it along. After one loss they are all
    repeated side by side, since most losses are no step's fault. After a second, or for a last
    attempt, they are kept apart, so that only the step at fault can run out of attempts.
    """
    return job.losses >= min(2, job.attempts - 1)


async def _store_result(
    lease: Lease, job: Job, result: JobResult, following: Job | None
) -> JobResult | None:
    if following:
        return result if await lease.pass_on(InlineStep(job.step, result, following.step)) else None
    result = replace(result, inline_steps=lease.inline_steps)
    return result if await lease.settle(result) else None


def _ids(job: Job) -> dict[str, object]:
    return {"run": job.run, "job": job.id, "node": job.step.node}


def _log_ending(attempt: Attempt, result: JobResult) -> None:
    # A failure's message may quote a prompt or a file, so only its code is logged.
    facts = {"outcome": result.outcome, "code": result.failure and result.failure.code}
    seconds = round(time.time() - attempt.started, 3)
    log.info("a job ended", extra={**_ids(attempt.job), **facts, "seconds": seconds})


def _interrupted(attempt: Attempt) -> AttemptEnding:
    if attempt.interruption == "lost":
        return "lost", None, Failure("lost", attempt.reason)
    waiting = attempt.starting and f"the agent had not answered {attempt.starting}"
    if attempt.interruption == "cancelled":
        return "cancelled", None, Failure("starting", waiting) if waiting else None
    if attempt.events.is_past_limit:
        message = f"{PAST_THE_LIMIT} for one step; print less, or write to a file"
        return "failed", None, Failure("output_too_large", message, attempt.stuck_at)
    message = f"the step did not end within {format_duration(attempt.job.timeout)}"
    message += f" ({waiting})" if waiting else ""
    message += "; raise its timeout= or --step-timeout"
    return "timed_out", None, Failure("timeout", message, attempt.stuck_at)
