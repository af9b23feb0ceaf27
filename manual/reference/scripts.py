"""The scripted agent's steps, facts and options. Their names and fields come from its code."""

from collections.abc import Iterator

from acpq.testing.agent.options import option_parser
from acpq.testing.agent.steps import _FACTS, _STEPS
from manual.reference.markdown import code, escaped, require_same, table

# Each key is a verb and the shape of its value.
_MEANINGS = {
    "Replies and updates": {
        "say TEXT": "Sends a message chunk. A value that is not a string is sent as JSON. "
        "`every` starts a round every so many seconds",
        "think TEXT": "Sends a thought chunk",
        "bytes N": "Says `x` N times, in one chunk or in chunks of the size `chunk`",
        "show FACT": "Says one of the [facts](#facts)",
        "env NAME": "Says an environment variable, or `<unset>`",
        "recall WORD": "Says `remembered` if the word is in the session's earlier turns or before "
        "the script in this prompt, and otherwise `forgotten`. Text inside scripts does not count",
        "plan [ENTRY]": "Sends a plan. An entry is a string or an ACP plan entry",
        "tool TITLE": "Sends a tool call, and then its update, which is `completed` by default",
        "cost AMOUNT": "Adds to the session's cost, and sends the total in a `usage_update`",
        "update OBJECT": "Sends any session update, valid or not",
        "notify METHOD": "Sends any notification",
        "late STEPS": "Plays the steps `after` seconds (0.05) after the turn's response",
    },
    "Waiting and ending": {
        "sleep SECONDS": "Waits",
        "wait_for PATH": "Waits until the file exists",
        "hang true": 'Waits for a cancel. With `"forever"`, never answers, cancelled or not',
        "on_cancel REASON": "From here on, answers a cancel with this stop reason, such as "
        "`end_turn`. With `ignore`, plays on",
        "stop REASON": "Ends the turn with this stop reason. The end of a script is `end_turn`",
        "error CODE": "Ends the turn with a JSON-RPC error",
        "usage OBJECT": "Puts `usage` (`inputTokens`, `outputTokens`, …) in the result, as real "
        "agents do, though stable ACP v1 lacks the field",
        "meta OBJECT": "Adds to the result's `_meta`",
        "first N": "Plays `then` in the first N executions of this script, and `else` in later "
        "ones. Scripts with the same `key` share a count",
    },
    "Files and processes": {
        "write PATH": "Writes the file and creates its parents, with no update and no question",
        "append PATH": "Appends to the file in the same way",
        "shell COMMAND": "Runs `/bin/sh -c` as a tool call, and says the output unless `quiet`. "
        "A cancel kills the command",
        "spawn ARGV": "Leaves a child running in a process session of its own. With `true`, "
        "the child is `sleep 300`",
        "noise TEXT": "Prints a raw line on stdout",
        "stderr TEXT": "Prints a line on stderr",
        "exit CODE": "Exits at once. A negative code is a signal. `orphan` leaves a child that "
        "holds stdout and stderr open",
    },
    "Requests to the client": {
        "permission TITLE": "Sends a tool call, of the `kind` `edit` by default, and asks "
        "permission for it. Plays `then` if allowed and `else` if not. With neither, says the "
        "chosen option's kind, `cancelled` or `error`. `options` holds kinds (all four by "
        "default) or ACP options. With `bare`, the request holds only the tool call's id",
        "request METHOD": "Sends any request, with `sessionId` filled in and `{cwd}` replaced in "
        '`path`. Says `{"result": …}` or `{"error": …}` unless `quiet`',
        "terminal COMMAND": "Creates a terminal, kills it if asked, waits, reads and releases it. "
        "Says the answer to `terminal/output`, or the error from `terminal/create`",
    },
}
_FACT_MEANINGS = {
    "pid process_cwd": "The process's id and directory",
    "session cwd turn": "The session's id and directory, and this turn's number in it, from 1",
    "mode model options": "The current settings. `options` is a JSON object",
    "client setup": "The parameters of `initialize`, and of the request that opened the session",
    "prompt prompt_length prompt_sha256": "The prompt's text blocks joined by newlines, their "
    "length in characters, and the hash of their UTF-8",
    "blocks": "The `type`, `length` and `sha256` of each block's `text` or base64 `data`",
}


def blocks() -> Iterator[str]:
    verbs = (step.split()[0] for section in _MEANINGS.values() for step in section)
    require_same("steps", _STEPS, verbs)
    require_same("facts", _FACTS, " ".join(_FACT_MEANINGS).split())
    yield "# The scripted agent's steps and options"
    yield (
        "[The scripted agent](scripted-agent.md) says how to write a script. `repeat` plays a step "
        "several times, and `delay` waits after each round. `{n}` in the step's text is the round, "
        "from 0."
    )
    for heading, section in _MEANINGS.items():
        yield f"## {heading}"
        yield table(("Step", "Other fields", "Does"), (_step(*each) for each in section.items()))
    yield "## Facts"
    facts = ((code(*names.split()), meaning) for names, meaning in _FACT_MEANINGS.items())
    yield table(("Fact", "Is"), facts)
    yield "## Options"
    yield "An empty list, as in `--modes ''`, offers nothing."
    yield table(("Option", "Does"), _options())


def _step(step: str, meaning: str) -> tuple[str, str, str]:
    verb, value = step.split()
    _, fields = _STEPS[verb]
    return code(f'"{verb}": {value}'), code(*sorted(fields - {verb})), meaning


def _options() -> Iterator[tuple[str, str]]:
    for action in option_parser()._actions:
        if action.dest != "help":
            spelled = f"{action.option_strings[0]} {action.metavar or ''}".strip()
            purpose = escaped(action.help or "")
            yield code(spelled), purpose[0].upper() + purpose[1:]
