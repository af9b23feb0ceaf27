import random

import pytest

from acpq_cli.dashboard.markdown import markdown_tree, text_of
from acpq_cli.dashboard.transcript import Transcript, with_markup

PIECES = [
    *("<script>", "<a href=x>", "<!--", "&lt;b&gt;", "[", "](", ")", "![", "`", "```js\n", "\n"),
    *("javascript:x", "https://a.example", "<https://b.example>", "/api", '"', "*", "> ", "|-|"),
]


def elements(tree):
    for node in tree:
        if not isinstance(node, str):
            yield node
            yield from elements(node.children)


@pytest.mark.parametrize(
    ("source", "shown", "links"),
    [
        ("[docs](https://a.example)", "docs (https://a.example)", ["https://a.example"]),
        ("<https://a.example>", "https://a.example", ["https://a.example"]),
        ("[a.py](/src/a.py)", "a.py (/src/a.py)", []),
        ("[a](//a.example)", "a (//a.example)", []),
        ("[a](javascript:x)", "[a](javascript:x)", []),
        ("![a](https://a.example/b)", "[image: a] (https://a.example/b)", []),
        ("<b onclick=x>a</b>", "<b onclick=x>a</b>", []),
    ],
)
def test_a_link_shows_where_it_goes(source, shown, links):
    tree = markdown_tree(source)
    assert text_of(tree).strip() == shown
    assert [e.attributes["href"] for e in elements(tree) if "href" in e.attributes] == links


def test_no_text_becomes_active_markup():
    chance = random.Random(1)
    soups = ("".join(chance.choices(PIECES, k=12)) for _ in range(1000))
    for source in ("[a <https://b.example>](https://a.example)", ">" * 500 + "a", *soups):
        tree = markdown_tree(source)
        for element in elements(tree):
            assert element.tag not in ("script", "img")
            assert element.attributes.keys() <= {"href", "rel", "target", "class"}
            if address := element.attributes.get("href"):
                assert address.startswith("https://")
                assert address in text_of(tree)


def test_code_stays_code_where_a_long_reply_is_cut():
    transcript = Transcript()
    transcript.write("message", "Look:\n\n```python\n" + "# a *b*\n" * 1500 + "```\n\n*Done*")
    blocks = with_markup(transcript.page(0, None))
    found = [element for block in blocks for element in elements(block.markup)]
    assert len(blocks) > 2
    assert sum(element.tag == "span" for element in found) == 1500
    assert [element.children for element in found if element.tag in ("em", "h1")] == [["Done"]]
