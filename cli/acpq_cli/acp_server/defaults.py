"""The run flags given to `acpq acp`, which are defaults for each command from the editor."""

from dataclasses import fields
from typing import get_args

from acpq.config.option_spec import long_flag, rivals_of
from acpq.config.options import RUN_OPTIONS
from acpq_cli.flags.common import RunFlags
from acpq_cli.parsing.parameters import Option

# If a command gives any flag of a group, the server's defaults for that group are dropped.
_GROUPS = (
    {"-a", "--agent-name", "--default-agent", "--agent", "-b", "--backend"},
    {"--approve-all", "--approve-reads", "--deny-all"},
    {"--worktree", "--no-worktree", "--ship", "--repo", "--workspace"},
)


def default_words(flags: RunFlags, words: list[str]) -> list[str]:
    own = words[: words.index("--")] if "--" in words else words
    given = {word.partition("=")[0] if word.startswith("--") else word[:2] for word in own}
    chosen = [row.name for row in RUN_OPTIONS.values() if given & {row.flag, *row.flags}]
    given |= {flag for group in _GROUPS if group & given for flag in group}
    given |= {RUN_OPTIONS[rival].flag for name in chosen for rival in rivals_of(RUN_OPTIONS, name)}
    added = []
    for field in fields(flags):
        option: Option = get_args(field.type)[1]
        flag, value = long_flag(field.name, option.names), getattr(flags, field.name)
        opposite = f"--no-{flag[2:]}"
        if value == field.default or given & {flag, opposite, *option.names}:
            continue
        if isinstance(value, bool):
            added.append(flag if value else opposite)
        else:
            added += [f"{flag}={each}" for each in (value if isinstance(value, list) else [value])]
    return added
