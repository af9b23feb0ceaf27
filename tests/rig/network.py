"""Hosts in network namespaces, on one bridge with the test.

It is for a test that `rerun_isolated` has put into a namespace of its own, so the machine's network
is never touched. A host lasts no longer than the process that made it.
"""

import os
import subprocess

from tests.rig import tools
from tests.rig.namespace import INSIDE

HUB = "10.77.0.1"  # the test's own address
_BRIDGE = "hub"


class Host:
    def __init__(self, name, address, hosts_file):
        self.name, self.address = name, address
        hold = 'mount --bind "$0" /etc/hosts && echo made && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", hold, hosts_file],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"made\n", "could not make the namespaces"
        self.pid = self._holder.pid

    def launcher(self, cwd):
        """What to put before a command to run it on this host. The command keeps the pid."""
        return ["nsenter", "--target", str(self.pid), "--net", "--mount", "env", "-C", str(cwd)]

    def cut_off(self, *others):
        """Silently drop all that goes to or comes from the others, or with none given, anyone."""
        them = ", ".join(other.address for other in others) or f"{HUB}/24"
        self._nft(f"""table ip partition {{
            chain incoming {{ type filter hook input priority 0; ip saddr {{ {them} }} drop; }}
            chain outgoing {{ type filter hook output priority 0; ip daddr {{ {them} }} drop; }}
        }}""")

    def heal(self):
        self._nft("flush ruleset")

    def close(self):
        self._holder.communicate()

    def _nft(self, script):
        _run([*self.launcher("/"), tools.install("nftables") / "nft", "-f", "-"], script)


class Network:
    """Hosts know each other by name; the test knows them by address."""

    def __init__(self, directory):
        assert os.environ.get(INSIDE), "start the test with `rerun_isolated`"
        self.hosts = {}
        self._names = directory / "hosts"
        self._names.write_text("127.0.0.1 localhost\n")
        _ip(f"link add name {_BRIDGE} up type bridge", f"address add {HUB}/24 dev {_BRIDGE}")

    def host(self, name, *aliases):
        number = len(self.hosts) + 2
        host = self.hosts[name] = Host(name, f"{HUB[:-1]}{number}", self._names)
        with self._names.open("a") as names:
            names.write(f"{host.address} {' '.join([name, *aliases])}\n")
        _ip(
            f"link add name port{number} type veth peer name eth0 netns {host.pid}",
            f"link set port{number} master {_BRIDGE} up",
        )
        inside = ("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
        _ip(*inside, launcher=host.launcher("/"))
        return host

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.close()
        _ip(f"link delete {_BRIDGE}")


def _ip(*commands, launcher=()):
    _run([*launcher, tools.install("iproute2") / "ip", "-batch", "-"], "\n".join(commands))


def _run(argv, script):
    done = subprocess.run(argv, input=script + "\n", text=True, capture_output=True)
    assert done.returncode == 0, f"{script}\n{done.stderr}"
