"""`completion`. typer's completion cannot handle flags or an agent before the command."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from acpq.cluster import local
from acpq.cluster.address import configured_address
from acpq.config.agents import agent_names
from acpq.config.home import Home, expanded
from acpq.config.settings import load_settings
from acpq.errors import AcpqError
from acpq.util.text import one_line
from acpq_cli.parsing.app import parameters_of
from acpq_cli.parsing.argv import bare_words, flag_value
from acpq_cli.parsing.overview import PURPOSES
from acpq_cli.parsing.parameters import Argument
from acpq_cli.parsing.registry import COMMANDS, GROUPS, VERBS
from acpq_cli.render.formats import status_text
from acpq_cli.render.streams import out

Candidates = dict[str, str]  # a word, and what it means

_CLUSTER_SECONDS = 2.0
_RUNS = 30
# Each script runs `acpq completion SHELL -- WORDS`, and falls back to file names.
_SCRIPTS = {
    "bash": r"""_acpq() {
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        printf -v line %q "${line%%$'\t'*}"
        COMPREPLY+=("$line")
    done < <(acpq completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _acpq acpq
""",
    "zsh": r"""#compdef acpq
_acpq() {
    local -a lines
    lines=(${(f)"$(acpq completion zsh -- "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
    lines=("${(@)lines//\\/\\\\}")
    lines=("${(@)lines//:/\\:}")
    lines=("${(@)lines/$'\t'/:}")
    if (( $#lines )); then _describe acpq lines; else _files; fi
}
if [[ $funcstack[1] == _acpq ]]; then _acpq "$@"; else compdef _acpq acpq; fi
""",
    "fish": r"""function __acpq_complete
    set -l current (commandline -ct)
    set -l lines (acpq completion fish -- (commandline -opc)[2..] "$current" 2>/dev/null)
    set -g __acpq_lines $lines
    set -q lines[1]
end
complete -c acpq -e
complete -c acpq -f -n __acpq_complete -a '$__acpq_lines'
""",
}


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], Argument(metavar="SHELL")],
    words: Annotated[
        list[str] | None,
        Argument(metavar="[-- WORDS]", help="The line to complete (for the script)."),
    ] = None,
) -> None:
    """Print the script that completes acpq's commands, flags, agents, sessions and runs.

    \b
    Example:
      eval "$(acpq completion bash)"    in ~/.bashrc
      eval "$(acpq completion zsh)"     in ~/.zshrc, after compinit
      acpq completion fish | source     in ~/.config/fish/config.fish
    """
    if not words:
        out.verbatim(_SCRIPTS[shell])
        return
    if shell == "bash":  # bash makes three words of `--flag=value`.
        words = [word for word in words if word != "="] + ([""] if words[-1] == "=" else [])
    for word, meaning in candidates(words[:-1], words[-1]).items():
        out.line(f"{word}\t{meaning}" if meaning else word)


def candidates(before: list[str], start: str) -> Candidates:
    """The words that begin with `start`. There are none where a file or free text belongs."""
    if "--" in before:
        return {}
    if start.startswith("--") and "=" in start:
        flag, _, value = start.partition("=")
        return {f"{flag}={w}": why for w, why in candidates([*before, flag], value).items()}
    found = _PartialLine(before).next_words(is_flag=start.startswith("-"))
    return {w: why for w, why in sorted(found.items()) if w.startswith(start) and w.isprintable()}


class _PartialLine:
    def __init__(self, before: list[str]) -> None:
        self._before = before
        self._cwd = expanded(flag_value(before, "--cwd") or ".").resolve()
        self._agents = agent_names({})
        with suppress(AcpqError):
            self._agents = agent_names(load_settings(Home.current(), self._cwd).settings.agents)
        words = bare_words(before)
        self._agent = flag_value(before, "-a") or flag_value(before, "--agent")
        if words and words[0] not in VERBS and words[0].lower() in self._agents:
            self._agent = words.pop(0)
        self._words = words
        length = 2 if words and words[0] in GROUPS else 1
        self._named, self._arguments = " ".join(words[:length]), words[length:]

    def next_words(self, *, is_flag: bool) -> Candidates:
        last = self._before[-1] if self._before else ""
        # A flag takes a value if the parser does not count the next word as a bare word.
        if last.startswith("-") and bare_words([last, "value"]) != ["value"]:
            return self._values(next((p for p in self._parameters() if last in p.opts), None))
        if is_flag:
            flags = {
                name: one_line(parameter.help or "")
                for parameter in self._parameters()
                if parameter.param_type_name == "option" and not parameter.hidden
                for name in (*parameter.opts, *parameter.secondary_opts)
            }
            return flags | {"--help": ""} | ({} if self._words else {"--version": ""})
        if not self._words:
            return PURPOSES if self._agent else dict.fromkeys(self._agents, "agent") | PURPOSES
        if self._named in GROUPS:
            group = f"{self._named} "
            return {each.removeprefix(group): "" for each in COMMANDS if each.startswith(group)}
        arguments = [p for p in self._parameters() if p.param_type_name == "argument"]
        return self._values(next(iter(arguments[len(self._arguments) :]), None))

    def _parameters(self) -> list[Any]:
        command = self._named
        if command in GROUPS:
            command = f"{command} {GROUPS[command]}"
        return parameters_of(command if command in COMMANDS else "prompt")

    def _values(self, parameter: Any) -> Candidates:
        if parameter is None:
            return {}
        if choices := parameter.shell_complete(None, ""):
            return {choice.value: "" for choice in choices if choice.type == "plain"}
        if {"--agent-name", "--agent"} & set(parameter.opts):
            return dict.fromkeys(self._agents, "agent")
        is_session = "--session" in parameter.opts or parameter.name == "session_name"
        if (is_session or parameter.name == "run_id") and _is_cluster_up():
            import anyio

            with suppress(AcpqError):
                return anyio.run(self._ask_cluster, is_session)
        return {}

    async def _ask_cluster(self, for_sessions: bool) -> Candidates:
        import anyio

        from acpq.client.client import Client

        with anyio.move_on_after(_CLUSTER_SECONDS):
            async with Client(on_notice=lambda _: None) as client:
                if not for_sessions:
                    runs = await client.runs(limit=_RUNS)
                    return {
                        run.run_id: one_line(
                            f"{status_text(run.status, run.failed_branches)}: {run.name}"
                        )
                        for run in runs
                    }
                sessions = await client.sessions.list(agent=self._agent, cwd=self._cwd)
                return {s.name: "" for s in sessions if s.name and self._cwd.is_relative_to(s.cwd)}
        return {}


def _is_cluster_up() -> bool:
    """Completion must not start the local cluster."""
    return configured_address() is not None or local.status(Home.current()).running
