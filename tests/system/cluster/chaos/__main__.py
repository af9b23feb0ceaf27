"""The long chaos test. It needs root, or user namespaces and --no-power-cuts."""

import argparse
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.rig import tools
from tests.rig.brokers import broker_binary
from tests.rig.namespace import INSIDE, isolated
from tests.system.cluster.chaos.checker import violations
from tests.system.cluster.chaos.disks import require_disks
from tests.system.cluster.chaos.history import read_history
from tests.system.cluster.chaos.trial import TOOLS, run_trial
from tests.system.cluster.chaos.workload import MIX

parser = argparse.ArgumentParser(prog="python -m tests.system.cluster.chaos", description=__doc__)
parser.add_argument("--nats", default="2.15.1", choices=("2.10.27", "2.15.1"))
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, default=1000, help="besides the ticks of a loop")
parser.add_argument("--seconds", type=float, help="spread the runs over this time, not by room")
parser.add_argument("--lease", type=float, default=10)
parser.add_argument("--no-power-cuts", dest="power_cuts", action="store_false")
parser.add_argument("--no-sync", dest="sync", action="store_false", help="so that cuts lose work")
parser.add_argument("--judge", type=Path, metavar="LOGS", help="only check an earlier test's logs")
options = vars(parser.parse_args())
if options["runs"] < len(MIX):
    parser.error(f"--runs must be at least {len(MIX)}, for one of each kind")

version, directory, cells = options.pop("nats"), options.pop("judge"), []
if not directory:
    binary = broker_binary(version)
    if not os.environ.get(INSIDE):
        try:
            if options["power_cuts"]:
                require_disks()
            for name in TOOLS:
                tools.install(name)
            command = isolated([sys.executable, "-m", __package__, *sys.argv[1:]])
        except tools.ToolMissing as missing:
            sys.exit(str(missing))
        os.execvp(command[0], command)
    directory, began = Path(tempfile.mkdtemp(prefix="acpq-chaos-")).resolve(), time.monotonic()
    print(f"logs: {directory}", flush=True)
    logging.getLogger("acpq").setLevel(logging.ERROR)  # Notices would bury the progress lines.
    faults = run_trial(directory, binary, **options)
    print("faults:", ", ".join(f"{' '.join(kind)} {n}" for kind, n in sorted(faults.items())))
    cuts = f"{faults.total()} faults, of which {faults['power', 'brokers']} were power cuts"
    cells = [
        f"nats-server {version}, seed {options['seed']}, {time.monotonic() - began:.0f} s",
        cuts,
    ]

history = read_history(directory)
found = violations(history)
print("kinds:", ", ".join(f"{kind} {n}" for kind, n in history.kinds().most_common()))
print(*found, "; ".join([f"{len(found)} violations", *cells, *history.figures()]), sep="\n")
sys.exit(bool(found))
