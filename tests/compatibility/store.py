"""Writes a store of today's format into `stores/`, with a waiting run, a session and a loop."""

import json
import tarfile
import tempfile
from pathlib import Path

from acpq.wire import FORMAT
from tests.rig.brokers import broker_binary
from tests.rig.cluster import Cluster

STORES = Path(__file__).with_name("stores")
# The work is in a directory that every machine has, and writes nothing there.
WHERE = ("-a", "demo", "--cwd", "/")

FLOW = """
from acpq import Flow

flow = Flow("stored")

@flow.compute
def items(ctx):
    return [letter * 5000 for letter in "ab"]

@flow.acp
def each(ctx):
    return f'SCRIPT<<["saw {ctx.item[0]}"]>>'

@flow.checkpoint(choices=["ship", "drop"])
def gate(ctx):
    return ", ".join(ctx.branches)

@flow.compute
def end(ctx):
    return [ctx.outputs["gate"], len(ctx.outputs["items"][1])]

flow.fan_out(items, to=each, join=gate)
flow.edge(gate, end)
"""


def fill(user):
    user.write("flow.py", FLOW)
    waiting = user("submit", "flow.py", *WHERE, "--format", "quiet", code=6).stdout.strip()
    user("sessions", "new", *WHERE, "--name", "kept")
    user("prompt", *WHERE, "-s", "kept", 'The word is marzipan. SCRIPT<<["noted"]>>')
    user(
        "loop",
        *WHERE,
        "--cron",
        "0 0 29 2 *",
        "--catch-up",
        "0",
        "--detach",
        "--name",
        "rare",
        "tick",
    )
    return {"waiting": waiting}


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    with tempfile.TemporaryDirectory(prefix="acpq-") as name:
        # Newer brokers open an older one's files.
        cluster = Cluster(directory := Path(name), broker_binary("2.10.27"))
        try:
            roles = [cluster.worker("--name", "writer"), cluster.coordinator()]
            (directory / "facts.json").write_text(json.dumps(fill(cluster.user)))
            for role in roles:
                role.terminate()
                role.wait()
            cluster.broker.stop()
        finally:
            cluster.close()
        STORES.mkdir(exist_ok=True)
        with tarfile.open(STORES / f"format-{FORMAT}.tar.gz", "x:gz") as archive:
            for part in ("broker/store", "home/host-id", "facts.json"):
                archive.add(directory / part, part, filter=anonymous)


if __name__ == "__main__":
    main()
