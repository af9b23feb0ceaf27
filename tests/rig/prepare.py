"""Installs what the suite needs ahead of it: `python -m tests.rig.prepare BROKER_VERSION...`.

What this machine cannot have is left out, and the tests that need it say that they were skipped.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from acpq.errors import AcpqError
from tests.rig import brokers, gitea, github, tools

TOOLS = (
    "schema",
    "github-graphql",
    "acpx",
    "esbuild",
    "opencode",
    "codex",
    "compose",
    "nftables",
    "prometheus",
    "chromium",
    "bubblewrap",
    "git-lfs",
)


def prepare(install, name):
    try:
        install(name)
    except (AcpqError, tools.ToolMissing) as error:
        print(f"going on without {name}: {error}", file=sys.stderr)


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(prepare, lambda _: gitea.template(), "gitea")]
        jobs += [pool.submit(prepare, lambda _: github.description(), github.PACKAGE)]
        jobs += [pool.submit(prepare, tools.install, name) for name in TOOLS]
        for version in dict.fromkeys([*sys.argv[1:], brokers.UNSUPPORTED]):
            prepare(brokers.broker_binary, version)
        for job in jobs:
            job.result()
