"""Jobs of a given size. Each asserts that all of it arrived, or raises its refusal."""

import hashlib
import json
import random
from tempfile import TemporaryFile

from acpq.errors import AcpqError
from acpq.presets.engine.tasks_and_memory import changed, new_entry
from acpq.util.jsonfile import read_object
from acpq.util.limits import MIB
from acpq.wire.presets import AddMemory
from tests.acpq.presets.cast import PAIR, cast, commit_all, emit, prompts
from tests.rig.user import script

# What JSON adds to a prompt's text, and at most to a tool's output in its frame.
_PROMPT_WRAPPING = len('[{"type":"text","text":""}]')
FRAME_WRAPPING = 400

_HEADER = """
import hashlib, json
from pathlib import Path
from acpq import Flow
"""

_TWO_STEPS = """
flow = Flow("sized", files={files})

@flow.compute
def make(ctx):
    return {make}

@flow.compute
def check(ctx):
    return {check}

flow.edge(make, check)
"""

_CYCLE = """
flow = Flow("cycle")

@flow.compute
def count(ctx):
    n = ctx.outputs.get("count", {"n": 0})["n"] + 1
    return {"n": n, "more": n < ctx.input - 1}

@flow.compute
def check(ctx):
    return ctx[count]["n"] + 1

flow.switch(count, on="$.more", cases={True: count, False: check})
"""

_FAN_OUT = """
flow = Flow("wide")

@flow.compute
def items(ctx):
    return list(range(ctx.input))

@flow.compute
def each(ctx):
    return ctx.item

@flow.compute
def check(ctx):
    return ctx.branches == list(range(ctx.input))

flow.fan_out(items, to=each, join=check)
"""

_RECURSION = """
flow = Flow("deep")

@flow.compute
def more(ctx):
    return ctx.input > 0

@flow.subflow(flow)
def inner(ctx):
    return ctx.input - 1

@flow.compute
def check(ctx):
    return ctx[inner]["check"] + 1 if ctx[more] else 0

flow.switch(more, on="$", cases={True: inner, False: check})
flow.edge(inner, check)
"""


class SizedJobs:
    def __init__(self, user, client):
        self.user, self.client = user, client
        # A log of its frames would cost the agent more than the job does.
        agent = user.agent().replace(f"--log {user.agent_log} ", "")
        self.options = user.options() | {"agent": agent}

    async def prompt(self, size):
        steps = script({"show": "prompt_sha256"})
        text = steps + _noise(size - _PROMPT_WRAPPING - len(json.dumps(steps)) + 2)
        assert (await _ended(await self.client.exec(text, **self.options))).text == _digest(text)

    async def frame(self, size):
        """A frame of at least this size, and less than FRAME_WRAPPING more."""
        steps = script({"tool": "Read", "output_bytes": size})
        handle = await self.client.exec(steps, **self.options)
        await _ended(handle)
        *_, last = [event async for event in handle.events() if event.type == "update"]
        assert last.data["update"]["content"][0]["content"]["text"] == "x" * size

    async def reply(self, size, chunk=MIB):
        steps = script({"bytes": size - 2, "chunk": chunk})
        run = await _ended(await self.client.exec(steps, **self.options))
        assert run.text == "x" * (size - 2)

    async def chunks(self, count):
        await self.reply(20 * count, chunk=20)

    async def input(self, size):
        text = _noise(size - 2)
        flow = _two_steps("None", "hashlib.sha256(ctx.input.encode()).hexdigest()")
        assert await self._checked(flow, text) == _digest(text)

    async def output(self, size):
        flow = _two_steps("'x' * ctx.input", "ctx[make] == 'x' * ctx.input")
        assert await self._checked(flow, size - 2) is True

    async def depth(self, levels):
        """As an input, and as an output."""
        value = json.loads("[" * levels + "]" * levels)
        assert await self._checked(_two_steps("ctx.input", "ctx[make]"), value) == value

    async def bundle(self, size):
        read = "hashlib.sha256(Path(__file__).with_name('data').read_bytes()).hexdigest()"
        flow = _two_steps("None", read, ["data"])
        self.user.write("data", text := _noise(size - len(_HEADER + flow)))
        assert await self._checked(flow) == _digest(text)

    async def files(self, count):
        for number in range(count):
            self.user.write(f"{count}/{number % 100}/{number}", str(number))
        read = f"sum(int(f.read_text()) for f in Path(__file__).parent.glob('{count}/*/*'))"
        assert await self._checked(_two_steps("None", read, [str(count)])) == sum(range(count))

    async def tree(self, size):
        """Of files that do not compress."""
        root, digest = self.user.cwd, hashlib.sha256()
        commit_all(self.user)
        for number, start in enumerate(range(0, size, 8 * MIB)):
            content = random.Random(number).randbytes(min(8 * MIB, size - start))
            (root / f"part{number:03}").write_bytes(content)
            digest.update(content)
        steps = script({"shell": "cat part* | sha256sum"})
        run = await _ended(await self.client.exec(steps, ship=True, **self.options))
        assert run.text.split()[0] == digest.hexdigest()

    async def changes(self, size):
        """Made in a worktree, and applied to the checkout."""
        commit_all(self.user)
        command = f"head -c {size} /dev/urandom | split -b 8m - part && cat part* | sha256sum"
        options = {"worktree": True, **self.options}
        handle = await self.client.exec(script({"shell": command}), **options)
        run, digest = await _ended(handle), hashlib.sha256()
        await handle.apply()
        for part in sorted(self.user.cwd.glob("part*")):
            digest.update(part.read_bytes())
        assert run.text.split()[0] == digest.hexdigest()

    async def steps(self, count):
        assert await self._checked(_CYCLE, count) == count

    async def branches(self, count):
        assert await self._checked(_FAN_OUT, count) is True

    async def subflows(self, levels):
        assert await self._checked(_RECURSION, levels) == levels

    async def turns(self, count):
        options = self.options | {"agent": self.options["agent"].partition(" --state")[0]}
        session = await self.client.sessions.new(str(count), **options)
        for number in range(count):
            await _ended(await session.prompt(f"turn {number}", **options))
        assert [turn.reply for turn in await session.history()] == [
            f"turn {number}" for number in range(count)
        ]

    async def archive(self, size):
        """Imported, rebuilt for an agent that does not have it, and exported again."""
        first = await self.client.sessions.new(f"first {size}", **self.options)
        await _ended(await first.prompt("kettle " + _noise(50_000), **self.options))
        archive = await first.export()
        archive["session"] |= {"record_id": f"far {size}", "acp_session_id": f"lost {size}"}
        turn = json.dumps(archive["turns"][0], separators=",:").encode()
        count = size // len(turn) + 1
        before, _, after = json.dumps(archive | {"turns": []}).encode().rpartition(b"[]")
        where = {"agent": self.options["agent"], "cwd": self.user.cwd}
        with TemporaryFile() as file:
            file.writelines([before, b"[", turn, *[b"," + turn] * (count - 1), b"]", after])
            file.seek(0)
            session = await self.client.sessions.import_(file, str(size), **where)
        run = await _ended(await session.prompt(script({"recall": "kettle"}), **self.options))
        assert run.text == "remembered"
        are_same = []
        with TemporaryFile() as file:
            await session.export_to(file, pretty=False)
            file.seek(0)
            read_object(
                file,
                "the export",
                2 * size + MIB,
                "turns",
                lambda each: are_same.append([each] == archive["turns"]),
            )
        assert are_same == [True] * count + [False]

    async def entries(self, count):
        """Added one by one, and then read by a role loop."""
        self.user.write("pair.toml", PAIR)
        memory = self.client.presets.memory(self.user.cwd)
        await memory.change(lambda _: [])
        for number in range(count):
            entry = AddMemory(new_entry("learning", [f"Lesson {number}.", _noise(600)], number))
            await memory.change(lambda entries, entry=entry: changed(entries, entry))
        assert len(await memory.read()) == count
        roles = cast(self.user, maker=[emit("work.ready")], judge=[emit("task.complete")])
        await _ended(await self.client.presets.run("pair.toml", "make tea", **roles))
        assert "Lesson " in prompts(self.user)[-1]

    async def _checked(self, flow, given=None):
        path = self.user.write("flow.py", _HEADER + flow)
        return (await _ended(await self.client.submit(path, given, **self.options))).outputs[
            "check"
        ]


class RunFailedError(AcpqError):
    def __init__(self, run):
        super().__init__(run.error)
        self.run = run


async def _ended(handle):
    if not (run := await handle.result()).ok:
        raise RunFailedError(run)
    return run


def _two_steps(make, check, files=()):
    return _TWO_STEPS.format(make=make, check=check, files=list(files))


def _noise(length):
    return random.Random(length).randbytes(length // 2 + 1).hex()[:length]


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()
