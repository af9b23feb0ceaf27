"""Flow hosts, their bundles, and the commands that they run."""

import signal
import sys
import time
from types import SimpleNamespace

import msgspec
import pytest

from acpq.flows.bundle import unpack
from acpq.flows.shell import run_command
from acpq_worker.cleanup.submissions import _LEAST_BUNDLE_SECONDS
from acpq_worker.hosts import host


@pytest.mark.anyio
async def test_a_busy_host_is_replaced_long_before_its_bundle_counts_as_unused(monkeypatch):
    child = SimpleNamespace(stdout=None, returncode=None)
    warm = host.FlowHost(host.FlowHostKey("digest", "flow.py", "flow", "/", None), child)
    assert not warm.is_spent
    later = time.time() + _LEAST_BUNDLE_SECONDS / 2
    monkeypatch.setattr(host, "time", SimpleNamespace(time=lambda: later))
    assert warm.is_spent


def test_unpacking_yields_to_another_worker_and_hides_no_other_error(tmp_path):
    bundle = msgspec.msgpack.encode({"flow.py": (b"", False)})
    unpack(bundle, tmp_path / "twice")
    unpack(bundle, tmp_path / "twice")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        unpack(bundle, tmp_path / "file")


def test_a_command_that_a_nameless_signal_ends_has_a_result():
    number = signal.SIGRTMIN + 1 if sys.platform == "linux" else signal.SIGKILL
    result = run_command(["sh", "-c", f"kill -{int(number)} $$"], check=False)
    assert (result.exit_code, result.signal) == (None, getattr(number, "name", f"SIG{number}"))
