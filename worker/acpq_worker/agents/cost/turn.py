"""Counting what one turn uses and costs, into its turn_record and its attempt."""

import anyio.to_thread
from msgspec.structs import replace

from acpq.acp.frames import Json, dig
from acpq.rules.budgets import unpriced_message
from acpq.util.text import one_line
from acpq.wire.jobs import SessionTotal
from acpq.wire.outcomes import NO_USAGE, Usage
from acpq_worker.agents import failures, pi_record
from acpq_worker.agents.cost import prices
from acpq_worker.agents.session import AgentSession, total_in
from acpq_worker.agents.session_setup import current_model
from acpq_worker.jobs.attempt import Attempt, TurnRecord


class TurnCost:
    def __init__(self, session: AgentSession, attempt: Attempt, turn_record: TurnRecord) -> None:
        self._session = session
        self._attempt = attempt
        self._record = turn_record
        self._reported = 0.0
        if session.process.spec.keeps_cost_total:
            session.total.go_on()
        self._streamed_usage: object = None
        self._context_tokens = 0

    def on_usage_update(self, update: Json) -> None:
        if failures.tokens_in(usage := dig(update, "_meta", "usage")) != NO_USAGE:
            self._streamed_usage = usage
        self._context_tokens = prices.count(update, "used")
        if (total := total_in(update)) is not None:
            added = self._session.total.add(total)
            self._reported += added
            self._charge(Usage(cost=added))

    async def finish(self, result: Json, *, has_acted: bool) -> None:
        """`result` is empty if the agent gave none."""
        usage = result.get("usage")
        usage = self._streamed_usage if failures.tokens_in(usage) == NO_USAGE else usage
        self._charge(failures.tokens_in(usage))
        total, estimate, unpriced = self._session.total, None, None
        if total.needs_estimate:
            try:
                estimate = await self._estimate(result, usage)
            except prices.NoPriceError as error:
                unpriced = one_line(error.args[0], 80)
        if (rest := total.settle(self._reported, estimate)) is not None:
            self._charge(rest)
        elif has_acted or failures.tokens_in(usage).total_tokens:
            # A price would not help with a turn that was cut short before it could report.
            is_whole = result.get("stopReason") not in (None, "cancelled")
            has_tokens = bool(self._record.usage.total_tokens)
            lacks_price = is_whole and (has_tokens or not total.has_reported)
            self._charge_unknown(unpriced if lacks_price else None)

    async def _estimate(self, result: Json, usage: object) -> float:
        session, process = self._session, self._session.process
        model = session.setup.model or current_model(session) or process.name
        used = prices.tokens_by_model(result, usage, model)
        if process.spec.keeps_pi_record:
            home, started = process.variables.get("HOME", ""), self._record.started
            used = await anyio.to_thread.run_sync(
                pi_record.used_tokens, home, session.agent_id, started
            )
            self._charge(sum(map(_as_usage, used), NO_USAGE))
        if used:
            known = session.prices
            return await anyio.to_thread.run_sync(
                prices.estimate, used, known, self._context_tokens
            )
        if (price := session.prices.get(model)) and not (price.input or price.output):
            return 0.0
        raise prices.NoPriceError(model)

    def _charge(self, usage: Usage) -> None:
        self._record.usage += usage
        if usage.cost is not None:
            session = self._session
            self._attempt.session_total = SessionTotal(session.agent_id, session.total.counted)
        if usage.cost:
            self._attempt.cost_changed.set()

    def _charge_unknown(self, unpriced: str | None) -> None:
        usage = self._record.usage + Usage(turns_without_cost=1, unpriced=unpriced)
        self._record.usage = replace(usage, cost=usage.cost or None)
        if unpriced and self._attempt.job.options.budget is not None:
            self._attempt.notice(unpriced_message(unpriced), "no_cost")


def _as_usage(tokens: prices.ModelTokens) -> Usage:
    total = tokens.input + tokens.output + tokens.cache_read + tokens.cache_write
    return Usage(tokens.input, tokens.output, total)
