"""What a flow for acpx gains: it outlasts its process, with the state of its module."""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from acpq.errors import UsageError
from tests.acpq.flows.author import executions, until
from tests.acpq.flows.javascript.conftest import copy_example
from tests.rig.user import script
from tests.rig.waiting import is_alive, wait_until

pytestmark = pytest.mark.anyio

HEAD = """\
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { acp, action, checkpoint, compute, defineFlow } from "acpx/flows";
const ran = (what) => appendFileSync("ran.log", `${what}\\n`);
const chain = (nodes, more = {}) => {
  const names = Object.keys(nodes);
  const edges = names.slice(1).map((to, at) => names[at] === "crash"
    ? { from: "crash", switch: { on: "$result.outcome", cases: { failed: to } } }
    : { from: names[at], to });
  return defineFlow({ name: "test", startAt: names[0], nodes, edges, ...more });
};
const crash = action({ run: () => process.exit(1) });
"""


def write(user, body, name="test.flow.mjs"):
    return user.write(name, HEAD + textwrap.dedent(body))


async def start(author, body, flow_input=None, **options):
    flow = write(author.user, body)
    return await author.client.submit(flow, flow_input, **author.user.options() | options)


async def finish(author, body, flow_input=None, **options):
    return await (await start(author, body, flow_input, **options)).result()


def test_a_queue_of_files_survives_a_killed_worker(cluster, esbuild):
    user = cluster.user
    flow = copy_example("summaries", user.cwd)
    stall = {"first": 1, "then": [{"write": "stalled", "content": ""}, {"hang": "forever"}]}
    for name in "abc":
        user.write(f"files/{name}", script(*[stall] * (name == "b"), {"say": f"about {name}"}))
    cluster.coordinator()
    first = cluster.worker("--workspace", f"here={user.cwd}")
    flags = ["--workspace", "here", "--agent", user.agent()]
    running = user.start("flow", "run", flow, *flags, env=esbuild)
    wait_until(lambda: (user.cwd / "stalled").exists() or running.poll() is not None)
    first.kill()
    # The second worker is on the host that has the run's files, but has none of the caches.
    second = cluster.directory / "second"
    second.mkdir(mode=0o700)
    shutil.copy(user.home / "host-id", second)
    cluster.worker("--workspace", f"here={user.cwd}", ACPQ_HOME=str(second))
    out, err = running.communicate(timeout=90)
    assert running.returncode == 0, err
    summaries = {name: f"about {name}" for name in "abc"}
    assert json.loads(out)["done"] == {"summaries": summaries, "steps": 16}
    nodes = ("task", "fetch", "fetched", "summarize", "summarized")
    expected = [f"{node} {name}" for name in "abc" for node in nodes] + ["task undefined"]
    expected.insert(8, "summarize b")  # Only the step that was under way runs again.
    assert executions(user) == expected


async def test_state_of_every_kind_is_put_back_after_a_crash(author):
    body = """
        class Tally {
          static made = 0;
          constructor() { this.n = ++Tally.made; }
          twice() { return this.n * 2; }
        }
        const started = Math.random(), IDLE = Object.freeze({}), DONE = Symbol();
        const items = [{ id: 1 }, { id: 2 }], byId = new Map(), tallies = new Set();
        const remember = ((list) => (item) => list.push(item))([]);
        const client = new AbortController(), key = `k1${started}`.padEnd(20, "0");
        let current, mode = null, odd;
        const look = ({ input, outputs, services, state }) => ({
          added: [state.mine, outputs.mine],
          started, items, same: current === items[0] && byId.get(2) === current,
          tallies: [...tallies].map((each) => each.twice()), made: Tally.made,
          modes: mode[0] === IDLE && mode[1] === DONE, odd: odd.map(String), input, services,
          extra: globalThis.extra, env: process.env.MOOD, cwd: process.cwd().endsWith("/sub"),
          when: outputs.change.when.getTime(), large: outputs.large.length,
        });
        export default chain({
          large: compute({ run: () => "é".repeat(50_000) }),
          change: compute({ run: ({ input, services, state, outputs }) => {
            state.mine = 1; outputs.mine = 2;
            items.shift(); byId.set(2, current = items[0]); current.self = "x".repeat(5000);
            tallies.add(new Tally()).add(new Tally()); mode = [IDLE, DONE]; remember(1);
            odd = [undefined, NaN, 10n ** 20n, /a/g, Buffer.from("é"), new URL("file:///a")];
            input.queue.pop(); services.count = 1; globalThis.extra = [1];
            process.env.MOOD = "calm"; process.chdir("sub");
            return { when: new Date(5) };
          } }),
          before: compute({ run: look }),
          crash,
          after: compute({ run: look }),
          count: compute({ run: ({ state }) => [remember(2), state.steps.map((s) => s.outcome)] }),
        });
    """
    (author.user.cwd / "sub").mkdir()
    handle = await start(author, body, {"queue": [1, 2]})
    run = await handle.result()
    assert run.ok, run.failure
    assert run.outputs["after"] == run.outputs["before"]
    assert (run.outputs["after"]["tallies"], run.outputs["after"]["added"]) == ([2, 4], [1, 2])
    assert run.outputs["count"] == [2, ["ok", "ok", "ok", "failed", "ok"]]
    notices = [e.data["message"] async for e in handle.events() if e.type == "notice"]
    assert [each.partition("; ")[2] for each in notices] == [
        "made anew, and not put back: client, key"
    ]


@pytest.mark.parametrize(
    ("declared", "changed", "reason"),
    [
        (
            "const next = (() => { let n = 0; return () => ++n; })()",
            "next()",
            "n (in next) is private",
        ),
        (
            "const c = new (class { #n = 0; up() { this.#n += 1; } })()",
            "c.up()",
            "#n (in c) is private",
        ),
        ("const names = ['a', 'b'].values()", "names.next()", "names holds an iterator"),
        (
            "let later",
            "later = Promise.resolve()",
            "later holds a value that is not data (Promise)",
        ),
        ("let auth", "auth = `Bearer ${process.env.MY_TOKEN}`", "auth seems to hold a credential"),
        (
            "const notes = readFileSync('notes', 'utf8')",
            "writeFileSync('notes', notes + 1)",
            "notes came out different",
        ),
    ],
)
async def test_state_that_cannot_be_put_back_fails_the_run(author, declared, changed, reason):
    author.user.write("notes", "two\nlines")
    body = f"""
        {declared};
        const change = compute({{ run: () => ({changed}, ran("change"), 1) }});
        export default chain({{ change, again: change, crash, after: change }});
    """
    run = await finish(author, body, env=author.user.env | {"MY_TOKEN": "not for the broker"})
    assert (run.failure.code, run.failure.node) == ("module_state", "after")
    assert reason in run.failure.message
    assert author.ran == ["change"] * 2


async def test_a_checkpoint_is_answered_and_a_retry_takes_over_the_state(author):
    body = """
        const WORD = "old", seen = [];
        export default chain({
          first: compute({ run: () => ({ count: seen.push("first"), other: 1 }) }),
          ask: checkpoint({ run: () => (seen.push("ask"), { summary: "Go?" }) }),
          last: compute({ run: ({ outputs }) => {
            seen.push(WORD);
            if (WORD === "old") null.field;
            return [seen, outputs.ask];
          } }),
        }, { edges: [
          { from: "first", switch: { on: "$.count", cases: { 1: "ask" } } },
          { from: "ask", switch: { on: "$.answer", cases: { go: "last", stop: "first" } } },
        ] });
    """
    handle = await start(author, body)
    (approval,) = await author.checkpoints(handle)
    with pytest.raises(UsageError, match="choose from go, stop"):
        await author.client.approvals.answer(approval, "maybe")
    await author.client.approvals.answer(*await author.checkpoints(handle), "go")
    failed = await handle.result()
    assert "reading 'field'" in failed.failure.message
    line = HEAD.count("\n") + 8
    assert failed.failure.detail.startswith(f"    at run ({author.user.cwd}/test.flow.mjs:{line}:")

    mended = body.replace('WORD = "old"', 'WORD = "new"').replace("$.count", "$.other")
    flow = write(author.user, mended, "mended.flow.mjs")
    again = await (
        await author.client.retry(failed.run_id, flow=flow, env=author.user.env)
    ).result()
    assert again.outputs["last"] == [["first", "ask", "new"], {"summary": "Go?", "answer": "go"}]


async def test_each_run_has_its_own_module_and_leaves_no_process(author):
    flow = author.user.write(
        "old.flow.cjs",
        """
        const { compute, defineFlow } = require("acpx/flows");
        let count = 0;
        const run = () => ({ count: ++count, pid: process.pid, half: "\\ud83d", name: __filename });
        const edges = [{ from: "a", switch: { on: "$.count", cases: { 1: "a", 2: "b" } } }];
        const nodes = { a: compute({ run }), b: compute({ run }) };
        module.exports = defineFlow({ name: "old", startAt: "a", nodes, edges });
        """,
    )
    for sandbox in ("strict", "off"):
        handle = await author.client.submit(flow, sandbox=sandbox, **author.user.options())
        (run := await handle.result()).check()
        last = run.outputs["b"]
        assert (last["count"], last["half"], last["name"]) == (3, "\ufffd", str(flow))
    await until(lambda: not is_alive(last["pid"]))


async def test_a_cancel_reaches_the_signal_and_a_busy_loop_is_ended(author):
    body = """
        export default chain({ wait: action({ run: async ({ signal, runShell, input }) => {
          signal.addEventListener("abort", () => ran(signal.reason.name));
          while (input.busy);
          await runShell({ command: "echo $$ >> ran.log; exec sleep 300", shell: true });
        } }) });
    """
    busy = await start(author, body, {"busy": True}, step_timeout=0.5)
    handle = await start(author, body, {})
    (pid,) = await until(lambda: author.ran)
    await handle.cancel()
    assert (await handle.result()).status == "cancelled"
    assert author.ran == [pid, "AbortError"]
    assert not is_alive(int(pid))
    assert (await busy.result()).status == "timed_out"


async def test_a_repeated_attempt_starts_from_the_state_before_it(author):
    body = """
        const queue = ["a", "b"];
        const refusal = { error: -32603, message: "429 Too Many Requests" };
        const limit = { first: 1, key: "k", then: [refusal] };
        const prompt = () => {
          ran("prompt");
          return `SCRIPT<<${JSON.stringify([limit, { say: queue.shift() }])}>>`;
        };
        export default chain({ one: acp({ prompt }), two: acp({ prompt }) });
    """
    run = await finish(author, body, backoff="0.2s")
    assert run.outputs == {"one": "a", "two": "b"}
    assert len(author.ran) == 3


async def test_an_explicit_grant_must_be_a_flag(author):
    body = """
        const permissions = {
          requiredMode: "approve-reads", requireExplicitGrant: true, reason: "It reads.",
        };
        export default chain({ a: compute({ run: () => 1 }) }, { permissions });
    """
    with pytest.raises(
        UsageError, match=r"needs approve-reads \(It reads.\); grant it with --appr"
    ):
        await start(author, body)
    assert (await finish(author, body, permissions="approve-reads")).ok


def test_a_loop_runs_the_flow(user, esbuild):
    flow = write(user, "export default chain({ a: action({ run: () => ran('tick') }) });")
    user("loop", "--flow", flow, "-a", "demo", "--interval", "0.1s", "--max", "2", env=esbuild)
    assert executions(user) == ["tick"] * 2


def test_the_manual_s_example_runs(user, esbuild):
    page = (Path(__file__).parents[4] / "docs/reference/typescript-flows.md").read_text()
    source, commands = re.findall(r"(?ms)^```\w+\n(.*?)^```$", page)
    user.write("topics.flow.ts", source)
    said = [user(*shlex.split(line)[1:], env=esbuild) for line in commands.splitlines()]
    assert said[-1].json["done"] == 5


async def test_a_rejection_that_nobody_awaits_fails_even_the_last_step(author):
    body = """
        const save = async () => { throw new Error("not saved"); };
        export default chain({ last: action({ run: () => void save() }) });
    """
    run = await finish(author, body)
    assert (run.status, "not saved" in run.error) == ("failed", True)
