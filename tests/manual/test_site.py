"""Building the site, on a small repository. CI builds the real one with `make docs`."""

import pytest

from manual import site

FILES = {
    "README.md": "# Read me\n\n[Start](docs/index.md)\n",
    "CHANGELOG.md": "# Changes\n\n## What's `--new`\n",
    "examples/flow.py": "print('[not](a-link.md)')\n",
    "docs/index.md": "# Home\n\n[Z](guides/z.md) [A](guides/a.md) `[code](none.md)`\n",
    "docs/tutorial.md": "# Tutorial\n\n[New](../CHANGELOG.md#whats---new) [All](../examples)\n",
    "docs/guides/a.md": "# A\n\n[`flow.py`](../../examples/flow.py)\n",
    "docs/guides/z.md": "# Z\n\n| Flag |\n|---|\n| `a\\|b` |\n",
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name, text in (FILES | {"mermaid.js": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(site, "MERMAID", tmp_path / "mermaid.js")
    return tmp_path


def test_the_navigation_follows_the_folders_and_the_index(root):
    guides = {"Guides": ["guides/z.md", "guides/a.md"]}
    assert site.navigation(root / "docs", root / "docs") == ["index.md", "tutorial.md", guides]


def test_files_outside_docs_become_pages_and_no_font_is_fetched(root):
    assert site.build(root, root / ".site") == 0
    html = root / ".site/html"
    assert "repository/examples/flow.py/" in (html / "guides/a/index.html").read_text()
    assert "a-link.md" in (html / "repository/examples/flow.py/index.html").read_text()
    assert "<code>a|b</code>" in (page := (html / "guides/z/index.html").read_text())
    assert "fonts.g" not in page


@pytest.mark.parametrize("link", ["../examples/gone.py", "../CHANGELOG.md#gone"])
def test_a_broken_link_fails_the_build(root, link, capfd):
    (root / "docs/tutorial.md").write_text(f"# Tutorial\n\n[Gone]({link})\n")
    assert site.build(root, root / ".site") == 1
    assert "tutorial.md:" in capfd.readouterr().err
