"""An agent's Markdown as a tree of harmless elements. No I/O.

The page builds the elements itself, since its content security policy lets it parse no HTML.
"""

from collections.abc import Sequence
from functools import lru_cache
from html import escape
from html.parser import HTMLParser
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from msgspec import Struct

from acpq_cli.dashboard.highlighting import STYLE_NAMES, highlight, lexer_for_language


class MarkupElement(Struct, omit_defaults=True):
    tag: str
    attributes: dict[str, str] = {}
    children: "list[MarkupElement | str]" = []


_EMPTY_TAGS = {"br", "hr"}
_CLEANER = nh3.Cleaner(
    tags={
        *("p", "blockquote", "ul", "ol", "li", "pre", "h1", "h2", "h3", "h4", "h5", "h6"),
        *("table", "thead", "tbody", "tr", "th", "td"),
        *("a", "code", "em", "strong", "s", "small", "span"),
        *_EMPTY_TAGS,
    },
    attributes={"*": set(), "a": {"href"}, "ol": {"start"}},
    allowed_classes={"span": {f"code-{style}" for style in STYLE_NAMES}},
    url_schemes={"http", "https"},
    url_relative="deny",
    link_rel="noopener noreferrer",
    set_tag_attribute_values={"a": {"target": "_blank"}},
)


@lru_cache(maxsize=1024)
def markdown_tree(text: str) -> list[MarkupElement | str]:
    builder = _TreeBuilder()
    builder.feed(_CLEANER.clean(_PARSER.render(text)))
    builder.close()
    return builder.open[0].children


def text_of(tree: Sequence[MarkupElement | str]) -> str:
    return "".join(node if isinstance(node, str) else text_of(node.children) for node in tree)


class _TreeBuilder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [MarkupElement("")]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = MarkupElement(tag, {name: value or "" for name, value in attrs})
        self.open[-1].children.append(element)
        if tag not in _EMPTY_TAGS:
            self.open.append(element)

    def handle_endtag(self, tag: str) -> None:
        self.open.pop()

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def _code(source: str, language: str, _: str) -> str:
    lines = highlight(source.split("\n"), lexer_for_language(language))
    return "\n".join(
        "".join(
            f'<span class="code-{style}">{escape(text)}</span>' if style else escape(text)
            for style, text in tokens
        )
        for tokens in lines
    )


def _link_end(_: RendererHTML, tokens: Sequence[Token], index: int, *unused: Any) -> str:
    """The address follows the link, because the link's text can claim anything."""
    opening = "link_open", tokens[index].level
    start = next(
        at for at in range(index, -1, -1) if (tokens[at].type, tokens[at].level) == opening
    )
    address = str(tokens[start].attrs["href"])
    if [token.content for token in tokens[start + 1 : index]] == [address]:
        return "</a>"
    return f"</a> <small>({escape(address)})</small>"


def _image(_: RendererHTML, tokens: Sequence[Token], index: int, *unused: Any) -> str:
    """Fetching an image would tell its server whatever the agent put in the address."""
    image = tokens[index]
    address = str(image.attrs["src"])
    address = "embedded" if address.startswith("data:") else address
    return f"[image: {escape(image.content)}] <small>({escape(address)})</small>"


# This preset has tables, and keeps raw HTML as text.
_PARSER = MarkdownIt("js-default", {"breaks": True, "highlight": _code})
_PARSER.add_render_rule("link_close", _link_end)
_PARSER.add_render_rule("image", _image)
