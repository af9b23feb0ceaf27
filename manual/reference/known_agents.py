"""The agents that have a name, from the table that launches them."""

from collections.abc import Iterator

from acpq.config.agents import AGENTS, ALIASES, AgentSpec
from manual.reference.markdown import code, table

# What a field of `AgentSpec` means to a user, if the field is set.
_TRAITS = {
    "one_session": "Each session gets its own process.",
    "needs_services": "acpq offers it files and terminals, without which it acts unasked.",
    "outlives_cancel": "Its commands run on after a cancel, so acpq ends the process once the "
    "other turns are over.",
    "takes_unlisted_models": "acpq passes on a `--model` that the agent does not list.",
    "error_reply": "acpq tells a model's error from a refusal.",
    "keeps_pi_record": "It ends a failed turn like a good one, so acpq reads the model's error "
    "from the record under `~/.pi`. Without that record, a turn must end with text.",
    "question_prefix": "acpq never answers its multiple-choice questions, and the turn exits 5.",
    "takes_limits_as_flags": "It gets `--max-turns` and `--allowed-tools` as flags.",
}
_NOTES = {
    "claude": "It loads only project and local settings, unless "
    "`ACPQ_CLAUDE_INCLUDE_USER_SETTINGS=1`. Your own `deny` rules hold either way.",
    "codex": "acpq asks it to report a model's error as a failure, and not as a reply.",
    "devin": "acpq introduces itself as Windsurf, which Devin requires.",
    "grok-build": "It logs in with `XAI_API_KEY`, or else with its cached token.",
    "pi": "It also needs `pi`.",
}


def blocks() -> Iterator[str]:
    yield "# Known agents"
    yield "[Agents](agents.md#known-agents) says which of these are tested, and how to add one."
    yield table(
        ("Name", "Command", "If it is not installed", "Notes"),
        (
            (
                code(name, *(alias for alias in ALIASES if ALIASES[alias] == name)),
                code(spec.command.removesuffix(" --uid=")),  # That flag is for Linux only.
                code((spec.download or "").format(version=spec.version)),
                " ".join(_notes(name, spec)),
            )
            for name, spec in AGENTS.items()
        ),
    )
    yield "`demo` is the [scripted agent](scripted-agent.md), which needs no model or key."
    yield "## Modes that ask"
    yield "An agent that [must ask](permissions.md#agents-that-must-ask) runs only in these modes."
    yield table(
        ("Agent", "Modes"),
        (
            (code(name), code(*spec.asking.modes) or "All")
            for name, spec in AGENTS.items()
            if spec.asking
        ),
    )
    yield "## State folders"
    yield "[The sandbox](sandbox.md) leaves these paths writable."
    yield table(
        ("Agent", "Paths"),
        (
            (code(name), code(*spec.state_paths))
            for name, spec in AGENTS.items()
            if spec.state_paths
        ),
    )


def _notes(name: str, spec: AgentSpec) -> Iterator[str]:
    if name in _NOTES:
        yield _NOTES[name]
    yield from (text for field, text in _TRAITS.items() if getattr(spec, field))
    if spec.older_flag:
        yield f"If it exits at once, acpq tries `{spec.older_flag[1]}`."
