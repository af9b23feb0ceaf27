"""Usage: python install_agent.py AGENT FOLDER

Installs an agent at the version that acpq was checked against, into FOLDER/node_modules/.bin.
"""

import subprocess
import sys

from acpq.config.agents import AGENTS, npm_packages

if len(sys.argv) != 3:
    sys.exit(__doc__)
name, folder = sys.argv[1:]
known = {each: packages for each, spec in AGENTS.items() if (packages := npm_packages(spec))}
if name not in known:
    sys.exit(f"AGENT cannot be {name!r}; give one of {', '.join(known)}")
flags = ["--prefix", folder, "--save-exact", "--no-audit", "--no-fund"]
sys.exit(subprocess.run(["npm", "install", *flags, *known[name]]).returncode)
