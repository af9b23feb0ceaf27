"""A second `exec` on real OpenCode, whose model is scripted and answers at once."""

import json
import shlex
import subprocess
import sys
from functools import partial

from benchmarks.harness import (
    ACPX,
    BROKER,
    UNSYNCED,
    acpx,
    both_users,
    compared,
    seconds,
    take_turns,
)
from tests.rig import real_agents, tools
from tests.rig.brokers import broker_binary
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import isolated


def measure(quick=False):
    # Where the agent runs there is only loopback, so nothing can be fetched there.
    tools.install("opencode"), tools.install("acpx"), broker_binary(BROKER)
    inner = isolated([sys.executable, "-m", __name__, 1 if quick else 3])
    times = json.loads(subprocess.run(inner, stdout=subprocess.PIPE, check=True).stdout)
    return compared("A second `exec` on OpenCode", times, "s", ("<=", 1 / 4))


def _times(rounds):
    with MockModel() as model, both_users(ACPQ_KILL_GRACE="5s") as users:

        def ask(command, agent):
            prompt = mock_script({"say": "hello"})
            assert command("--agent", agent, "--format", "quiet", "exec", prompt).strip() == "hello"

        commands = {side: lambda *a, u=user: u(*a).stdout for side, user in users.items()}
        commands[ACPX] = partial(acpx, users[UNSYNCED])
        measures = {}
        for number, (side, command) in enumerate(commands.items()):
            home = users[UNSYNCED].home.with_name(f"opencode-{number}")
            agent = shlex.join(real_agents.opencode(model.url, home).cleared_argv())
            measures[side] = partial(seconds, partial(ask, command, agent))
        take_turns(1, measures)
        return take_turns(rounds, measures)


if __name__ == "__main__":
    print(json.dumps(_times(int(sys.argv[1]))))
