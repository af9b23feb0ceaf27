"""The backlog's pure rules: what starts a run, whose claim holds, and what text can do."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.backlog import notes
from acpq.backlog.status import KnownItem, TicketStatus, item_for, revision_for
from acpq.backlog.texts import failure_text, harmless, report_text, without_secrets
from acpq.config.environment import split_off_forge_tokens
from acpq.forge import ForgeComment
from acpq.git.closing_words import without_closing_words
from acpq.wire.outcomes import Usage

NOW = datetime(2031, 1, 1, tzinfo=UTC)
NEW = TicketStatus("7", "Title", "new", "acpq/ticket-7", url="http://forge/7")
PIECES = [
    "Fixes ",
    "#",
    "!",
    "5",
    "<",
    "!--",
    "GH-",
    "/issues/",
    "@",
    "ann",
    "&",
    "num;",
    "\n",
    "*",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_foreign_text_reads_the_same_but_refers_to_nothing(text):
    assert harmless(text).replace("\u2060", "") == text
    for written in (report_text("", text, [text], Usage(), "r"), failure_text(text, text, "r")):
        assert not re.search(r"[#!]\**\d|<!|GH-5|/issues/|@\w|&\w+;", written)


@pytest.mark.parametrize(
    ("state", "url", "starts"),
    [
        ("cancelled", NEW.url, True),
        ("failed", NEW.url, True),  # It left no note, so it failed before it claimed the ticket.
        ("completed", NEW.url, False),
        ("running", NEW.url, False),
        ("cancelled", None, True),
        ("failed", None, False),
    ],
)
def test_only_a_new_submission_starts_an_unfinished_ticket_again(state, url, starts):
    status = NEW._replace(url=url)
    known = KnownItem("7", state, revision_for(status, None, "first"))
    assert revision_for(status, known, "first") is None
    again = revision_for(status, known, "second")
    assert bool(again) == starts
    if again:
        assert revision_for(status, KnownItem("7", state, again), "second") is None


def test_an_unlabelled_ticket_is_withdrawn_unless_its_pull_request_is_idle():
    def state(status, known):
        return item_for(status, KnownItem("7", known), "s")["acpq"]["state"]

    unwanted = NEW._replace(standing="unwanted")
    with_pull = unwanted._replace(pull_request="http://forge/8")
    assert state(unwanted, "failed") == state(with_pull, "running") == "withdrawn"
    assert state(with_pull, "completed") == "open"
    assert state(with_pull._replace(standing="closed"), "completed") == "finished"


def test_the_oldest_live_claim_wins_and_a_quoted_note_is_none():
    def comment(number, loop, hours, before=""):
        data = f'{{"kind":"working","loop":"{loop}","run":"r","answers":[]}}'
        body = f"<!-- acpq:ab -->\n\n{before}<!-- {data} -->\n\nText"
        created = NOW - timedelta(hours=hours)
        return ForgeComment(
            id=f"comment-{number}", author="", body=body, url="", created_at=created
        )

    found = notes.notes_in(
        [comment(10, "b", 0), comment(9, "a", 0), comment(2, "gone", 25), comment(1, "x", 0, "> ")]
    )
    assert notes.rival_claim(found, "a", NOW) is None
    assert notes.rival_claim(found, "b", NOW).data.loop == "a"


@pytest.mark.parametrize(
    ("message", "pushed"),
    [
        ("Tidy\n\nCloses #5, fixes: firm/shop#6", "Tidy\n\nRefs #5, refs: firm/shop#6"),
        ("(RESOLVED GH-5) reopens !7", "(Refs GH-5) refs !7"),
        ("fix https://forge/firm/shop/issues/5", "refs https://forge/firm/shop/issues/5"),
        ("Fix the prefix #5\n\nFor #5.", "Fix the prefix #5\n\nFor #5."),
    ],
)
def test_an_agents_commit_message_closes_no_ticket(message, pushed):
    assert without_closing_words(message.encode()).decode() == pushed


def test_a_token_is_withheld_under_any_name():
    token = "t" * 20
    given = {"GH_TOKEN": token, "GITHUB_TOKEN": "x", "URL": f"http://{token}@h", "PATH": "x"}
    kept, secret = split_off_forge_tokens(given | {"GIT_CONFIG_VALUE_0": token})
    assert kept == {"PATH": "x", "GIT_CONFIG_VALUE_0": ""}
    assert secret["GH_TOKEN"] == token


def test_the_password_in_a_url_is_not_posted():
    url = "postgres://app:hush0123456789@db/app"
    posted = without_secrets(f"cannot reach {url}", {"DATABASE_URL": url})
    assert posted == "cannot reach postgres://app:***@db/app"
