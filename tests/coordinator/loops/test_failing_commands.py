"""A hook that fails shows wherever its loop does."""

import uuid

from tests.coordinator.loops.simulation import MINUTE, Simulation
from tests.rig.waiting import wait_until


def failing(loop):
    return [failure.flag for failure in loop.view.command_failures]


def test_a_failure_shows_until_the_same_command_works():
    loop = Simulation(interval=MINUTE, on_done="a", on_failure="b")
    for run, hook, expected in [
        ("broken", "command", ["--on-failure"]),
        ("ok", "ok", ["--on-failure"]),
        ("ok", "no", ["--on-failure", "--on-done"]),
        ("broken", "ok", ["--on-done"]),
    ]:
        loop.end(run)
        loop.end(hook)
        assert failing(loop) == expected
        loop.wait(MINUTE)
    assert loop.view.failed_commands == 2
    loop.define(interval=MINUTE)
    assert failing(loop) == []


def test_an_until_that_cannot_be_tested_shows():
    loop = Simulation(interval=MINUTE, until_cmd="a")
    for check, expected in [("command", ["--until"]), ("no", [])]:
        loop.end()
        loop.end(check)
        assert failing(loop) == expected
        loop.wait(MINUTE)


def test_list_and_show_tell_of_a_failing_hook(user):
    name, hook = f"hooked-{uuid.uuid4().hex[:8]}", "echo no mail server; exit 7"
    flags = ("--interval", "1h", "--detach", "--name", name, "--on-done", hook)
    user("loop", "--agent", user.agent(), *flags, "hello")
    try:
        wait_until(lambda: user("loops", "show", name, "--format", "json").json["failedCommands"])
        said = "--on-done exited with 7: no mail server"
        assert said in user("loops", "show", name).stdout
        assert f"{name}: {said}" in user("loops", "list").stderr
    finally:
        user("loops", "rm", name)
