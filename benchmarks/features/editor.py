"""The ACP server: its first answer beside acpx's start, and what the proxy adds to a chunk."""

import json
import shlex
import subprocess
import time
from contextlib import contextmanager
from statistics import median

from benchmarks.harness import Figure, acpx, bench_user, median_figure, percentile, seconds
from tests.rig.user import ACPQ, script

HELLO = {"protocolVersion": 1, "clientCapabilities": {}}


def measure(quick=False):
    return [*first_answer(2 if quick else 15), *chunk_delay(10 if quick else 300)]


def first_answer(rounds):
    ours, theirs = [], []
    with bench_user(start=False) as user:
        for _ in range(rounds):
            started = time.perf_counter()
            with _agent(user, [*ACPQ, "acp"]) as agent:
                _call(agent, "initialize", HELLO)
                ours.append(time.perf_counter() - started)
            theirs.append(seconds(lambda: acpx(user, "--version")))
    ratio = median(ours) / median(theirs)
    return [
        median_figure("From the start of acpq acp to its answer to initialize", ours),
        median_figure("acpx --version", theirs),
        Figure("The answer to initialize, of acpx --version", ratio, "x", ("<=", 1)),
    ]


def chunk_delay(count):
    with bench_user() as user:
        direct = _delays(user, shlex.split(user.agent()), count)
        proxied = _delays(user, [*ACPQ, "acp", "--proxy", user.agent()], count)
    added = [(delay - median(direct)) * 1000 for delay in proxied]
    note = f"{count} chunks, 20 ms apart; the 99th percentile is {percentile(added, 0.99):.1f} ms"
    return [Figure("What the proxy adds to a chunk", median(added), "ms", ("<", 20), note)]


def _delays(user, argv, count):
    """From the time in the agent's own log to the chunk's arrival."""
    user.agent_log.unlink(missing_ok=True)
    with _agent(user, argv) as agent:
        _call(agent, "initialize", HELLO)
        opened, _ = _call(agent, "session/new", {"cwd": str(user.cwd), "mcpServers": []})
        text = script({"say": "{n}", "repeat": count, "delay": 0.02})
        prompt = {"sessionId": opened["sessionId"], "prompt": [{"type": "text", "text": text}]}
        _, arrivals = _call(agent, "session/prompt", prompt)
    sent = [record["time"] for record in user.agent_events("frame") if _is_chunk(record["frame"])]
    assert len(sent) == count
    return [arrived - left for left, arrived in zip(sent, arrivals, strict=True)]


@contextmanager
def _agent(user, argv):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=user.cwd, env=user.env, **pipes) as agent:
        yield agent
        agent.communicate(timeout=60)


def _call(agent, method, params):
    """The result, and when each chunk before it arrived."""
    request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    agent.stdin.write(json.dumps(request).encode() + b"\n")
    agent.stdin.flush()
    arrivals = []
    while (frame := json.loads(agent.stdout.readline())).get("id") != method:
        if _is_chunk(frame):
            arrivals.append(time.time())
    return frame["result"], arrivals


def _is_chunk(frame):
    return frame.get("params", {}).get("update", {}).get("sessionUpdate") == "agent_message_chunk"
