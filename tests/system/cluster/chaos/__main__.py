"""The long chaos test. It needs root, or user namespaces."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.rig import tools
from tests.rig.brokers import broker_binary
from tests.rig.namespace import INSIDE, isolated
from tests.system.cluster.chaos.trial import run_trial

parser = argparse.ArgumentParser(prog="python -m tests.system.cluster.chaos", description=__doc__)
parser.add_argument("--nats", default="2.15.1", choices=("2.10.27", "2.15.1"))
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, default=1000, help="besides those of a loop")
parser.add_argument("--seconds", type=float, default=300, help="over which they are started")
parser.add_argument("--lease", type=float, default=10)
options = vars(parser.parse_args())

binary = broker_binary(options.pop("nats"))
if not os.environ.get(INSIDE):
    for name in ("iproute2", "nftables"):
        tools.install(name)
    command = isolated([sys.executable, "-m", __package__, *sys.argv[1:]])
    os.execvp(command[0], command)

directory, began = Path(tempfile.mkdtemp(prefix="acpq-chaos-")), time.monotonic()
print(f"logs: {directory}", flush=True)
history, faults = run_trial(directory, binary, **options)
print(f"seconds: {time.monotonic() - began:.0f}")
for name, count in history.figures().items():
    print(f"{name}: {count}")
print("faults:", ", ".join(f"{' '.join(kind)} {n}" for kind, n in sorted(faults.items())))
violations = history.violations()
print(f"violations: {len(violations)}", *violations, sep="\n")
sys.exit(bool(violations))
