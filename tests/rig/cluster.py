"""Clusters to test against: the local one, or a broker with roles as separate processes."""

import subprocess
from contextlib import contextmanager

from tests.rig.containers import chosen_broker_class
from tests.rig.user import ACPQ, User, clean_environment
from tests.rig.waiting import assert_no_process_left, wait_until

# Short enough to wait out, and long enough for a renewal on a machine that is fully loaded.
QUICK_LEASE = {"ACPQ_LEASE": "3s", "ACPQ_KILL_GRACE": "1s"}


@contextmanager
def local_cluster(directory, binary, **settings):
    """The environment of a local cluster, which the first command starts."""
    home = directory / "home"
    usual = {"ACPQ_NATS_SERVER": str(binary), "ACPQ_SYNC": "0", "ACPQ_KILL_GRACE": "1s"}
    env = clean_environment(home, **usual | settings)
    try:
        yield env
    finally:
        subprocess.run([*ACPQ, "down"], env=env, capture_output=True, timeout=60, check=True)
        assert_no_process_left(home)
    log = home / "local/cluster.log"
    assert not log.exists() or "Traceback" not in (said := log.read_text()), said[-5000:]


class Cluster:
    """A broker, and whichever roles the test starts. `user` is a client of it."""

    def __init__(self, directory, binary, **broker_options):
        self.directory = directory
        self.broker = chosen_broker_class()(directory / "broker", binary, **broker_options)
        self.broker.start()
        env = clean_environment(directory / "home", ACPQ_URL=self.broker.url, **QUICK_LEASE)
        self.user = User(env, directory)
        self.roles = []

    def coordinator(self, *arguments, wait=True, **env):
        return self._start(["coordinator", *arguments], env, wait and "coordinating on")

    def worker(self, *arguments, wait=True, **env):
        return self._start(["worker", *arguments], env, wait and " slots")

    def close(self):
        self.user.end_commands()
        for role in self.roles:
            role.kill()
            role.wait()
        self.broker.kill()
        for home in {self.user.home, *(role.home for role in self.roles)}:
            assert_no_process_left(home)
        for role in self.roles:
            assert "Traceback" not in (said := role.log.read_text()), said[-5000:]

    def _start(self, arguments, env, ready_line):
        log = self.directory / f"{arguments[0]}-{len(self.roles)}.log"
        env = self.user.env | env
        with log.open("wb") as file:
            argv = [*ACPQ, *map(str, arguments)]
            role = subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        role.log, role.home = log, env["ACPQ_HOME"]
        self.roles.append(role)
        if ready_line:
            wait_until(lambda: ready_line in log.read_text() or role.poll() is not None, ready_line)
            assert ready_line in log.read_text(), log.read_text()
        return role
