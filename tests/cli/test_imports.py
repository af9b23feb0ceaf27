"""Imports are most of a short command's time, so what a prompt may import is held to a list."""

import sys
from importlib.metadata import packages_distributions

LIBRARIES = {"anyio", "msgspec", "nats", "typing_extensions"}
# Packages of ours that only other commands need.
UNNEEDED = (
    "acpq.client.loops",
    "acpq.flows",
    "acpq.git",
    "acpq.presets",
    "acpq_cli.parsing.app",
    "acpq_cli.local",
    "acpq_coordinator",
    "acpq_worker",
)


def imported_by(user, *arguments):
    said = user(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    lines = [line for line in said.splitlines() if line.startswith("import time:")]
    modules = [line.rpartition("|")[2].strip() for line in lines]
    return set(modules[modules.index("site") + 1 :])  # What comes before is the installation's.


def libraries_in(modules):
    installed = packages_distributions().keys() - sys.stdlib_module_names
    names = {module.partition(".")[0] for module in modules}
    return {name for name in names & installed if not name.startswith("acpq")}


def test_a_prompt_imports_only_what_it_needs(user):
    agent = ("--agent", user.agent())
    user(*agent, "sessions", "new")
    for verb in ("exec", "prompt"):
        modules = imported_by(user, *agent, verb, "hello")
        # anyio tries sniffio, which only some other package may have brought.
        assert libraries_in(modules) - {"sniffio"} == LIBRARIES
        assert [module for module in modules if module.startswith(UNNEEDED)] == []


def test_starting_the_cluster_imports_no_client(user):
    assert libraries_in(imported_by(user, "up")) <= {"msgspec", "typing_extensions"}
