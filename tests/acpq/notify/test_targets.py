"""The `notify` setting, the text of a message, and one try at sending it."""

import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.config.home import Home
from acpq.config.notify_targets import NotifyTarget
from acpq.config.settings import load_settings, trust
from acpq.errors import UsageError
from acpq.notify.sending import OutgoingMessage, send, target_id
from acpq.notify.texts import without_markup
from acpq_worker.notify.notifier import retry_delay
from tests.rig.notify_targets import CommandTarget, set_targets, web_target
from tests.rig.user import User, clean_environment
from tests.rig.waiting import eventually, is_alive

PIECES = ["@", "everyone", "<", "!channel", ">", "&", "#64;", "]", "(", " ", "\x1b", "\r", "é"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_text_can_mention_anybody_or_hide_a_link(text):
    assert not re.search(r"@[\w<!&]|<\S|&#64;|\]\(|\x1b", without_markup(text))


def test_plain_text_stays_as_it_is():
    text = "café: 1 < 2 && a -> b [c] (d)"
    assert without_markup(text) == text


def test_retries_slow_down_and_end_after_a_day():
    assert [retry_delay(age) for age in (0, 60, 3600, 86400)] == [1, 30, 300, None]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({}, 'either "url" or "command"'),
        ({"url": "slack://s3cret", "command": "true"}, 'either "url" or "command"'),
        ({"url": "s3cret"}, "must start with its service"),
        ({"command": []}, "is empty"),
        ({"command": " "}, "is empty"),
        ({"url": "slack://s3cret", "on": ["failure"]}, "'failure'"),
        ({"url": "slack://s3cret", "when": []}, "`when`"),
    ],
)
def test_a_bad_target_is_refused_without_being_quoted(tmp_path, target, cause):
    set_targets(tmp_path, target)
    with pytest.raises(UsageError, match=cause) as raised:
        load_settings(Home(tmp_path), tmp_path)
    assert "s3cret" not in str(raised.value)


def test_a_project_sets_no_target_even_if_trusted(tmp_path):
    home, project = Home(tmp_path / "home"), tmp_path / ".acpqrc.json"
    set_targets(home.path, {"command": "mine"})
    project.write_text(json.dumps({"notify": [{"command": "theirs"}]}))
    trust(home, project)
    loaded = load_settings(home, tmp_path)
    assert [target.command for target in loaded.settings.notify] == ["mine"]
    assert "ignoring notify" in loaded.notices[0]


def test_only_the_same_target_has_the_same_id():
    same = [NotifyTarget("ntfy://a"), NotifyTarget("ntfy://a", name="phone")]
    others = [NotifyTarget("ntfy://b"), NotifyTarget("ntfy://a", on=("completed",))]
    assert len(set(map(target_id, same))) == 1
    assert len(set(map(target_id, same + others))) == 3


@pytest.mark.anyio
async def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    target = NotifyTarget(command="sleep 600 & echo $!; wait")
    message = OutgoingMessage("id", "test", "hello", None, "now")
    failure = await send(target, message, os.environ, tmp_path, seconds=1)
    assert failure.cause == "it took more than 1s"
    await eventually(lambda: not is_alive(int(failure.output)))


def test_notify_test_tries_each_target_and_shows_no_secret(tmp_path):
    user, log = User(clean_environment(tmp_path / "home"), tmp_path), CommandTarget(tmp_path / "l")
    assert "there is no target" in user("notify", "test", code=2).error
    with web_target() as web:
        broken = [{"command": "echo no route >&2; exit 3", "name": "pager"}, {"command": ["/no"]}]
        set_targets(user.home, {"url": web.url}, log.setting, *broken, {"url": "nosuch://s3cret"})
        tried = user("notify", "test", "--json", code=1)
    assert [(trial["name"], trial["error"]) for trial in tried.json] == [
        ("json", None),
        ("command", None),
        ("pager", "its command exited with 3: no route"),
        ("command", "its command cannot be started (No such file or directory)"),
        ("nosuch", "Apprise does not accept its URL"),
    ]
    assert [message["title"] for message in web.received] == ["acpq: test"]
    assert [message["event"] for message in log.messages()] == ["test"]
    assert "s3cret" not in tried.stdout + tried.stderr + user("config", "show").stdout
