"""Which of a policy's patterns apply to a request, given all the parts that the request has."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from acpq.config.policy_rules import PatternRule, pattern_rule
from acpq_worker.agents.permissions import EDITING_KINDS, READING_KINDS, ToolRequest
from acpq_worker.agents.policy import commands, paths, urls
from acpq_worker.agents.policy.shell import ShellScript, ShellWord, SimpleCommand

_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
# Programs whose operands are files that they change.
_EDITORS = ("rm", "rmdir", "mv", "cp", "tee", "touch", "truncate", "ln", "chmod", "mkdir", "unlink")
_TRUE = SimpleCommand((), (ShellWord("true"),))  # It does nothing, and needs no rule.
_MOST_DIRECTORIES = 16
_MOST_GLOBBED_FILES = 1000


class RequestMatcher:
    """`root` is the run's directory, from which relative patterns start."""

    def __init__(self, request: ToolRequest, root: str) -> None:
        self._request = request
        self._root = os.path.abspath(root)
        self._cwd = os.path.join(self._root, request.cwd)
        # A model can name a directory in an argument that its agent ignores.
        self._directories = list(dict.fromkeys([self._cwd, self._root]))

    def approving_rules(self, rules: Sequence[str]) -> list[str]:
        """The rules that between them cover every part of the request. Empty if a part is left."""
        parsed = {rule: pattern_rule(rule) for rule in rules}
        used = []
        for kind, part in self._parts():
            covering = (
                rule
                for rule, pattern in parsed.items()
                if (self._approves(pattern, kind, part) if pattern else _is_kind(rule, kind))
            )
            if part is None or (rule := next(covering, None)) is None:
                return []
            used.append(rule)
        return list(dict.fromkeys(used))

    def catches(self, rule: PatternRule) -> bool:
        """Whether any part of the request matches a pattern that denies or escalates."""
        kind, pattern = rule
        if not pattern:  # Only an old stored policy can have an empty pattern.
            return False
        if kind == "execute":
            return any(commands.catches_command(pattern, c) for c in self._script.commands)
        if kind == "fetch":
            return any(url and urls.catches_url(pattern, url) for url in self._urls)
        named = self._read_paths if kind == "read" else self._edited_paths
        return any(paths.catches_path(pattern, path, self._root) for path in named)

    def may_catch(self, rule: PatternRule) -> bool:
        """Whether the request hides what the pattern would need to see."""
        request, script = self._request, self._script
        if not script.is_understood:
            return True
        if rule.kind == "execute":
            is_unnamed = request.kind == "execute" and not request.command and not request.arguments
            may_expand = (commands.may_catch_command(rule.pattern, c) for c in script.commands)
            return is_unnamed or any(may_expand)
        if rule.kind == "fetch":
            is_unnamed = (
                request.kind == "fetch" and not request.urls and "query" not in request.arguments
            )
            return is_unnamed or any(urls.parse_url(url) is None for url in request.urls)
        is_unnamed = not request.paths and request.kind in (
            EDITING_KINDS if rule.kind == "edit" else ("read",)
        )
        return is_unnamed or any(
            kind == rule.kind and not target.is_literal and re.search(r"[$`{]", target.text)
            for kind, target in script.redirections
        )

    def _parts(self) -> Iterator[tuple[str, object]]:
        """Each thing that needs approval, with its kind. None is a thing that is not known."""
        request = self._request
        if request.command:
            yield from self._parts_of_command()
            yield from (("edit", self._absolute(path)) for path in self._named_as_edited)
        elif request.kind in (*EDITING_KINDS, *READING_KINDS):
            kind = "read" if request.kind in READING_KINDS else "edit"
            # A search without a path looks in the current directory.
            named = request.paths or ((".",) if request.kind == "search" else ())
            yield from ((kind, self._absolute(path)) for path in named)
            if not named:
                yield kind, None
        elif request.kind != "fetch" or not request.urls:
            yield request.kind, None
        yield from (("fetch", urls.parse_url(url)) for url in request.urls)

    def _parts_of_command(self) -> Iterator[tuple[str, object]]:
        script = commands.parse_unwrapped(self._request.command)
        if not (script.is_understood and script.is_plain):
            yield "execute", None
        yield from (("execute", command) for command in script.commands if command != _TRUE)
        moves = any(
            commands.program_of(c.words) in ("cd", "pushd", "popd") for c in script.commands
        )
        for kind, (path, is_literal) in script.redirections:
            if path not in _NOT_FILES:
                # Bash takes /dev/tcp/HOST/PORT for a connection.
                is_file = not os.path.normpath(path).lstrip("/").startswith(("dev/", "proc/"))
                is_known = is_literal and is_file and (os.path.isabs(path) or not moves)
                for directory in self._directories:
                    yield kind, os.path.join(directory, path) if is_known else None

    def _approves(self, rule: PatternRule, kind: str, part: object) -> bool:
        if rule.kind != kind or not rule.pattern:
            return False
        if isinstance(part, SimpleCommand):
            return commands.approves_command(rule.pattern, part)
        if isinstance(part, urls.RequestedUrl):
            return urls.approves_url(rule.pattern, part)
        return isinstance(part, str) and paths.approves_path(rule.pattern, part, self._root)

    def _absolute(self, path: str) -> str:
        return os.path.join(self._cwd, _with_home(path))

    @cached_property
    def _script(self) -> ShellScript:
        return commands.parse_with_nested(self._request.command)

    @cached_property
    def _urls(self) -> list[urls.RequestedUrl | None]:
        words = [word.text for command in self._script.commands for word in command.words]
        in_words = [url for word in words for url in re.findall(r"(?i)https?://\S+", word)]
        return [urls.parse_url(url) for url in (*self._request.urls, *in_words)]

    @cached_property
    def _read_paths(self) -> set[str]:
        """Any argument of a command may be a file that the command reads."""
        request, script = self._request, self._script
        words = [word for command in script.commands for word in command.words[1:]]
        words += [target for kind, target in script.redirections if kind == "read"]
        named = () if request.kind in EDITING_KINDS else request.paths
        return {*map(self._absolute, named), *self._files_of(words)}

    @cached_property
    def _edited_paths(self) -> set[str]:
        script = self._script
        words = [target for kind, target in script.redirections if kind == "edit"]
        for command in script.commands:
            program, arguments = commands.program_of(command.words), command.words[1:]
            is_in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", w.text) for w in arguments)
            if program in _EDITORS or (program in ("sed", "perl") and is_in_place):
                words += arguments
        return {*map(self._absolute, self._named_as_edited), *self._files_of(words)}

    @property
    def _named_as_edited(self) -> Sequence[str]:
        request = self._request
        only_looks = (request.given_kind or request.kind) in (*READING_KINDS, "execute")
        return [change.path for change in request.changes] if only_looks else request.paths

    def _files_of(self, words: Sequence[ShellWord]) -> Iterator[str]:
        """The paths that the words may stand for, in each directory that the line goes to."""
        directories = list(self._directories)
        for command in self._script.commands:
            if commands.program_of(command.words) in ("cd", "pushd") and command.words[1:]:
                target = _with_home(command.words[-1].text)
                directories += [os.path.join(each, target) for each in directories]
                del directories[_MOST_DIRECTORIES:]
        for text, is_literal in set(words):
            # As in --env-file=.env, and curl's @file.
            for name in {text, text.rpartition("=")[2].removeprefix("@")} - {"", *_NOT_FILES}:
                for directory in directories if "\n" not in name and "\0" not in name else ():
                    yield os.path.join(directory, _with_home(name))
                    if not is_literal:
                        pattern = os.path.join(glob.escape(directory), _with_home(name))
                        yield from islice(glob.iglob(pattern), _MOST_GLOBBED_FILES)


def _is_kind(rule: str, kind: str) -> bool:
    return rule.strip().lower() == kind


def _with_home(path: str) -> str:
    return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: os.path.expanduser("~"), path)
