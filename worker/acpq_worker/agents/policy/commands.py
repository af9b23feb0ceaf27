"""Patterns on commands. An approving pattern is read narrowly, and a restricting one widely."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from acpq_worker.agents.policy.shell import ShellScript, ShellWord, SimpleCommand, parse_script

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
# Programs that run the command in their arguments.
_WRAPPERS = {
    *("sudo", "doas", "env", "command", "builtin", "exec", "time", "timeout", "nohup", "nice"),
    *("ionice", "setsid", "stdbuf", "xargs", "watch", "busybox", "coproc", "npx", "uvx"),
}
# The same, after `run` or `exec`.
_PROJECT_TOOLS = ("uv", "poetry", "pipenv", "pdm", "bundle", "npm", "pnpm", "yarn")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_MOST_NESTED_COMMANDS = 500


def wildcard_match(text: str, pattern: str) -> bool:
    """`*` stands for any text, and every other character for itself."""
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def parse_unwrapped(line: str) -> ShellScript:
    """Parse the line, or its script if the line is only `sh -c SCRIPT`, as many agents send."""
    script = parse_script(line)
    if script.is_understood and script.is_plain and not script.redirections:
        match script.commands:
            case [SimpleCommand((), (shell, ShellWord("-c" | "-lc"), ShellWord(inner, True)))]:
                directory, name = os.path.split(shell.text)
                if name in _SHELLS and directory in ("", "/bin", "/usr/bin"):
                    return parse_script(inner)
    return script


def parse_with_nested(line: str) -> ShellScript:
    """Parse the line, and add what it runs through `sudo`, `xargs`, `sh -c`, `eval` and so on."""
    script = parse_script(line)
    most = len(script.commands) + _MOST_NESTED_COMMANDS
    for command in script.commands:  # The list grows meanwhile.
        if len(script.commands) > most:
            script.is_understood = False
            break
        script.commands += [SimpleCommand((), words) for words in _wrapped(command.words)]
        for word in _scripts(command.words):
            inner = parse_script(word.text)
            script.commands += inner.commands
            script.redirections += inner.redirections
            script.is_understood &= inner.is_understood and word.is_literal
    return script


def program_of(words: Sequence[ShellWord]) -> str:
    return os.path.basename(words[0].text).lower() if words else ""


def _wrapped(words: tuple[ShellWord, ...]) -> Iterator[tuple[ShellWord, ...]]:
    program, texts = program_of(words), [word.text for word in words]
    if program == "find":
        for index, text in enumerate(texts):
            if text in ("-exec", "-execdir", "-ok", "-okdir"):
                yield tuple(takewhile(lambda w: w.text not in (";", "+"), words[index + 1 :]))
    is_project_tool = program in _PROJECT_TOOLS and texts[1:2] in (["run"], ["exec"])
    if program not in _WRAPPERS and not is_project_tool:
        return
    # `xargs` adds arguments that nobody knows yet.
    added = (ShellWord("$@", is_literal=False),) if program == "xargs" else ()
    for index in range(1 + is_project_tool, len(words)):
        if not re.match(r"-|([0-9.]+[smhd]?|\{\}|!)$", texts[index]) and "=" not in texts[index]:
            yield words[index:] + added
            # After an option, the word may have been that option's value.
            if not texts[index - 1].startswith("-"):
                return


def _scripts(words: tuple[ShellWord, ...]) -> list[ShellWord]:
    """The arguments that are themselves command lines."""
    program, arguments = program_of(words), words[1:]
    operands = [word for word in arguments if not word.text.startswith("-")]
    if program == "eval":
        is_literal = all(word.is_literal for word in arguments)
        return [ShellWord(" ".join(word.text for word in arguments), is_literal)]
    if program in ("trap", "alias"):
        return [word._replace(text=_ASSIGNMENT.sub("", word.text, 1)) for word in operands]
    if program in _SHELLS:
        if any(re.fullmatch(r"-[a-z]*c[a-z]*", word.text) for word in arguments):
            return operands
        if not operands or any(word.text in ("-s", "-", "/dev/stdin") for word in arguments):
            return [ShellWord("", is_literal=False)]  # The script comes from standard input.
    # As in `watch 'rm x'`, or a line that its agent has quoted once more.
    if words and re.search(r"[\s;&|<>]", words[0].text) and words[0].is_literal:
        return [words[0]]
    return []


def approves_command(pattern: str, command: SimpleCommand) -> bool:
    """Whether the command, as it is written, is one that the pattern spells out."""
    wanted = _split(pattern)
    # A variable such as PATH changes what runs, so the pattern has to name each one.
    assignments = list(takewhile(_ASSIGNMENT.match, wanted))
    if len(assignments) != len(command.assignments) or not all(
        wildcard_match(word.text, each)
        for word, each in zip(command.assignments, assignments, strict=True)
    ):
        return False
    words = command.words
    if words and (not words[0].is_literal or (".." in words[0].text and ".." not in pattern)):
        return False
    # `rm build/*` is not meant for `rm build/../src`.
    may_climb = any(re.search(r"\.\.(?!\.)(?<!\.\.\.)|\$", word.text) for word in words)
    if may_climb and "/" in pattern and not re.search(r"\.\./|\$", pattern):
        return False
    return _matches_whole([word.text for word in words], wanted[len(assignments) :])


def catches_command(pattern: str, command: SimpleCommand) -> bool:
    """Whether the command starts as the pattern does, wherever its program and options are."""
    wanted = _split(pattern.lower())
    texts = [word.text.lower() for word in command.words]
    assigned = [word.text.lower() for word in command.assignments]
    if not wanted or _matches_whole([*assigned, *texts], wanted):
        return bool(wanted)
    for program in {texts[0], os.path.basename(texts[0])} if texts else ():
        if _matches_whole([program, *texts[1:]], wanted):
            return True
        if wildcard_match(program, wanted[0]) and _has_arguments(texts[1:], wanted[1:]):
            return True
    return False


def may_catch_command(pattern: str, command: SimpleCommand) -> bool:
    """Whether the pattern could catch the command once the shell has expanded its words."""
    words, wanted = command.words, _split(pattern.lower())
    if words and re.fullmatch(r"(~|\$HOME)/[\w./-]+", words[0].text):  # A known name.
        words = (ShellWord(words[0].text), *words[1:])
    known = [word.text.lower() for word in takewhile(lambda word: word.is_literal, words)]
    if len(known) == len(words) or not wanted or words[0].text in ("[", "[["):
        return False
    if not known:
        return True
    # Of the pattern's leading operands, those that the known words reach have to agree.
    leading = list(takewhile(lambda word: not word.startswith("-"), wanted[1:]))
    given = list(takewhile(lambda word: not word.startswith("-"), known[1:]))
    return wildcard_match(program_of(words), os.path.basename(wanted[0])) and all(
        wildcard_match(word, each) for word, each in zip(given, leading, strict=False)
    )


def _split(pattern: str) -> list[str]:
    try:
        return shlex.split(pattern)
    except ValueError:  # A rule that was stored before rules were checked.
        return []


def _matches_whole(words: Sequence[str], wanted: Sequence[str]) -> bool:
    # Joined by a character that no word holds, `"npm test"` is not taken for `npm test`.
    text, pattern = "\0".join(words), "\0".join(wanted)
    return wildcard_match(text, pattern) or wildcard_match(text, pattern.removesuffix("\0*"))


def _has_arguments(arguments: Sequence[str], wanted: Sequence[str]) -> bool:
    """The wanted options may be anywhere. Operands come in order, with only options between."""
    options = [word for word in arguments if word.startswith("-")]
    letters = {letter for word in options if not word.startswith("--") for letter in word[1:]}
    starts = {0}  # where the next operand may be looked for
    for each in wanted:
        if each.startswith("-"):
            is_cluster = re.fullmatch(r"-[a-z]+\*?", each) and set(each.strip("-*")) <= letters
            if not is_cluster and not any(wildcard_match(word, each) for word in options):
                return False
        elif each == "*":
            starts = set(range(min(starts, default=len(arguments) + 1), len(arguments) + 1))
        else:
            found = set()
            is_reached = False
            for index, word in enumerate(arguments):
                is_reached |= index in starts
                if is_reached and wildcard_match(word, each):
                    found.add(index + 1)
                follows_option = index > 0 and arguments[index - 1].startswith("-")
                is_reached &= word.startswith("-") or follows_option
            starts = found
    return bool(starts)
