"""The pytest plugin behind `make quick`, which keeps only the tests that run in this process.

A test that asks for a broker is deselected. Any other test is skipped at the moment when it tries
to start a program, so nobody has to keep a list.
"""

import sys

import pytest
from hypothesis import settings

_STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
_REASON = "it starts a program"


class ProgramGuard:
    def __init__(self):
        self.is_in_test = self.has_refused = False

    def audit(self, event, _arguments):
        if self.is_in_test and event in _STARTS:
            self.has_refused = True
            pytest.skip(_REASON)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.is_in_test, self.has_refused = True, False
        try:
            return (yield)
        finally:
            self.is_in_test = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        # A task group or a thread can turn the skip into another exception.
        if report.failed and self.has_refused:
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, _REASON)
        return report


def pytest_configure(config):
    settings.register_profile("quick", settings(), max_examples=5)
    settings.load_profile("quick")
    guard = ProgramGuard()
    sys.addaudithook(guard.audit)
    config.pluginmanager.register(guard)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[i for i in items if "nats_server" in i.fixturenames])
    items[:] = [item for item in items if "nats_server" not in item.fixturenames]
