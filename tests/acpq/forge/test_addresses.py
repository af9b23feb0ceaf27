"""Finding a forge and its token."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.forge import find_forge, forge_token

GITHUB = "https://api.github.com"


@pytest.mark.parametrize(
    ("origin", "kind", "web_url", "api_url"),
    [
        ("https://github.com/firm/shop", None, None, GITHUB),
        ("http://me:s3cret@GitHub.com/firm/shop.git/\n", None, None, GITHUB),
        ("git@github.com:firm/shop.git", None, None, GITHUB),
        ("ssh://git@ssh.github.com:443/firm/shop.git", "github", None, GITHUB),
        ("work:firm/shop", None, "https://github.com/firm/shop", GITHUB),
        ("https://hub.example:443/firm/shop", "github", None, "https://hub.example/api/v3"),
        ("firm@firm.ghe.com:firm/shop.git", "github", None, "https://api.firm.ghe.com"),
        ("ssh://git@tea.example:2222/firm/shop", "gitea", None, "https://tea.example/api/v1"),
        ("http://s3cret@[::1]:3000/git/firm/shop", "gitea", None, "http://[::1]:3000/git/api/v1"),
        ("git@tea:/srv/firm/shop", "gitea", "http://a:s3cret@tea/git/", "http://tea/git/api/v1"),
    ],
)
def test_the_forge_comes_from_origin(origin, kind, web_url, api_url):
    address = find_forge(origin, kind, web_url)
    assert (address.api_url, address.owner, address.name) == (api_url, "firm", "shop")
    assert "s3cret" not in repr(address)


@pytest.mark.parametrize(
    ("origin", "kind", "web_url", "message"),
    [
        ("https://s3cret@github.com.example/a/b", None, None, "give --forge github or --forge"),
        ("https://github.com@other.example/a/b", None, None, "https://other.example is"),
        ("https://github.com/a/b", "gitea", None, "not Gitea"),
        ("https://github.com/a/b", "gitlab", None, "--forge cannot be 'gitlab'"),
        ("/srv/a/b.git", "gitea", None, "not a repository on a forge"),
        ("file:///srv/a/b.git", "gitea", None, "not a repository on a forge"),
        ("https://github.com/a", None, None, "not a repository on a forge"),
        ("https://me:12/s3cret@tea.example/a/b", "gitea", None, "not a repository on a forge"),
        ("https://github.com/a/..", None, None, "does not end in OWNER/NAME"),
        ("git@tea:a/b", "gitea", "tea.example", "--forge-url is no web address"),
    ],
)
def test_an_unusable_origin_is_refused(origin, kind, web_url, message):
    with pytest.raises(UsageError, match=message) as raised:
        find_forge(origin, kind, web_url)
    assert "s3cret" not in str(raised.value)


@given(st.sampled_from(["https://", "ssh://", ""]), st.text("a1:/@#?[]% é", max_size=6))
def test_no_password_is_kept_or_shown(scheme, noise):
    try:
        shown = repr(find_forge(f"{scheme}me:{noise}s3cret{noise}@tea.example/firm/shop", "gitea"))
    except UsageError as error:
        shown = str(error)
    assert "s3cret" not in shown


def test_the_token_is_the_first_that_is_set():
    assert forge_token({"GITHUB_TOKEN": "c", "GH_TOKEN": "b", "ACPQ_FORGE_TOKEN": "a\n"}) == "a"
    assert forge_token({"GITHUB_TOKEN": "c", "GH_TOKEN": "b", "ACPQ_FORGE_TOKEN": ""}) == "b"
    assert forge_token({"GITHUB_TOKEN": "c"}) == "c"
    with pytest.raises(UsageError, match="set ACPQ_FORGE_TOKEN"):
        forge_token({})
    with pytest.raises(UsageError, match=r"^GH_TOKEN has a space") as raised:
        forge_token({"GH_TOKEN": "s3cret\nmore"})
    assert "s3cret" not in str(raised.value)
