"""The broker of the `cluster` fixture from the official image, through testcontainers.

`ACPQ_TEST_NATS_IMAGE=nats:2.15.1-alpine` selects it. It needs a Docker engine on Linux, since the
container shares the host's network and the test's directory, and so the configuration is the same.
"""

import os
import signal

from tests.rig.brokers import Broker


class ContainerBroker(Broker):
    def _launch(self, argv):
        from testcontainers.core.container import DockerContainer

        shared = str(self.directory)
        container = (
            DockerContainer(os.environ["ACPQ_TEST_NATS_IMAGE"])
            .with_kwargs(network_mode="host", user=f"{os.getuid()}:{os.getgid()}")
            .with_volume_mapping(shared, shared, "rw")
            .with_command([*argv[1:], "--log", str(self.log)])
        )
        self.log.write_bytes(b"")
        return _Contained(container.start())


class _Contained:
    """As much of `Popen` as the rig uses."""

    def __init__(self, container):
        self._container = container
        self._inner = container.get_wrapped_container()
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self._inner.reload()
            if self._inner.status in ("exited", "dead"):
                self.wait()
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            self.returncode = self._inner.wait(timeout=timeout)["StatusCode"]
            self._container.stop()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            self._inner.kill(int(number))

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def chosen_broker_class():
    return ContainerBroker if os.environ.get("ACPQ_TEST_NATS_IMAGE") else Broker
