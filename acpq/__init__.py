"""Coding agents as durable, distributed jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acpq.client.approvals import Approvals as Approvals
    from acpq.client.backlog.handle import BacklogHandle as BacklogHandle
    from acpq.client.backlog.handle import TicketView as TicketView
    from acpq.client.backlog.options import BacklogOptions as BacklogOptions
    from acpq.client.budget import Budget as Budget
    from acpq.client.budget import CeilingView as CeilingView
    from acpq.client.client import Client as Client
    from acpq.client.costs import CostReport as CostReport
    from acpq.client.costs import CostRow as CostRow
    from acpq.client.health import Health as Health
    from acpq.client.loops.handle import LoopHandle as LoopHandle
    from acpq.client.loops.items import ItemView as ItemView
    from acpq.client.loops.options import LoopOptions as LoopOptions
    from acpq.client.loops.registry import Loops as Loops
    from acpq.client.loops.views import CommandFailureView as CommandFailureView
    from acpq.client.loops.views import LoopChange as LoopChange
    from acpq.client.loops.views import LoopView as LoopView
    from acpq.client.loops.views import TickView as TickView
    from acpq.client.notifications import Notifications as Notifications
    from acpq.client.notifications import TargetTrial as TargetTrial
    from acpq.client.presets.handle import Iteration as Iteration
    from acpq.client.presets.handle import PresetRun as PresetRun
    from acpq.client.presets.handle import PresetView as PresetView
    from acpq.client.presets.registry import Presets as Presets
    from acpq.client.presets.registry import ProjectMemory as ProjectMemory
    from acpq.client.runs.cleaning import CleanResult as CleanResult
    from acpq.client.runs.handle import RunHandle as RunHandle
    from acpq.client.sessions.handle import Session as Session
    from acpq.client.sessions.registry import Sessions as Sessions
    from acpq.client.sessions.shipped_checkout import ShippedCheckout as ShippedCheckout
    from acpq.client.sessions.views import SessionChoices as SessionChoices
    from acpq.client.sessions.views import SessionEvent as SessionEvent
    from acpq.client.sessions.views import SessionSummary as SessionSummary
    from acpq.client.sessions.views import TurnView as TurnView
    from acpq.config.options import RunOptions as RunOptions
    from acpq.errors import AcpqError as AcpqError
    from acpq.errors import BrokerError as BrokerError
    from acpq.errors import CommandError as CommandError
    from acpq.errors import ConflictError as ConflictError
    from acpq.errors import DamagedDataError as DamagedDataError
    from acpq.errors import DeadlineError as DeadlineError
    from acpq.errors import DeniedError as DeniedError
    from acpq.errors import ExecDisabledError as ExecDisabledError
    from acpq.errors import FinalError as FinalError
    from acpq.errors import FlowError as FlowError
    from acpq.errors import ForgeError as ForgeError
    from acpq.errors import ForgeRefusedError as ForgeRefusedError
    from acpq.errors import ForgeUnreachableError as ForgeUnreachableError
    from acpq.errors import GitError as GitError
    from acpq.errors import JetStreamError as JetStreamError
    from acpq.errors import LocalClusterError as LocalClusterError
    from acpq.errors import NewerFormatError as NewerFormatError
    from acpq.errors import NotFoundError as NotFoundError
    from acpq.errors import QueueFullError as QueueFullError
    from acpq.errors import RunFailedError as RunFailedError
    from acpq.errors import StoreFullError as StoreFullError
    from acpq.errors import UsageError as UsageError
    from acpq.flows.backlog import Assignment as Assignment
    from acpq.flows.backlog import TicketActions as TicketActions
    from acpq.flows.context import BranchWorktree as BranchWorktree
    from acpq.flows.context import Context as Context
    from acpq.flows.context import StepResult as StepResult
    from acpq.flows.flow import Flow as Flow
    from acpq.flows.nodes import Decision as Decision
    from acpq.flows.nodes import FlowNode as FlowNode
    from acpq.flows.nodes import PresetResult as PresetResult
    from acpq.flows.policies import Limit as Limit
    from acpq.flows.policies import Retry as Retry
    from acpq.flows.replies import extract_json as extract_json
    from acpq.flows.shell import Command as Command
    from acpq.flows.shell import ShellResult as ShellResult
    from acpq.history.change_facts import ChangeCheck as ChangeCheck
    from acpq.history.changes import Change as Change
    from acpq.history.graphs import EdgeView as EdgeView
    from acpq.history.graphs import GraphView as GraphView
    from acpq.history.views import ApplyResult as ApplyResult
    from acpq.history.views import Approval as Approval
    from acpq.history.views import Condition as Condition
    from acpq.history.views import Diff as Diff
    from acpq.history.views import Finding as Finding
    from acpq.history.views import HoldView as HoldView
    from acpq.history.views import Run as Run
    from acpq.history.views import RunSummary as RunSummary
    from acpq.history.views import StepAttempt as StepAttempt
    from acpq.history.views import WorkerStep as WorkerStep
    from acpq.history.views import WorkerView as WorkerView
    from acpq.history.views import WorktreeView as WorktreeView
    from acpq.version import __version__ as __version__
    from acpq.wire.events import Event as Event
    from acpq.wire.notifications import TargetStatus as TargetStatus
    from acpq.wire.outcomes import Failure as Failure
    from acpq.wire.outcomes import Usage as Usage
    from acpq.wire.presets import MemoryEntry as MemoryEntry
    from acpq.wire.pushes import PullResult as PullResult
    from acpq.wire.pushes import PushResult as PushResult
else:
    # Each is imported on first use, so that flow code does not load the client, nor the reverse.
    _NAMES_BY_MODULE = {
        "client.approvals": "Approvals",
        "client.backlog.handle": "BacklogHandle TicketView",
        "client.backlog.options": "BacklogOptions",
        "client.budget": "Budget CeilingView",
        "client.client": "Client",
        "client.costs": "CostReport CostRow",
        "client.health": "Health",
        "client.notifications": "Notifications TargetTrial",
        "wire.notifications": "TargetStatus",
        "client.loops.handle": "LoopHandle",
        "client.loops.items": "ItemView",
        "client.loops.options": "LoopOptions",
        "client.loops.registry": "Loops",
        "client.loops.views": "CommandFailureView LoopChange LoopView TickView",
        "config.options": "RunOptions",
        "client.presets.handle": "Iteration PresetRun PresetView",
        "client.presets.registry": "Presets ProjectMemory",
        "client.runs.cleaning": "CleanResult",
        "client.runs.handle": "RunHandle",
        "client.sessions.handle": "Session",
        "client.sessions.registry": "Sessions",
        "client.sessions.shipped_checkout": "ShippedCheckout",
        "client.sessions.views": "SessionChoices SessionEvent SessionSummary TurnView",
        "errors": (
            "AcpqError BrokerError CommandError ConflictError DamagedDataError DeadlineError "
            "DeniedError ExecDisabledError FlowError GitError JetStreamError LocalClusterError "
            "NewerFormatError NotFoundError QueueFullError RunFailedError StoreFullError "
            "UsageError FinalError ForgeError ForgeRefusedError ForgeUnreachableError"
        ),
        "flows.backlog": "Assignment TicketActions",
        "flows.context": "BranchWorktree Context StepResult",
        "flows.flow": "Flow",
        "flows.nodes": "Decision FlowNode PresetResult",
        "flows.policies": "Limit Retry",
        "flows.replies": "extract_json",
        "flows.shell": "Command ShellResult",
        "history.change_facts": "ChangeCheck",
        "history.changes": "Change",
        "history.graphs": "EdgeView GraphView",
        "history.views": (
            "HoldView ApplyResult Approval Diff Run RunSummary StepAttempt WorkerView WorktreeView "
            "Condition Finding WorkerStep"
        ),
        "version": "__version__",
        "wire.events": "Event",
        "wire.pushes": "PullResult PushResult",
        "wire.outcomes": "Failure Usage",
        "wire.presets": "MemoryEntry",
    }
    _MODULES = {
        name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'acpq' has no attribute {name!r}")
        return getattr(import_module(f"acpq.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
