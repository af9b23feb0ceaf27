"""`completion`. typer's own would not know that flags and an agent may come before the verb."""

from typing import Annotated, Literal

from acpq_cli.completing import candidates
from acpq_cli.parameters import Argument
from acpq_cli.render.streams import out

# Each asks `acpq completion SHELL -- WORDS`, and completes a file's name if that gives nothing.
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
        list[str] | None, Argument(metavar="[-- WORDS]", help="For the script: a line to complete.")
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
    if shell == "bash":  # It makes three words of `--flag=value`.
        words = [word for word in words if word != "="] + ([""] if words[-1] == "=" else [])
    for word, meaning in candidates(words[:-1], words[-1]).items():
        out.line(f"{word}\t{meaning}" if meaning else word)
