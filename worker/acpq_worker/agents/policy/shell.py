"""Taking a shell command line apart, with tree-sitter's grammar of Bash.

That grammar is made for editors: it accepts more than a shell does, and splits some odd lines
differently. Such lines are marked as not understood, so that no decision rests on them.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from acpq.util.text import well_formed

_BASH = Language(tree_sitter_bash.language())
# Parsing holds up the worker's other jobs, and Linux allows no longer argument to `sh -c`.
_MOST_BYTES = 128 << 10

_COMMANDS = ("command", "declaration_command", "unset_command", "test_command")
_PLAIN_SYNTAX = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("command", "command_name", "variable_assignment", "variable_name", "comment"),
    *("word", "number", "concatenation", "raw_string", "string", "string_content"),
    *("simple_expansion", "special_variable_name", "expansion"),
    *("redirected_statement", "file_redirect", "file_descriptor", "herestring_redirect"),
    *("heredoc_redirect", "heredoc_start", "heredoc_body", "heredoc_end"),
}
_KEYWORDS = ("then", "else", "elif", "fi", "do", "done", "esac", "!", "{", "}")
_VARIABLE = re.compile(r"\$\{\w+\}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])|\\\n')
_SUBSTITUTION = re.compile(r"`|\$[(\[]")
_BETWEEN_WORDS = re.compile(rb"[ \t]([ \t]|\\\n)*")
_BETWEEN_TOKENS = re.compile(rb"([ \t\n]([ \t\n]|\\\n)*)?")
# A control character, or a backslash that joins two lines in the middle of a token such as `$(`.
_MISREAD = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]|\S\\\n")


class ShellWord(NamedTuple):
    text: str  # without its quotes; expansions stay as they were written
    is_literal: bool = True  # if not, the shell decides what it becomes


class SimpleCommand(NamedTuple):
    assignments: tuple[ShellWord, ...]
    words: tuple[ShellWord, ...]


class Redirection(NamedTuple):
    kind: str  # "read" or "edit"
    target: ShellWord


@dataclass
class ShellScript:
    commands: list[SimpleCommand] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    # False if the line may do something that the two lists lack.
    is_understood: bool = True
    # False with substitutions, loops, functions and the like, which no pattern approves.
    is_plain: bool = True


def parse_script(line: str) -> ShellScript:
    """Every command and redirection of the line, however deeply nested."""
    source = well_formed(line).encode()
    if len(source) > _MOST_BYTES:
        return ShellScript(is_understood=False)
    root = Parser(_BASH).parse(source).root_node
    margins = source[: root.start_byte] + source[root.end_byte :]
    is_odd = root.has_error or margins.strip(b" \t\n") or _MISREAD.search(line)
    script, pending = ShellScript(is_understood=not is_odd), [(root, "")]
    while pending:
        node, parent_type = pending.pop()
        script.is_understood &= _is_read_as_a_shell_would(node, source)
        script.is_plain &= _is_plain(node)
        if node.type in _COMMANDS:
            script.commands.append(_command(node))
        elif node.type == "variable_assignment" and parent_type not in _COMMANDS:
            script.commands.append(SimpleCommand((_word(node),), ()))
        elif node.type == "file_redirect" and (redirection := _redirection(node)):
            script.redirections.append(redirection)
        pending += [(child, node.type) for child in reversed(node.named_children)]
    return script


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _command(node: Node) -> SimpleCommand:
    if node.type != "command":
        keyword, *rest = node.children
        return SimpleCommand((), (ShellWord(_text(keyword)), *map(_word, rest)))
    assignments = [child for child in node.children if child.type == "variable_assignment"]
    words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    return SimpleCommand(tuple(map(_word, assignments)), tuple(map(_word, words)))


def _word(node: Node) -> ShellWord:
    text = _text(node)
    match node.type:
        case "command_name" | "concatenation" | "variable_assignment":
            parts = [_word(child) for child in node.children]
            return ShellWord("".join(p.text for p in parts), all(p.is_literal for p in parts))
        case "raw_string":
            return ShellWord(text[1:-1])
        case "string":
            is_literal = not re.search(r"[$`]", _ESCAPE.sub("", text))
            return ShellWord(_ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1]), is_literal)
        case "word" | "number" | "variable_name" | "=" | "+=" | "==":
            is_literal = not re.search(r"[*?\[{$`]|^~", _ESCAPE.sub("", text))
            return ShellWord(_ESCAPE.sub(r"\1", text), is_literal)
    return ShellWord(text, is_literal=False)


def _redirection(node: Node) -> Redirection | None:
    """None if it only joins or closes descriptors."""
    operator = next((child.type for child in node.children if not child.is_named), ">")
    if (destination := node.child_by_field_name("destination")) is None:
        return None
    target = _word(destination)
    if operator in (">&", "<&") and re.fullmatch(r"[0-9]+|-", target.text):
        return None
    return Redirection("read" if operator == "<" else "edit", target)


def _is_plain(node: Node) -> bool:
    if node.type == "expansion":  # Forms such as ${x@P} and ${x:y} can run commands.
        return bool(_VARIABLE.fullmatch(_text(node)))
    if node.type == "compound_statement":  # The grammar also has this name for ((arithmetic)).
        return node.children[0].type == "{"
    if node.type == "heredoc_redirect":
        return _is_quoted(node) or not re.search(r"[$`\\]", _text(node))
    return node.type in _PLAIN_SYNTAX


def _is_read_as_a_shell_would(node: Node, source: bytes) -> bool:
    """Look for each way in which the grammar is known to differ from a shell."""
    children = node.children
    match node.type:
        case "word":
            text = _text(node)
            return "\n" not in text and not re.search(r"[ \t`'\"()$]", _ESCAPE.sub("", text))
        case "string_content" | "regex" | "extglob_pattern":
            return not _SUBSTITUTION.search(_ESCAPE.sub("", _text(node)))
        case "command_name" if _text(node) in _KEYWORDS:  # As after `time`, which it does not know.
            return False
        case "comment":
            return node.start_byte == 0 or source[node.start_byte - 1] in b" \t\n;"
        case "string" | "heredoc_body":
            return True
        case "heredoc_redirect":
            return _is_heredoc_parsed_right(node, source)
        case "command_substitution" if children[0].type == "`":
            if re.search(r"[`\\]", _text(node)[1:-1]):
                return False
        case "file_redirect":
            # In `git >log push`, the grammar takes `push` for a second file.
            most = 0 if any(child.type in (">&-", "<&-") for child in children) else 1
            if len(node.children_by_field_name("destination")) > most:
                return False
    for before, after in pairwise(children):
        gap = source[before.end_byte : after.start_byte]
        if node.type in ("concatenation", "variable_assignment", "simple_expansion"):
            is_right = not gap
        elif node.type in ("command", "redirected_statement", "file_redirect"):
            may_touch = node.type == "file_redirect" or after.type.endswith("_redirect")
            is_right = bool(_BETWEEN_WORDS.fullmatch(gap)) or (may_touch and not gap)
        else:
            is_right = bool(_BETWEEN_TOKENS.fullmatch(gap))
        if not is_right:
            return False
    return True


def _is_quoted(heredoc: Node) -> bool:
    """Whether the shell leaves the here-document's text as it is."""
    return any(c.type == "heredoc_start" and _text(c)[:1] in "'\"" for c in heredoc.children)


def _is_heredoc_parsed_right(node: Node, source: bytes) -> bool:
    parts = {child.type: child for child in node.children}
    start, body, end = (parts.get(f"heredoc_{name}") for name in ("start", "body", "end"))
    if not start or not body or not end or node.children_by_field_name("argument"):
        return False
    delimiter = re.fullmatch(rb"""(['"]?)(\w+)\1""", start.text or b"")
    first_line, _, rest = source[start.end_byte :].partition(b"\n")
    if not delimiter or first_line[:1] not in b" \t" or b"<<" in first_line:
        return False
    # The document ends at the first line that is the delimiter and nothing else.
    indent = rb"\t*" if "<<-" in parts else b""
    closing = re.search(rb"^" + indent + delimiter[2] + rb"$", rest, re.MULTILINE)
    offset = len(source) - len(rest)
    if not closing or offset + closing.end() != end.end_byte:
        return False
    opening = [c for c in node.children if c.start_byte < body.start_byte]
    if opening[-1].end_byte >= offset:
        return False
    if not _BETWEEN_TOKENS.fullmatch(source[opening[-1].end_byte : offset]):
        return False
    # The grammar misses some substitutions in the text, such as those in backticks.
    text = rest[: closing.start()].decode(errors="replace")
    return _is_quoted(node) or not (_SUBSTITUTION.search(text) or "\\\n" in text)
