"""The table of a run's options.

Each field is a keyword of the client. Its flag, its checks, its setting, its key in a loops file,
and what a retry, a key and the editor do with it all follow from its row.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from acpq.config.option_spec import OptionSpec, table_of
from acpq.util.durations import Duration
from acpq.util.limits import STEPS
from acpq.wire.graph import PermissionMode, SandboxMode
from acpq.wire.options import AuthPolicy, ContextLoss, OnLimit, Priority, Unattended


class PlaceOptions(TypedDict, total=False):
    """Where a run works. With `workspace` or `repo`, `cwd` is a directory within that."""

    cwd: Annotated[
        str | os.PathLike[str] | None,
        OptionSpec("The directory to work in.", "DIR", flag_type=Path, stored=None),
    ]
    pool: Annotated[str | None, OptionSpec("Work on a worker of this pool.", "NAME", stored=None)]
    workspace: Annotated[
        str | None,
        OptionSpec(
            "Work in the directory that workers registered under this name.",
            "NAME",
            excludes=("pool", "repo", "ship"),
            stored=None,
        ),
    ]
    repo: Annotated[
        str | None,
        OptionSpec("Work in a clone, in a pool.", "URL[#REF]", excludes=("ship",), stored=None),
    ]
    ship: Annotated[
        bool | None,
        OptionSpec("Work in a copy of this repository as it is, in a pool.", stored=None),
    ]


class RunOptions(PlaceOptions, total=False):
    """What everything that starts a run takes. None stands for the setting, or the default."""

    agent: Annotated[
        str | None, OptionSpec("An agent by its command line.", "COMMAND", defines_task=True)
    ]
    worktree: Annotated[
        bool | None, OptionSpec("Work in a git worktree; see `acpq runs diff`.", stored=None)
    ]
    base: Annotated[
        str | None,
        OptionSpec(
            "Start worktrees from this commit, without uncommitted changes.",
            "REF",
            stored=None,
        ),
    ]
    include: Annotated[
        Sequence[str] | None,
        OptionSpec(
            "Copy these ignored files into worktrees, as .worktreeinclude does.",
            "A,B",
        ),
    ]
    setup: Annotated[
        str | None,
        OptionSpec(
            "Run this once in each new worktree, before its first step.",
            "CMD",
            stored="setup_command",
        ),
    ]
    setup_timeout: Annotated[Duration | None, OptionSpec("For the --setup command. [30m]")]
    key: Annotated[str | None, OptionSpec(stored=None)]
    env: Annotated[Mapping[str, str] | None, OptionSpec(stored=None)]

    # What the agent may do.
    permissions: Annotated[
        PermissionMode | None,
        OptionSpec(
            stored="permissions.mode", setting="default_permissions", default="approve-reads"
        ),
    ]
    policy: Annotated[
        Mapping[str, Any] | None,
        OptionSpec(
            "Rules that come before the mode.",
            "JSON|FILE",
            flags=("--policy", "--permission-policy"),
            stored="permissions.policy",
        ),
    ]
    non_interactive_permissions: Annotated[
        Unattended | None,
        OptionSpec(
            "What to do with a question when there is no terminal.",
            stored="permissions.unattended",
            setting=True,
            default="deny",
        ),
    ]
    interactive: Annotated[bool | None, OptionSpec(stored="permissions.attended")]
    approval_timeout: Annotated[
        Duration | None,
        OptionSpec(
            "Deny an unanswered question. [1h]",
            stored="permissions.timeout",
            setting=True,
            default=3600.0,
        ),
    ]
    sandbox: Annotated[
        SandboxMode | None, OptionSpec("Confine what agents and commands can write. [auto]")
    ]

    # How the agent is set up.
    auth_policy: Annotated[
        AuthPolicy | None,
        OptionSpec(
            "What to do if no login of the agent's has a credential.", setting=True, default="skip"
        ),
    ]
    mode: Annotated[str | None, OptionSpec()]
    model: Annotated[str | None, OptionSpec("One of the agent's models.", "ID")]
    config_options: Annotated[
        Mapping[str, str] | None,
        OptionSpec(
            "Set an option of the agent's; repeatable.",
            "KEY=VALUE",
            flags=("--config-option",),
            flag_type=list[str],
            stored="setup.options",
        ),
    ]
    system_prompt: Annotated[
        str | None,
        OptionSpec("Replace the agent's system prompt.", excludes=("append_system_prompt",)),
    ]
    append_system_prompt: Annotated[
        str | None, OptionSpec("Add to the agent's system prompt.", may_be_empty=True)
    ]
    allowed_tools: Annotated[
        Sequence[str] | None,
        OptionSpec(
            "Ask the agent to use only these tools (not enforced).", "A,B", may_be_empty=True
        ),
    ]
    max_turns: Annotated[
        int | None,
        OptionSpec(
            "Ask the agent to take at most this many model turns (not enforced).", most=1 << 31
        ),
    ]
    mcp_servers: Annotated[
        Sequence[Mapping[str, Any]] | None,
        OptionSpec("A file with mcpServers.", "FILE", flags=("--mcp-config",), flag_type=Path),
    ]
    fs: Annotated[bool | None, OptionSpec("Offer the agent acpq's file access.", negatable=True)]
    terminal: Annotated[
        bool | None, OptionSpec("Offer the agent acpq's terminals.", negatable=True)
    ]
    on_context_lost: Annotated[
        ContextLoss | None, OptionSpec("If the agent cannot restore a conversation. [rebuild]")
    ]
    fresh: Annotated[bool | None, OptionSpec()]
    verbose: Annotated[bool | None, OptionSpec()]

    priority: Annotated[Priority | None, OptionSpec("Whose steps get a free slot first. [normal]")]

    # Limits.
    timeout: Annotated[
        Duration | None, OptionSpec("For the whole run, time queued included.", setting=True)
    ]
    step_timeout: Annotated[Duration | None, OptionSpec("For each step of a flow. [15m]")]
    startup_timeout: Annotated[
        Duration | None,
        OptionSpec("For each phase of an agent's start. [2m]", setting=True, default=120.0),
    ]
    idle_timeout: Annotated[
        Duration | None,
        OptionSpec("For an agent's silence in a turn. [30m]", setting=True, default=1800.0),
    ]
    ttl: Annotated[
        Duration | None,
        OptionSpec("Keep an idle agent warm; 0 is for ever. [5m]", setting=True, default=300.0),
    ]
    budget: Annotated[float | None, OptionSpec("Stop once this is spent.")]
    on_limit: Annotated[
        OnLimit | None, OptionSpec("At a usage limit. [wait, but fail for a single prompt]")
    ]
    fallback: Annotated[
        str | None, OptionSpec("Use this while the agent is out of quota.", "AGENT")
    ]
    backoff: Annotated[
        Duration | None, OptionSpec("The first wait at a limit that names no reset. [1m]")
    ]
    attempts: Annotated[int | None, OptionSpec("Tries if workers are lost. [3]", most=1000)]
    prompt_retries: Annotated[
        int | None,
        OptionSpec("Repeats of a prompt that failed before it did anything.", least=0, most=1000),
    ]
    max_steps: Annotated[int | None, OptionSpec(most=STEPS)]

    # For a flow's preset nodes.
    node_preset: Annotated[Mapping[str, str] | None, OptionSpec(metavar="NODE=PRESET")]
    node_setting: Annotated[Mapping[str, str] | None, OptionSpec(metavar="KEY=VALUE")]


RUN_OPTIONS = table_of(RunOptions)
PLACE_OPTIONS = {name: RUN_OPTIONS[name] for name in PlaceOptions.__annotations__}
