"""Lists the stored format in `stored_types.txt`, by stored names only.

A struct is named by its tag, or else by the first field that leads to it from one of the roots.
"""

import json
from functools import reduce
from operator import or_
from pathlib import Path

import msgspec
from msgspec import inspect

from acpq.client.sessions.archives import Archive
from acpq.cluster.address import ClusterFile
from acpq.config.environment import SavedEnvironment
from acpq.git.local_worktree import WorktreeRecord
from acpq.wire import (
    ceilings,
    control,
    costs,
    effects,
    events,
    jobs,
    lanes,
    leases,
    logins,
    loop_events,  # noqa: F401
    loops,
    messages,
    notifications,
    preset_checks,
    preset_events,  # noqa: F401
    presets,
    pushes,
    questions,
    run_events,  # noqa: F401
    runs,
    sessions,
    stages,
    totals,
    workers,
    worktrees,
)
from acpq_cli.acp_server.records import SessionFileHeader, SessionFileLine

LISTING = Path(__file__).with_suffix(".txt")

ROOTS = {
    "inbox": messages.Envelope,
    "run": effects.JournalEntry[runs.RunRecord, runs.RunHead],
    "lane": lanes.Lane,
    "loop": loops.Loop,
    "claim": jobs.Claim,
    "receipt": messages.Receipt,
    "event": events.Event,
    "transcript": sessions.TranscriptTurn,
    "worker": workers.WorkerHeartbeat,
    "lease": leases.WorkerLease,
    "departed": workers.DepartedWorker,
    "verdict": questions.PermissionAnswer,
    "login": logins.LoginLimit,
    "push": pushes.PushedCommit,
    "ending": totals.RunEnding,
    "totals": totals.Totals,
    "follower": notifications.FollowerMark,
    "target": notifications.TargetStatus,
    "cost_entry": costs.CostEntry,
    "cost_totals": costs.CostTotals,
    "ceiling": ceilings.Ceiling,
    "push_result": pushes.PushResult,
    "pull_result": pushes.PullResult,
    "layer": worktrees.BundleLayer,
    "control": control.AgentControl,
    "check": loops.LoopCheck,
    "preset_plan": presets.PresetPlan,
    "preset_state": presets.PresetState,
    "preset_turn": presets.TurnReport,
    "preset_fork": stages.ForkOutput,
    "preset_branch": presets.BranchReport,
    "preset_join": presets.JoinReport,
    "preset_commands": presets.CommandsReport,
    "preset_fault": presets.HookFailure,
    "preset_letter": presets.OperatorMessage,
    "preset_unscreened": preset_checks.UnscreenedWork,
    "archive_file": Archive,
    "cluster_file": ClusterFile,
    "environment_file": SavedEnvironment,
    "editor_file_header": SessionFileHeader,
    "editor_file_line": SessionFileLine,
    "worktree_file": WorktreeRecord,
    "event_type": reduce(or_, events.event_types().values()),
}


class _Lister:
    def __init__(self):
        self.names = {}
        self._unlisted = []
        self.lines = [
            f"{name} = {self._text(inspect.type_info(root), name)}" for name, root in ROOTS.items()
        ]
        for struct, name in self._unlisted:
            if struct.tag in ("update", "stray_update"):
                continue  # Their fields are the agent's.
            for field in struct.fields:
                text = self._text(field.type, f"{name}.{field.encode_name}")
                self.lines.append(f"{name}.{field.encode_name}: {text}{_default(field)}")

    def _text(self, kind, name):
        match kind:
            case inspect.StructType():
                cls = getattr(kind.cls, "__origin__", kind.cls)
                if cls not in self.names:
                    self.names[cls] = kind.tag or name
                    self._unlisted.append((kind, self.names[cls]))
                return f"<{self.names[cls]}>"
            case inspect.UnionType():
                return " | ".join(sorted(self._text(each, name) for each in kind.types))
            case inspect.CollectionType():
                return f"[{self._text(kind.item_type, name)}]"
            case inspect.DictType():
                return f"{{{self._text(kind.value_type, name)}}}"
            case inspect.LiteralType():
                return " | ".join(map(json.dumps, kind.values))
        return type(kind).__name__.removesuffix("Type").lower()


def _default(field):
    """A value that equals its default is not written, so the default is part of the format."""
    if field.required:
        return ""
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return f" = {msgspec.json.encode(value).decode()}"


def named_structs():
    return _Lister().names


def current():
    return sorted(_Lister().lines)


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in current()))
