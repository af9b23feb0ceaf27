"""Parsing an editor's prompt as a command or an objective. No I/O."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from acpq.acp.frames import Json, as_object
from acpq.errors import UsageError, suggest
from acpq_cli.acp_server import menu
from acpq_cli.acp_server.chat import fenced

DEFAULT_PRESET = "autocode"

_OPENER = re.compile(r"<(user_message|user|message|query|prompt)(?:\s[^<>]*)?>", re.IGNORECASE)
_SLASHED = re.compile(r"/[^/]*")  # with a second slash it is a path
_EVENT = re.compile(r"[\w-]+(\.[\w-]+)+")
_CLOSING_APOSTROPHE = re.compile(r"'(?=\s|\Z)")
_PLAIN = re.compile(r"""[^\s"']+""")


class Help(NamedTuple):
    pass


class Objective(NamedTuple):
    text: str


class Invocation(NamedTuple):
    words: list[str]
    is_bare: bool  # typed without a slash, so it may be prose that starts with a command's name


class Unclear(NamedTuple):
    message: str


Reading = Help | Objective | Invocation | Unclear


def read_prompt(text: str) -> Reading:
    if not (text := unwrap(text)):
        return Help()
    first = text.split(maxsplit=1)[0]
    if _SLASHED.fullmatch(first):
        if first[1:] in menu.COMMANDS:
            return Invocation(split_words(text[1:]), is_bare=False)
        if text in ("/", "/help"):
            return Help()
        advice = suggest(first[1:80], menu.COMMANDS)
        return Unclear(both_readings(f"there is no {first[:80]}; {advice}"))
    if first not in menu.VERBS:
        return Help() if text == "help" else Objective(text)
    words = split_words(text)
    if first == "emit" and not any(map(_EVENT.fullmatch, words[1:2] + words[3:4])):
        return Unclear(both_readings("emit needs an event, such as review.rejected"))
    return Invocation(words, is_bare=True)


def both_readings(trouble: str) -> str:
    return (
        f"Nothing was started.\n\n- As a command: {trouble}\n"
        f"- As an objective: send it again after `/run {DEFAULT_PRESET}`"
    )


def unwrap(text: str) -> str:
    """Strip the pair of tags that some editors put around the typed text."""
    text = text.strip()
    if opener := _OPENER.match(text):
        closer = f"</{opener[1]}>".lower()
        if text[opener.end() :][-len(closer) :].lower() == closer:
            return text[opener.end() : -len(closer)].strip()
    return text


def split_words(text: str) -> list[str]:
    """Quotes group words and vanish, but an apostrophe in prose stays. There are no escapes."""
    words: list[list[str]] = []
    at, is_in_word, can_close = 0, False, True
    while at < len(text):
        if (mark := text[at]).isspace():
            at, is_in_word = at + 1, False
            continue
        piece, after = mark, at + 1
        if mark == '"':
            end = text.find('"', after)
            end = len(text) if end < 0 else end
            piece, after = text[after:end], end + 1
        elif plain := _PLAIN.match(text, at):
            piece, after = plain[0], plain.end()
        elif can_close and (not is_in_word or text[at - 1] == "="):
            closing = _CLOSING_APOSTROPHE.search(text, after)
            can_close = closing is not None
            if closing:
                piece, after = text[after : closing.start()], closing.end()
        if not is_in_word:
            words.append([])
        words[-1].append(piece)
        at, is_in_word = after, True
    return ["".join(pieces) for pieces in words]


def typed_text(blocks: list[Json]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def attachments(blocks: list[Json]) -> str:
    """The attached files, as text for an objective."""
    return "\n\n".join(attachment_text(block) for block in blocks if block["type"] != "text")


def attachment_text(block: Json) -> str:
    resource = as_object(block.get("resource")) if block["type"] == "resource" else block
    uri, content = str(resource.get("uri") or ""), resource.get("text")
    place = unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri
    if isinstance(content, str):
        return f"Attached: {place}\n{fenced(content)}"
    if block["type"] != "resource_link" and not uri.startswith("file:"):
        raise UsageError(
            f"this {block['type']} is neither text nor a file; save it, and attach that"
        )
    return f"Attached: {place}"
