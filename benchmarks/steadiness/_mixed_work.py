"""The kinds of work in the soak. Each does one round, and asserts that it ended as it should."""

import anyio

from benchmarks.harness import instant_agent
from tests.acpq.presets.cast import PAIR, cast, commit_all, emit, until_event
from tests.rig.user import script

FLOW = """
from acpq import Flow, Limit, Retry

flow = Flow("mixed")

@flow.compute
def items(ctx):
    return {"items": list(range(6)), "large": ctx.run_id * 40_000}

@flow.acp(limit=Limit("model", 3), retry=Retry(5, backoff="100ms"))
def study(ctx):
    return f"item {ctx.item}"

@flow.shell
def command(ctx):
    return ["echo", ctx[study]]

@flow.compute
def join(ctx):
    assert ctx[items]["large"] == ctx.run_id * 40_000
    return [branch["stdout"] for branch in ctx.branches]

flow.fan_out(items, over="$.items", to=study, join=join)
flow.edge(study, command, join)
"""

GATE = """
import os, time
from acpq import Flow

flow = Flow("gate")

@flow.checkpoint(choices=["yes", "no"])
def gate(ctx):
    return "Go on?"

@flow.compute(timeout="1s")
def after(ctx):
    if ctx.input == "hang":
        time.sleep(60)
    if ctx.input == "fail" and not os.path.exists(f"../{ctx.key}"):
        open(f"../{ctx.key}", "w").close()
        raise ValueError("not yet")
    return ctx[gate]

flow.edge(gate, after)
"""


class MixedWork:
    def __init__(self, user, client):
        user.write("flow.py", FLOW)
        user.write("gate.py", GATE)
        user.write("pair.toml", PAIR)
        commit_all(user)
        self.user, self.client = user, client
        self.options = user.options() | {"agent": instant_agent(user), "ttl": 20}
        # Other command lines, so that a crash takes no other kind's turns with it.
        self.frail = self.options | {"agent": f"{instant_agent(user)} --name frail"}
        roles = cast(user, maker=[emit("work.ready")], judge=[emit("task.complete")])
        rules = roles["agent"].replace(f"--log {user.agent_log} ", "")
        self.roles = roles | {"agent": rules, "ttl": 20}

    def kinds(self):
        """Each kind, and the seconds from the start of one round to the next."""
        return {
            self.prompt: 1,
            self.long_reply: 5,
            self.command: 10,
            self.saved_session: 5,
            self.flow: 7,
            self.worktree: 15,
            self.loop: 15,
            self.role_loop: 15,
            self.cancel: 3,
            self.approval: 3,
            self.checkpoint: 10,
            self.crash: 10,
        }

    async def prompt(self, number):
        await replies(await self.client.exec(f"say {number}", **self.options), f"say {number}")

    async def long_reply(self, number):
        steps = script({"tool": "Read", "output_bytes": 700_000}, {"bytes": 20_000, "chunk": 100})
        await replies(await self.client.exec(steps, **self.options), "x" * 20_000)

    async def command(self, number):
        """From a shell whose environment is new each time, and so gets an agent of its own."""
        line = ("--agent", self.options["agent"], "--ttl", 5, "--format", "quiet", "exec")
        ran = await anyio.to_thread.run_sync(
            lambda: self.user(*line, script({"env": "ROUND"}), env={"ROUND": str(number)})
        )
        assert ran.stdout.strip() == str(number)

    async def saved_session(self, number):
        session = await self.client.sessions.new(f"talk {number}", **self.options)
        await replies(await session.prompt("kettle", **self.options), "kettle")
        recall = script({"recall": "kettle"})
        await replies(await session.prompt(recall, **self.options), "remembered")
        await session.close()
        # A closed session stays until it is pruned, whatever the retention.
        await self.client.sessions.prune(everyone=True)

    async def flow(self, number):
        run = await (await self.client.submit(self.user.cwd / "flow.py", **self.options)).result()
        assert run.outputs.get("join") == [f"item {item}\n" for item in range(6)], run.error

    async def worktree(self, number):
        steps = script({"write": "made.txt", "content": str(number)}, "made")
        handle = await self.client.exec(steps, worktree=True, **self.options)
        await replies(handle, "made")
        await handle.apply()
        assert (self.user.cwd / "made.txt").read_text() == str(number)

    async def loop(self, number):
        options = {
            "interval": 1,
            "max": 3,
            "detach": True,
            "name": f"loop {number}",
            **self.options,
        }
        loop = await (await self.client.loop("tick", **options)).result()
        assert (loop.runs, loop.completed) == (3, 3), loop

    async def role_loop(self, number):
        run = await (await self.client.presets.run("pair.toml", "tea", **self.roles)).result()
        assert run.ok, run.error
        assert run.outputs["loop.finish"]["iterations"] == 2

    async def cancel(self, number):
        handle = await self.client.exec(script("wait", {"hang": True}), **self.options)
        if number % 2:  # Otherwise it may still be in the queue.
            await until_event(handle, "update")
        assert await handle.cancel()
        assert (await handle.wait()).status == "cancelled"

    async def approval(self, number):
        steps = script({"permission": "Edit a", "then": "allowed", "else": "denied"})
        handle = await self.client.exec(steps, non_interactive_permissions="wait", **self.options)
        asked = await until_event(handle, "permission_asked")
        await self.client.approvals.answer(asked.data["approval"], number % 2 == 1)
        assert (await handle.result()).text == ("allowed" if number % 2 else "denied")

    async def checkpoint(self, number):
        fate = ("pass", "fail", "hang")[number % 3]
        handle = await self.client.submit(self.user.cwd / "gate.py", fate, **self.options)
        asked = await until_event(handle, "checkpoint")
        await self.client.approvals.answer(asked.data["approval"], "yes")
        run = await handle.result()
        assert run.ok == (fate == "pass"), run.error
        if fate == "fail":
            run = await (await self.client.retry(run.run_id, env=self.user.env)).result()
        assert run.outputs.get("after") == (None if fate == "hang" else "yes"), run.error

    async def crash(self, number):
        steps = script(
            {"spawn": True}, {"stderr": "out of luck"}, {"exit": -9 if number % 2 else 1}
        )
        run = await (await self.client.exec(steps, **self.frail)).result()
        assert run.status == "failed", run
        assert "out of luck" in f"{run.failure.message} {run.failure.detail}", run.failure


async def replies(handle, text):
    run = await handle.result()
    assert run.ok, run.error
    assert run.text == text, run.text[:200]
