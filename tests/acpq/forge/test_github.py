"""The forge's interface on a mock of GitHub, and what it does when requests go wrong."""

import logging
import socket
from datetime import UTC, datetime

import pytest

from acpq.errors import UsageError
from acpq.forge import ForgeRefusedError, ForgeUnreachableError, api, find_forge, open_forge
from acpq.forge.base import _marker
from acpq.forge.github import LAST_EDIT, MARK_DRAFT, MARK_READY
from tests.rig import tools
from tests.rig.github import description, graphql_errors, mock_github

pytestmark = pytest.mark.anyio

TOKEN = "ghp_notARealToken"
HOME = "https://github.example/firm/shop"
PERMISSION = "repos/get-collaborator-permission-level"


@pytest.fixture
def github():
    try:
        description()
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    with mock_github() as mock:
        mock.reply("repos/get", {"html_url": HOME, "default_branch": "trunk"})
        mock.reply(PERMISSION, {"permission": "read"})
        mock.reply(PERMISSION, {"permission": "write"}, path="/writer/")
        mock.reply(PERMISSION, status=404, path="/gone/")
        yield mock


@pytest.fixture
async def forge(github):
    async with open_forge(find_forge(f"{github.url}/firm/shop.git", "github"), TOKEN) as forge:
        yield forge


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are recorded and skipped."""
    seconds = []

    async def sleep(delay):
        seconds.append(delay)

    monkeypatch.setattr(api, "sleep", sleep)
    return seconds


def day(number):
    return f"2026-02-{number:02}T00:00:00Z"


def issue(number, **fields):
    usual = {"state": "open", "labels": [{"name": "ACPQ"}], "created_at": day(number), "body": None}
    return {"number": number, "html_url": f"{HOME}/issues/{number}", **usual, **fields}


def pull(number, branch="fix", repository=1, **fields):
    ends = {"head": {"ref": branch, "repo": {"id": repository}}, "base": {"repo": {"id": 1}}}
    return {"number": number, "state": "open", "merged_at": None, **ends, **fields}


def said(number, login, body, **fields):
    """Any member of an organization is a MEMBER, with write access or without."""
    user = login and {"login": login}
    return {"id": number, "user": user, "body": body, "author_association": "MEMBER", **fields}


def next_page(url, number=2):
    return {"Link": f'<{url}/repositories/1/things?page={number}>; rel="next"'}


async def test_the_mock_refuses_what_github_does_not_describe(github, forge):
    with pytest.raises(KeyError):
        github.reply("issues/get", {"titel": "A"})
    with pytest.raises(ForgeRefusedError, match="limit"):
        await forge._api.get("/repos/firm/shop/issues", list, {"limit": 5})
    github.faults.clear()


def test_the_graphql_queries_fit_githubs_schema():
    try:
        errors = graphql_errors([LAST_EDIT, MARK_DRAFT, MARK_READY, "{ noSuchField }"])
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    assert errors[:3] == [[], [], []]
    assert errors[3]


async def test_tickets_come_oldest_first_from_every_page(github, forge, caplog):
    caplog.set_level(logging.DEBUG)
    github.reply("issues/list-labels-for-repo", [{"name": "ACPQ"}])
    is_pull = {"pull_request": {"url": "u"}}
    with mock_github() as elsewhere:
        first = [issue(4, labels=["acpq"]), issue(3, **is_pull), issue(2, user=None)]
        github.reply("issues/list-for-repo", first, headers=next_page(elsewhere.url))
        github.reply("issues/list-for-repo", [issue(2, user=None), issue(1)])
        await forge.check("acpq")
        assert [each.number for each in await forge.tickets("acpq")] == [1, 2, 4]
    assert elsewhere.requests == []
    last = github.seen("issues/list-for-repo")[-1]
    assert last.query == {"state": "open", "labels": "acpq", "per_page": "100", "page": "2"}
    assert last.headers["Authorization"] == f"token {TOKEN}"
    assert TOKEN not in caplog.text
    assert await forge.default_branch() == "trunk"
    with pytest.raises(UsageError, match="has no label 'other'"):
        await forge.tickets("other")


async def test_a_deleted_or_transferred_ticket_is_gone(github, forge):
    moved = {"Location": f"{github.url}/api/v3/repos/firm/other/issues/9"}
    github.reply("issues/get", issue(1, state="closed"), path="issues/1")
    github.reply("issues/get", status=410, path="issues/2")
    github.reply("issues/get", status=301, headers=moved, path="issues/3")
    github.reply("issues/get", issue(9, html_url=f"{HOME}-other/issues/9"), path="issues/9")
    assert not (await forge.ticket(1)).is_open
    assert [await forge.ticket(2), await forge.ticket(3)] == [None, None]


async def test_own_comments_are_listed_and_deleted_and_a_branch_is_found(github, forge):
    talk = [(1, "writer", "Talk"), (2, "member", _marker("a")), (3, "writer", _marker("a"))]
    github.reply("issues/list-comments", [said(*each) for each in talk])
    github.reply("issues/delete-comment", status=204)
    github.reply("repos/get-branch", {"commit": {"sha": "abc"}}, path="ticket-1")
    github.reply("repos/get-branch", status=404, path="ticket-2")
    (own,) = await forge.own_comments(1)
    github.reply("issues/update-comment", said(3, "writer", "New"))
    await forge.edit_comment(own.id, "New")
    await forge.delete_comment(own.id)
    assert [each.path[-11:] for each in github.seen("issues/update-comment")] == ["/comments/3"]
    assert [each.path[-11:] for each in github.seen("issues/delete-comment")] == ["/comments/3"]
    commits = [await forge.branch_commit(f"acpq/ticket-{number}") for number in (1, 2)]
    assert commits == ["abc", None]


async def test_feedback_is_what_writers_have_submitted(github, forge):
    talk = [(1, "writer", "Talk"), (2, "member", "No"), (3, "gone", "No"), (4, None, "No")]
    talk += [(5, "member", "No"), (6, "writer", "<!-- acpq:0 -->\n\nMine")]
    github.reply("issues/list-comments", [said(*each, created_at=day(3)) for each in talk])
    reviews = [
        said(1, "writer", "Change", state="CHANGES_REQUESTED", submitted_at=day(1)),
        said(2, "writer", "Fine", state="APPROVED", submitted_at=day(1)),
        said(3, "writer", "Unsent", state="PENDING"),
        said(4, "writer", "", state="COMMENTED", submitted_at=day(1)),
        said(5, "writer", "Withdrawn", state="DISMISSED", submitted_at=day(1)),
    ]
    github.reply("pulls/list-reviews", reviews)
    where = {"path": "a.py", "created_at": day(2)}
    inline = [
        said(1, "writer", "Here", pull_request_review_id=2, line=7, position=99, **where),
        said(2, "writer", "Outdated", pull_request_review_id=4, original_line=3, **where),
        said(3, "writer", "Unsent", pull_request_review_id=3, **where),
        said(4, "member", "No", pull_request_review_id=4, **where),
    ]
    github.reply("pulls/list-review-comments", inline)
    assert [(it.id, it.body, it.path, it.line) for it in await forge.feedback(8)] == [
        ("review-1", "Change", None, None),
        ("inline-1", "Here", "a.py", 7),
        ("inline-2", "Outdated", "a.py", 3),
        ("comment-1", "Talk", None, None),
    ]
    assert len(github.seen(PERMISSION)) == 3


@pytest.mark.parametrize(
    ("labeller", "renamed_on", "edit", "expected"),
    [
        ("writer", 4, (4, "stranger"), False),
        ("writer", 4, (6, "writer"), False),
        ("writer", 4, (6, "stranger"), True),
        ("writer", 6, None, True),
        ("stranger", 4, None, True),  # by an issue template
    ],
)
async def test_a_strangers_edit_after_the_label(
    github, forge, labeller, renamed_on, edit, expected
):
    github.reply("issues/get", issue(1, user={"login": "stranger"}))
    events = [
        {"event": "labeled", "label": {"name": "acpq"}, "actor": {"login": labeller}},
        {"event": "renamed", "rename": {}, "actor": {"login": "stranger"}},
    ]
    times = ({"created_at": day(5)}, {"created_at": day(renamed_on)})
    github.reply("issues/list-events", [a | b for a, b in zip(events, times, strict=True)])
    last = {"lastEditedAt": edit and day(edit[0]), "editor": edit and {"login": edit[1]}}
    github.reply("graphql", {"data": {"repository": {"issue": last}}})
    assert await forge.is_edited_after_label(await forge.ticket(1), "acpq") == expected


@pytest.mark.parametrize("outcome", ["opened", "another was first", "no answer", "bad gateway"])
async def test_a_pull_request_is_posted_once(github, forge, outcome):
    github.reply("pulls/list", [pull(1, repository=2)])
    github.reply("pulls/list", [pull(2)])
    if outcome == "opened":
        github.reply("pulls/create", pull(2), status=201)
    elif outcome == "another was first":
        github.reply("pulls/create", {"errors": [{"message": "It already exists."}]}, status=422)
    else:
        github.fail("pulls/create", None if outcome == "no answer" else 502)
    body = "a" * 70_000 + "\nCloses #1"
    for _ in range(2):
        opened = await forge.open_pull_request("fix", base="trunk", title="A\nB", body=body)
        assert opened.number == 2
    (posted,) = github.seen("pulls/create")
    assert (posted.body["title"], posted.body["body"][-9:]) == ("A B", "Closes #1")
    assert len(posted.body["body"]) <= 65_536
    assert github.seen("pulls/list")[0].query["head"] == "firm:fix"


async def test_a_draft_is_marked_ready(github, forge):
    github.reply("pulls/update", pull(2, draft=True, node_id="PR_2"))
    github.reply("pulls/get", pull(2, draft=False))
    github.reply("graphql", {"data": {}})
    github.reply("graphql", {"errors": [{"type": "FORBIDDEN", "message": "Not allowed"}]})
    assert not (await forge.update_pull_request(2, body="New", is_draft=False)).is_draft
    assert github.seen("graphql")[0].body == {"query": MARK_READY, "variables": {"id": "PR_2"}}
    with pytest.raises(ForgeRefusedError, match="Not allowed"):
        await forge.update_pull_request(2, is_draft=True)


async def test_a_poll_reads_no_more_pages_than_it_needs(github, forge):
    newest = [pull(9, "a", state="closed", created_at=day(9)), pull(8, "a", created_at=day(8))]
    github.reply("pulls/list", newest, headers=next_page(github.url))
    github.reply("pulls/list", newest, headers=next_page(github.url))
    github.reply("pulls/list", [pull(7, "other")], headers=next_page(github.url, 3))
    github.reply("pulls/list", [pull(1, "b", state="closed", merged_at=day(2))])
    found = await forge.pull_requests(["a", "b"], since=datetime(2026, 2, 9, tzinfo=UTC))
    assert ({name: it.number for name, it in found.items()}, len(github.requests)) == ({"a": 8}, 1)
    found = await forge.pull_requests(["a", "b"])
    assert {name: it.state for name, it in found.items()} == {"a": "open", "b": "merged"}
    heads = [request.query.get("head") for request in github.seen("pulls/list")]
    assert heads == [None, None, None, "firm:b"]


async def test_a_comment_whose_answer_is_lost_is_not_posted_again(github, forge):
    github.reply("issues/list-comments", [])
    github.fail("issues/create-comment", None)
    with pytest.raises(ForgeUnreachableError):
        await forge.comment_once(1, "key", "Text")
    (posted,) = github.seen("issues/create-comment")
    as_in_ci = {"user": {"login": "github-actions[bot]", "type": "Bot"}}
    github.reply("issues/list-comments", [said(1, "", posted.body["body"]) | as_in_ci])
    assert await forge.comment_once(1, "key", "Text")  # It is found after the second loss.
    assert not await forge.comment_once(1, "key", "Text")
    assert len(github.seen("issues/create-comment")) == 2


async def test_the_later_of_two_equal_comments_is_taken_back(github, forge):
    both = [said(number, "writer", _marker("key")) for number in (1, 2)]
    github.reply("issues/list-comments", [])
    github.reply("issues/list-comments", both)
    github.reply("issues/create-comment", both[1], status=201)
    github.reply("issues/delete-comment", status=204)
    assert not await forge.comment_once(1, "key", "Text")
    assert [each.path[-2:] for each in github.seen("issues/delete-comment")] == ["/2"]


NOON = {"Date": "Thu, 01 Jan 1970 12:00:00 GMT"}


@pytest.mark.parametrize(
    ("status", "message", "headers", "expected"),
    [
        (429, "", {"Retry-After": "7"}, 7),
        (503, "", NOON | {"Retry-After": "Thu, 01 Jan 1970 12:00:09 GMT"}, 9),
        (403, "", NOON | {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "43230"}, 30),
        (403, "You have exceeded a secondary rate limit.", {"X-RateLimit-Remaining": "9"}, 60),
        (502, "", {}, 0.5),
        (None, "", {}, 0.5),
    ],
)
async def test_a_read_waits_and_tries_again(
    github, forge, waits, status, message, headers, expected
):
    github.fail("issues/list-comments", status, message, headers)
    github.reply("issues/list-comments", [])
    assert await forge.discussion(1) == []
    assert waits == [expected]


@pytest.mark.parametrize(
    ("status", "headers", "error", "message", "tries"),
    [
        (429, {"Retry-After": "3000"}, ForgeUnreachableError, "try again in 3,000 s", 1),
        (429, {}, ForgeUnreachableError, "limits the rate", 3),
        (500, {}, ForgeUnreachableError, "it answered 500", 3),
        (401, {}, ForgeRefusedError, r"401 Bad \*\*\*; the token is wrong", 1),
        (403, {"X-RateLimit-Remaining": "9"}, ForgeRefusedError, "must be allowed", 1),
        (200, {}, ForgeRefusedError, "does not answer .* as such a forge does", 1),
    ],
)
async def test_unreachable_and_refused_differ(
    github, forge, waits, status, headers, error, message, tries
):
    github.fail("issues/list-comments", status, f"Bad {TOKEN}", headers)
    with pytest.raises(error, match=message):
        await forge.discussion(1)
    assert len(github.requests) == tries


async def test_a_redirect_to_another_server_does_not_get_the_token(github, forge):
    with mock_github() as elsewhere:
        moved = {"Location": f"{elsewhere.url}/api/v3/repos/firm/shop/issues/1"}
        github.reply("issues/get", status=301, headers=moved)
        with pytest.raises(ForgeRefusedError, match="not given the token"):
            await forge.ticket(1)
    assert elsewhere.requests == []


async def test_a_server_that_is_down_is_unreachable(waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = find_forge(f"http://127.0.0.1:{unused.getsockname()[1]}/firm/shop", "gitea")
        async with open_forge(address, TOKEN) as forge:
            with pytest.raises(ForgeUnreachableError, match=r"cannot reach 127\.0\.0\.1"):
                await forge.tickets("acpq")
    assert len(waits) == 2
