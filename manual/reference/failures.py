"""The codes of failures. A test compares them with those that the source can give."""

from collections.abc import Iterator

from acpq.wire.outcomes import TIMEOUT_CODES, Failure, RunStatus, exit_code
from manual.reference.markdown import code, table

OF_RUNS = {
    "Agents": {
        "spawn": "The command could not be run",
        "sandbox": "A [strict sandbox](sandbox.md#bubblewrap) was asked for, and bubblewrap does "
        "not work on the worker",
        "agent_startup": "The agent exited before the handshake, or speaks another version of ACP",
        "agent_exit": "It died later",
        "auth_required": "It needs a login, or its key or token was refused or has expired. "
        "The error names the worker",
        "quota": "A rate or usage limit, or no credits. For this and for a login, flows and loops "
        "[wait](limits.md) instead",
        "context_full": "The conversation or the prompt is too long for the model. It is never "
        "retried; start afresh, as with `acpq sessions new`",
        "agent_error": "Any other error from the agent or its model",
        "empty": "The turn had no text and no tool call",
        "refusal": "The agent refused",
        "max_tokens": "It was cut off by its token limit",
        "max_turn_requests": "It reached its limit of model requests",
        "agent_cancelled": "It cancelled the turn by itself",
        "setting": "It has no such mode, model or option",
        "context_lost": "The conversation could not be restored, and was not to be rebuilt",
        "frame_too_large": "It sent a message of over 64 MiB",
        "reply_too_large": "Its reply passed 16 MiB, and was stopped there",
        "unsupported_content": "It does not take that kind of content",
        "usage": "It does not take that kind of MCP server, or it "
        "[cannot be made to ask](permissions.md#agents-that-must-ask)",
        "startup_timeout": "It did not start by its [deadline](agents.md#deadlines)",
        "idle_timeout": "It was silent for too long in a turn",
        "permission_denied": "In one turn, [permission was refused](permissions.md#exit-code-5) "
        "and none was granted",
        "permission_unavailable": "It had a question, and nobody could be asked",
    },
    "Any run": {
        "timeout": "The time of the run, a step, a command or a role loop ran out",
        "budget": "`--budget` or a [ceiling](spending.md#ceilings) is spent, or a cost is unknown "
        "under either",
        "cancelled": "The run was cancelled",
        "lost": "All of a step's attempts were [lost](guarantees.md#what-can-repeat)",
        "files_lost": "The files of earlier steps stayed on a "
        "[lost worker](places.md#when-a-worker-is-lost)",
        "output_too_large": "A step's events passed their [limit](guarantees.md#limits)",
        "setup": "The worker could not prepare the step",
        "worktree": "The worker could not prepare the worktree, or store its changes",
        "no_session": "The session is closed",
        "queue_full": "Too many turns wait in the session, or too many items in the loop",
        "internal": "A fault in acpq; the worker's log has the details",
    },
    "Flows": {
        "callback": "A node's function raised",
        "final": "It raised `FinalError`, which rules out a retry",
        "command": "A command failed",
        "shape": "A reply did not fit the node's `output=` or `choices=`",
        "route": "An edge could not be followed, as when a switch has no case for the value",
        "min_ok": "A fork had too few items for its [`min_ok=`](flows.md#branches), or too many "
        "cancelled branches",
        "step_limit": "The run reached its [limit](guarantees.md#limits) of steps",
        "nesting": "It reached its limit of nested subflows",
        "host": "The process that runs the flow's code could not start",
        "packages": "The worker could not install the flow's [packages](flows.md#packages)",
        "module_state": "A [TypeScript flow's](typescript-flows.md) variables could not be kept "
        "between steps",
        "preset": "A preset node has no preset or no objective",
    },
    "Role loops": {
        "gave_up": "A role or the metareview gave up",
        "max_iterations": "The loop reached its limit of turns",
        "stalled": "`stall_iterations` turns in a row changed no file, and either repeated their "
        "role's last reply and events or failed to hand over",
        "premature_quit": "It stalled with tasks or required events left, and stalled again after "
        "being told to try another way",
        "wave": "[A wave](presets.md#waves) lacked the branches that it needs",
        "review_unknown": "The metareview came to no verdict",
        "hook": "A hook blocked",
        "read_only": "A [read-only role](preset-checks.md) changed the repository",
        "disallowed_tool": "A role used a tool that it may not use",
        "screen": "The changes could not be screened",
        "transient": "The model had a passing error, such as an overload, on each retry",
        "interrupted": "A person interrupted a branch's turn",
    },
    "A loop's commands": {
        "unmet": "A condition does not hold",
        "regex": "`--until-regex` could not be tested",
        "output": "The output of `--each` is unusable",
        "unreachable": "`--each` failed in a way that may pass, as when a forge is down",
    },
}
# These refuse a request, or pass between the roles. No run ends with them.
NOT_OF_RUNS = ("answer", "loop_ended", "no_loop", "starting")


def blocks() -> Iterator[str]:
    yield "# Failure codes"
    yield (
        "A run that did not succeed has one of these in `failure.code`. A command that waits for "
        "the run exits with the code beside it."
    )
    for heading, meanings in OF_RUNS.items():
        yield f"## {heading}"
        rows = [(code(name), _exit(name), meaning) for name, meaning in meanings.items()]
        yield table(("Code", "Exit", "Meaning"), rows)


def _exit(name: str) -> str:
    status: RunStatus = "timed_out" if name in TIMEOUT_CODES else "failed"
    return str(exit_code(status, Failure(name, "")))
