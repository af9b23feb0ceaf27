"""A cluster from the files of `acpq cluster init`, on loopback or on the hosts of a `Network`."""

import re
import subprocess
from pathlib import Path

from acpq.cluster.address import read_cluster_file
from acpq_cli.cluster_init.files import write_cluster
from acpq_cli.cluster_init.nodes import parse_nodes
from acpq_cli.local.broker import LISTENING_LINE, free_port, is_port_free
from tests.rig.cluster import QUICK_LEASE
from tests.rig.user import ACPQ, User, clean_environment
from tests.rig.waiting import assert_no_process_left, wait_until


def loopback_brokers(count):
    """Values for `--broker` whose client and route ports are all free."""
    ports = set()
    while len(ports) < count:
        port = free_port()
        if is_port_free(port + 2000) and not {port - 2000, port + 2000} & ports:
            ports.add(port)
    return [f"127.0.0.1:{port}" for port in ports]


class Service:
    """A process that can be started again. Its log holds all its lives."""

    def __init__(self, argv, log, ready_line, *, cwd, env=None, host=None):
        self.log, self.host, self.env = log, host, env
        self.process = None
        self._argv = [*(host.launcher(cwd) if host else ()), *map(str, argv)]
        self._cwd, self._ready_line, self._offset = cwd, ready_line, 0

    def start(self):
        with self.log.open("ab") as log:
            self._offset = log.tell()
            self.process = subprocess.Popen(
                self._argv,
                cwd=self._cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def said(self):
        """What it has logged since its latest start."""
        return self.log.read_bytes()[self._offset :].decode(errors="replace")

    def ready(self):
        line = self._ready_line
        wait_until(lambda: line in self.said() or self.process.poll() is not None, line)
        assert line in self.said(), self.said()[-3000:]
        return self

    @property
    def id(self):
        """Of a worker, since its latest start."""
        return re.findall(r"worker (\S+) has \d+ slots", self.ready().said())[-1]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class SecuredCluster:
    """Running brokers, and whichever roles the test starts. `user` has the client's file.

    With `hosts`, a broker runs on each. Otherwise there are `brokers` of them on loopback.
    """

    def __init__(self, directory, binary, *, brokers=1, hosts=(), sync=False, **settings):
        self.directory, self.files = directory, directory / "the cluster"
        nodes = parse_nodes([host.address for host in hosts] or loopback_brokers(brokers))
        write_cluster(self.files, nodes, sync=sync)
        settings = QUICK_LEASE | {"ACPQ_CLUSTER": str(self.file("client"))} | settings
        self.user = User(clean_environment(directory / "home", **settings), directory)
        self.roles = []
        self.brokers = [
            Service(
                [binary, "--config", "nats.conf", "--store_dir", "store"],
                directory / f"{node.name}.log",
                LISTENING_LINE,
                cwd=self.files / node.name,
                host=host,
            )
            for node, host in zip(nodes, hosts or [None] * brokers, strict=True)
        ]

    def __enter__(self):
        try:
            # One by one: brokers that start at the same instant can leave one out of the cluster.
            for broker in self.brokers:
                broker.start().ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.user.end_commands()
        for service in (*self.roles, *self.brokers):
            service.kill()
        for home in {str(self.user.home), *(role.env["ACPQ_HOME"] for role in self.roles)}:
            assert_no_process_left(home)
        for role in self.roles:
            assert "Traceback" not in (said := role.log.read_text()), said[-5000:]

    def file(self, role) -> Path:
        return self.files / f"{role}.json"

    def address(self, role):
        return read_cluster_file(str(self.file(role)), "ACPQ_CLUSTER")

    def coordinator(self, *arguments, host=None, **env):
        """Started, but not yet `ready()`."""
        return self._role("coordinator", arguments, "coordinating on", host, env)

    def worker(self, *arguments, host=None, **env):
        """Started, but not yet `ready()`. It has the user's ACPQ_HOME unless given another."""
        return self._role("worker", arguments, " slots", host, env)

    def _role(self, name, arguments, ready_line, host, env):
        env = self.user.env | {"ACPQ_CLUSTER": str(self.file(name))} | env
        log = self.directory / f"{name}-{len(self.roles)}.log"
        argv = [*ACPQ, name, *arguments]
        self.roles.append(Service(argv, log, ready_line, cwd=self.directory, env=env, host=host))
        return self.roles[-1].start()
