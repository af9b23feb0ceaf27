"""Coding agents as durable, distributed jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

from acpq.version import __version__

if TYPE_CHECKING:
    from acpq.client.client import Client
    from acpq.client.loops.handle import LoopHandle
    from acpq.client.runs.handle import RunHandle
    from acpq.client.sessions.handle import Session
    from acpq.errors import AcpqError, ConflictError
    from acpq.flows.context import Context, StepResult
    from acpq.flows.flow import Flow
    from acpq.flows.nodes import Decision, FlowNode
    from acpq.flows.policies import Limit, Retry
    from acpq.flows.replies import extract_json
    from acpq.flows.shell import Command, ShellResult
    from acpq.history.views import Run
    from acpq.wire.events import Event

__all__ = [
    "AcpqError",
    "Client",
    "Command",
    "ConflictError",
    "Context",
    "Decision",
    "Event",
    "Flow",
    "FlowNode",
    "Limit",
    "LoopHandle",
    "Retry",
    "Run",
    "RunHandle",
    "Session",
    "ShellResult",
    "StepResult",
    "__version__",
    "extract_json",
]

# Imported on first use, so that a flow's host does not pay for the client, nor the reverse.
_MODULES = {
    "client.client": ["Client"],
    "client.runs.handle": ["RunHandle"],
    "client.loops.handle": ["LoopHandle"],
    "client.sessions.handle": ["Session"],
    "history.views": ["Run"],
    "errors": ["AcpqError", "ConflictError"],
    "flows.context": ["Context", "StepResult"],
    "flows.flow": ["Flow"],
    "flows.nodes": ["Decision", "FlowNode"],
    "flows.policies": ["Limit", "Retry"],
    "flows.replies": ["extract_json"],
    "flows.shell": ["Command", "ShellResult"],
    "wire.events": ["Event"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"acpq.{module}"), name)
        raise AttributeError(f"module 'acpq' has no attribute {name!r}")
