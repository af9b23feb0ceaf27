"""Scripting the roles of a loop, and using the verbs in this process."""

import io
import json
import re
import shlex
import subprocess

from acpq.config.home import Home
from acpq_cli.context import CommandContext
from acpq_cli.invoke import invoke
from acpq_cli.render.streams import OutputStream

# `{1}` in a step is the tool, as the prompt gives it.
TOOL = r"(?m:^(.+) also takes:$)"

PAIR = """
[event_loop]
max_iterations = 20
[review]
enabled = false
[handoff]
"loop.start" = ["maker"]
"work.rejected" = ["maker"]
"work.ready" = ["judge"]
[[role]]
id = "maker"
emits = ["work.ready"]
prompt = "Make it.\\nThen say so."
[[role]]
id = "judge"
emits = ["work.rejected", "task.complete"]
prompt = "Judge it."
"""

PANEL = """
event_loop.max_iterations = 20
review.enabled = false
[handoff]
"loop.start" = ["maker"]
"vote.blocked" = ["maker"]
[[role]]
id = "maker"
emits = ["work.ready"]
[[role]]
id = "judge"
[[stage]]
id = "vote"
trigger = "work.ready"
kind = "verdict"
role = "judge"
branches = 3
join = "majority-vote"
on_pass = "task.complete"
"""

WAVES = """
event_loop.max_iterations = 20
review.enabled = false
parallel.enabled = true
[handoff]
"loop.start" = ["lead"]
"plan.ready" = ["writer"]
"plan.ready.parallel.joined" = ["closer"]
[[role]]
id = "lead"
emits = ["plan.ready"]
[[role]]
id = "writer"
emits = ["plan.ready"]
concurrency = 2
[[role]]
id = "closer"
emits = ["plan.ready", "task.complete"]
"""


def tool(*words):
    return {"shell": f"{{1}} {shlex.join(words)} 2>&1"}


def emit(topic, summary="so"):
    return tool("emit", topic, summary)


def cast(user, **roles):
    """The options of an agent that plays, for each role, these turns. The last one repeats."""
    rules = [
        {
            "match": rf"## Your role: {role}\n[\s\S]*?{TOOL}",
            "replies": [[turn] if isinstance(turn, dict) else turn for turn in turns],
        }
        for role, turns in roles.items()
    ]
    path = user.agent_log.with_name("rules.json")
    path.write_text(json.dumps(rules))
    return {**user.options("--rules", path), "permissions": "approve-all"}


def prompts(user):
    return [turn["prompt"] for turn in user.agent_events("turn_start")]


def roles_played(user):
    return [re.search(r"## Your role: (\S+)", prompt)[1] for prompt in prompts(user)]


async def until_event(handle, kind, count=1):
    async for event in handle.events():
        if event.type == kind and not (count := count - 1):
            return event
    raise AssertionError(f"the run ended without {kind}: {await handle.summary()}")


async def verb(user, client, *words):
    """What the command wrote, or the handle of the run that it started."""

    async def connect():
        return client

    out, err = OutputStream(io.StringIO()), OutputStream(io.StringIO())
    result = await invoke(
        list(map(str, words)), CommandContext(connect, Home(user.home), user.cwd, out, err)
    )
    return out.file.getvalue() if result == 0 else result


def git(user, *arguments):
    done = subprocess.run(["git", *arguments], cwd=user.cwd, env=user.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def commit_all(user):
    for arguments in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-q", "--allow-empty", "-m", "start"],
    ):
        git(user, *arguments)
