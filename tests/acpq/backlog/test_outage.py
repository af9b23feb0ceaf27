"""A backlog on a secured cluster's pool, in a strict sandbox, while its forge is away."""

import json

import pytest

from tests.rig.relay import relay_to
from tests.rig.user import script
from tests.rig.waiting import wait_until


@pytest.mark.timeout(240)
def test_an_outage_in_mid_run_loses_nothing_and_pays_nobody_twice(secured, gitea_repo, tmp_path):
    forge, home, gate = gitea_repo, tmp_path / "worker", tmp_path / "gate"
    turn = {"shell": "echo turn >> turns"}
    idle = forge.ticket("Idle", script(turn, {"wait_for": str(gate)}, {"shell": "rm turns"}, "No."))
    early = forge.ticket("Early", script(turn, {"wait_for": str(gate)}, "Done."))
    late = forge.ticket("Starts in the outage", script(turn, "Done."))
    token = {"GH_TOKEN": forge.token}
    worker = secured.worker("--pool", "tickets", ACPQ_HOME=str(home), **token)
    with relay_to(forge.gitea.url) as relay:
        try:
            command = secured.user.start(
                *("backlog", "--label", "acpq", "--forge", "gitea", "--pool", "tickets"),
                *("--repo", forge.url.replace(forge.gitea.url, relay.url), "--sandbox", "strict"),
                *("-a", "demo", "--approve-all", "--check", "! touch ~/out", "--max-active", 2),
                "--json",
                env=token,
            )

            def are_both_working():
                assert command.poll() is None, command.communicate()
                return len([*home.glob("worktrees/*/turns")]) == 2

            def has_missed(request):
                assert command.poll() is None, command.communicate()
                return sum(request in data for data in relay.dropped)

            wait_until(are_both_working, seconds=90)
            relay.is_down = True
            gate.touch()
            # The late ticket cannot fetch. The early one cannot push, at more than one attempt.
            wait_until(
                lambda: has_missed(b"git-upload-pack") and has_missed(b"/api/") > 6, seconds=90
            )
            relay.is_down = False
            stdout, stderr = command.communicate()
        finally:
            worker.kill()

    states = {int(row["key"]): row["state"] for row in json.loads(stdout)}
    assert (command.returncode, states) == (1, {idle: "failed", early: "ready", late: "ready"}), (
        stderr
    )
    (comment,) = forge.comments(idle)
    assert "changed nothing" in comment["body"]
    assert len(forge.pulls()) == 2
    clone = forge.clone(tmp_path / "clone")
    for number in (early, late):
        assert forge.git(clone, "show", f"origin/acpq/ticket-{number}:turns") == "turn"
        assert forge.comments(number) == []
