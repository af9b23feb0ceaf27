"""The findings that make up a condition. Their codes and levels come from `FINDING_KINDS`."""

from collections.abc import Iterator

from acpq.history.conditions import FINDING_KINDS
from manual.reference.markdown import code, require_same, table

_WHEN = {
    "no_coordinator": "For 3 s, no coordinator has asked for a message or handled one",
    "no_worker": "No worker is serving",
    "store_full": "The broker refuses writes",
    "cannot_run": "No worker can take a run's step, or the step's worker is gone",
    "needs_login": "Steps are [on hold](limits.md#when-a-person-is-needed) for a failed login",
    "needs_credits": "Steps are on hold because the agent has no credits",
    "stopped_itself": "A loop has paused or ended after `--max-failures`",
    "overdue": "A loop's timer is over 2 minutes late",
    "running_long": "A loop's run has taken over 4 times as long as the longest run of its last "
    "ten ticks, and longer than its interval. The interval counts as between 10 s and 5 minutes, "
    "as 5 minutes for cron, and as an hour for an `--each` item. With no completed run to "
    "compare, the limit is an hour",
    "failed": "A run has failed or timed out",
    "failing": "A loop's last run, or an open ticket of a backlog, has failed or timed out",
    "command_failing": "A loop's hook, `--until`, `--if` or `--each` is broken",
    "undelivered": "The last [notification](notifications.md#delivery) to a target failed",
    "needs_answer": "A run waits for a permission or at a checkpoint",
    "out_of_quota": "An agent is at its [usage limit](limits.md). `since` is the first refusal "
    "after which no turn was served",
    "budget_spent": "A [ceiling](spending.md#ceilings) or a loop's budget is spent",
    "ceiling_near": "A ceiling is 80% spent",
    "items_held": "A budget, a ceiling or a limit keeps an `--each` loop's items from starting",
    "paused": "A person has paused a loop",
    "branches_failed": "A fork has collected failures",
    "worker_lost": "A worker was silent for a whole lease, because it was killed or cut off. The "
    "record is kept until the next kill at the same address",
    "worker_stopped": "A worker was told to stop at once, and steps were lost",
}


def blocks() -> Iterator[str]:
    require_same("findings", FINDING_KINDS, _WHEN)
    yield "# Findings"
    yield (
        "In JSON, a [`condition`](monitoring.md#conditions) has a `level` (`ok`, `warning` or "
        "`problem`), a short `label`, and `findings`. A finding has `code`, `level`, `title`, "
        "`message`, `subject` and `name`. Where they apply, it also has `since`, `lastAt`, "
        "`until` (the next try), `runId` and a failing command's `output`."
    )
    for level, heading in {"problem": "Problems", "warning": "Warnings"}.items():
        codes = [name for name, (its_level, _) in FINDING_KINDS.items() if its_level == level]
        yield f"## {heading}"
        yield table(("`code`", "When"), ((code(name), _WHEN[name]) for name in codes))
