"""Importing nats-py without the parts that acpq never calls, which cost a fifth of a command.

The module `nats.aio.client` imports all of nats-py's JetStream client for the names of three
headers, and `importlib.metadata` for its own version. acpq has its own JetStream client. Only
acpq's own processes do this: a program that uses `acpq.Client` gets nats-py whole.
"""

import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any

_CLIENT = "nats.aio.client"


class NatsHeader(StrEnum):
    """The members of `nats.js.api.Header` that nats-py's core client reads."""

    CONSUMER_STALLED = "Nats-Consumer-Stalled"
    DESCRIPTION = "Description"
    STATUS = "Status"


def leave_out_unused_parts() -> None:
    """Takes effect when nats-py is first imported, which many commands never do."""
    sys.meta_path.insert(0, _NatsClientFinder())


class _NatsClientFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _CLIENT else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _NatsClientLoader(name, spec.loader.path)
        return spec


class _NatsClientLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        jetstream = SimpleNamespace(api=SimpleNamespace(Header=NatsHeader))
        # None makes an import fail, which nats-py allows for.
        wanted: dict[str, Any] = {"nats.js": jetstream, "importlib.metadata": None}
        stand_ins = {name: each for name, each in wanted.items() if name not in sys.modules}
        sys.modules.update(stand_ins)
        try:
            super().exec_module(module)
        finally:
            for name in stand_ins:
                del sys.modules[name]
        # A later `import nats.js` loads the real package, and replaces this attribute.
        vars(sys.modules["nats"]).setdefault("js", jetstream)
        if version := self._installed_version():  # The broker shows it for each connection.
            vars(module)["__version__"] = version

    def _installed_version(self) -> str | None:
        for name in os.listdir(self.path.rsplit(os.sep, 3)[0]):
            if name.startswith("nats_py-") and name.endswith(".dist-info"):
                return name.removeprefix("nats_py-").removesuffix(".dist-info")
        return None
