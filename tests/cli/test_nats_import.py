"""The command leaves out the parts of nats-py that acpq does not call."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nats.aio.client
from nats.js.api import Header

from acpq_cli.nats_import import NatsHeader

PROGRAM = """
import json, sys
from acpq_cli import nats_import
nats_import.leave_out_unused_parts()
import nats.aio.client
loaded = [name for name in ("nats.js.api", "importlib.metadata") if name in sys.modules]
import importlib.metadata, nats.js
print(json.dumps([loaded, nats.aio.client.__version__, nats.js.api.Header.MSG_ID]))
"""


def test_the_unused_parts_load_only_when_something_asks_for_them():
    said = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stdout
    assert json.loads(said) == [[], nats.aio.client.__version__, "Nats-Msg-Id"]


def test_the_stand_in_has_all_that_the_core_client_reads():
    sources = Path(nats.aio.client.__file__).parent.glob("*.py")
    used = {
        name for each in sources for name in re.findall(r"nats\.js\.([\w.]+)", each.read_text())
    }
    headers = {name.removesuffix(".value") for name in used} - {
        "JetStreamContext",  # Only `jetstream()` and `jsm()` use these, and acpq calls neither.
        "JetStreamManager",
    }
    assert headers == {f"api.Header.{header.name}" for header in NatsHeader}
    assert all(header.value == Header[header.name].value for header in NatsHeader)


def test_an_exec_does_not_load_them(user):
    flags = ("--agent", user.agent(), "--format", "quiet")
    done = user(*flags, "exec", "hello", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert done.stdout == "hello\n"
    assert "nats.aio.client" in loaded
    assert not loaded & {"nats.js.api", "importlib.metadata._meta", "typer", "rich", "psutil"}
