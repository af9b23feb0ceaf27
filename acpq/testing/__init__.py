"""Tools for testing flows and clients without a model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acpq.testing.kit import InTurn, Script, ScriptedCluster

__all__ = ["InTurn", "Script", "ScriptedCluster"]

if not TYPE_CHECKING:
    # On first use, so that the scripted agent does not pay for the client.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("acpq.testing.kit"), name)
        raise AttributeError(f"module 'acpq.testing' has no attribute {name!r}")
