"""Source code as tokens that the page colours. No I/O."""

from collections.abc import Sequence
from functools import lru_cache

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

# A style, which may be empty, and the text that has it.
StyledText = tuple[str, str]

# The first that a token is a kind of counts.
_STYLES = {
    token.Comment: "comment",
    token.Keyword: "keyword",
    token.Operator.Word: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Function: "name",
    token.Name.Class: "name",
    token.Name.Tag: "name",
    token.Name.Decorator: "name",
    token.Generic.Heading: "name",
    token.Generic.Subheading: "name",
    token.Generic.Inserted: "inserted",
    token.Generic.Deleted: "deleted",
}
STYLE_NAMES = frozenset(_STYLES.values())
# Some lexers take quadratic time on a long line, as in a minified file.
_LONGEST_LINE = 500


def lexer_for_file(name: str) -> Lexer | None:
    """A look-up is slow, so files with the same extension share one."""
    stem, _, extension = name.rpartition(".")
    return _lexer_for_name(f"file.{extension}" if stem else name)


@lru_cache(maxsize=1024)
def _lexer_for_name(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def lexer_for_language(name: str) -> Lexer | None:
    try:
        return get_lexer_by_name(name, stripnl=False)
    except ClassNotFound:
        return None


def highlight(lines: Sequence[str], lexer: Lexer | None) -> list[list[StyledText]]:
    """Each line's tokens. Joined, they are always exactly the line."""
    styled: list[list[StyledText]] = [[]]
    source = "".join(f"{line if len(line) <= _LONGEST_LINE else ''}\n" for line in lines)
    for kind, text in lexer.get_tokens(source) if lexer else ():
        style = next(
            (name for parent, name in _STYLES.items() if token.is_token_subtype(kind, parent)), ""
        )
        for number, part in enumerate(text.split("\n")):
            if number:
                styled.append([])
            if styled[-1] and styled[-1][-1][0] == style:
                styled[-1][-1] = style, styled[-1][-1][1] + part
            elif part:
                styled[-1].append((style, part))
    styled += [[] for _ in range(len(lines) - len(styled))]
    return [
        tokens if "".join(text for _, text in tokens) == line else [("", line)]
        for line, tokens in zip(lines, styled, strict=False)
    ]
