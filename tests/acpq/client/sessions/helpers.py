import anyio

from tests.rig.user import script
from tests.rig.waiting import PATIENCE_SECONDS

HELD = script("holding", {"wait_for": "go"})


def scope_of(options):
    return {"agent": options["agent"], "cwd": options["cwd"]}


def prompts_seen(user):
    return [turn["prompt"] for turn in user.agent_events("turn_start")]


async def reply(session, prompt, options):
    run = await (await session.prompt(prompt, **options)).result()
    run.check()
    return run.text


async def hold(session, options):
    """Start a turn that runs until the file `go` exists."""
    handle = await session.prompt(HELD, **options)
    events = handle.events()
    async for event in events:
        if event.type == "update":
            await events.aclose()
    return handle


async def until(fact):
    with anyio.fail_after(PATIENCE_SECONDS):
        while not (value := await fact()):
            await anyio.sleep(0.05)
    return value
