"""`doctor` on things that work, and on things that do not."""

import json
import shlex

import pytest


def findings(ran):
    return {each["check"]: (each["status"], each["message"]) for each in ran.json["findings"]}


def test_each_installed_agent_is_started_and_none_is_downloaded(user, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, body in {
        "npx": f": > {shlex.quote(str(tmp_path / 'downloaded'))}",
        "kimi": "echo no licence >&2; exit 3",
        "qwen": f"exec {user.agent()}",
        "junie": f"exec {user.agent('--auth', 'login', '--require-auth')}",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    ran = user("doctor", "--format", "json", env={"PATH": str(programs)}, code=1)
    found = findings(ran)
    assert {check: status for check, (status, _) in found.items()} == {
        **dict.fromkeys(["home", "settings", "nats-server", "cluster"], "ok"),
        **dict.fromkeys(["coordinator", "workers", "sandbox", "agent demo", "agent qwen"], "ok"),
        "syncing": "warning",
        "agent codex": "skipped",
        "agent kimi": "problem",
        "agent junie": "problem",
    }
    assert "no licence" in found["agent kimi"][1]
    assert "log in" in found["agent junie"][1]
    assert "agent kimi" in ran.error
    assert not (tmp_path / "downloaded").exists()
    assert (len(user.agent_events("start")), user.agent_events("turn_start")) == (2, [])


def test_agents_and_doctor_say_whether_asking_is_enforced(user):
    listed = {each["name"]: each["asking"] for each in user("agents", "--format", "json").json}
    enforced = {name for name, asking in listed.items() if asking == "enforced"}
    assert enforced == {"claude", "codex", "gemini", "opencode", "pi"}
    for name, program in [("pi", "pi-acp"), ("qwen", "qwen")]:
        user.write(program, f"#!/bin/sh\nexec {user.agent()}\n").chmod(0o755)
        ran = user(name, "doctor", "--format", "json", env={"PATH": str(user.cwd)})
        assert findings(ran)[f"agent {name}"][1].endswith(f"asking is {listed[name]}")


def test_a_healthy_agent_passes(user):
    lines = user("demo", "doctor").stdout.splitlines()
    assert [line.split()[:3] for line in lines if " agent " in line] == [["ok", "agent", "demo"]]


@pytest.mark.parametrize("culprit", ["nats-server", "cluster"])
def test_it_reports_when_the_settings_are_broken_and_the_cluster_cannot_start(sole_user, culprit):
    settings = sole_user.write(".acpqrc.json", json.dumps({"ttl": "soon"}))
    refusal = 'case $1 in --version) echo nats-server: v2.10.0;; *) echo "no room"; exit 1;; esac'
    broker = sole_user.write("broker", f"#!/bin/sh\n{refusal}\n")
    broker.chmod(0o755 if culprit == "cluster" else 0o644)
    env = {"ACPQ_NATS_SERVER": str(broker)}
    found = findings(sole_user("doctor", "--format", "json", env=env, code=1))
    assert [c for c, (status, _) in found.items() if status == "problem"] == ["settings", culprit]
    assert str(settings) in found["settings"][1]


def test_it_names_the_roles_that_a_shared_cluster_lacks(cluster):
    found = findings(cluster.user("doctor", "--timeout", "200ms", "--format", "json", code=1))
    assert found["cluster"][0] == "ok"
    assert "`acpq coordinator`" in found["coordinator"][1]
    assert "`acpq worker`" in found["workers"][1]
    assert found["agents"][0] == "skipped"
