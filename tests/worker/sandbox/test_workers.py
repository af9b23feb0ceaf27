"""A worker that demands the sandbox, and one on which bubblewrap does not work."""

from tests.rig.user import script
from tests.worker.sandbox.desktop import AGENT, touch


def sandbox_finding(user):
    findings = user("doctor", "--no-agents", "--format=json", code=None).json["findings"]
    return next(finding for finding in findings if finding["check"] == "sandbox")


def test_a_strict_worker_confines_a_job_that_asked_for_no_sandbox(cluster, bubblewrap):
    user = cluster.user
    cluster.coordinator(wait=False)
    worker = cluster.worker("--sandbox", "strict")
    user("--agent", AGENT, "--sandbox=off", "exec", script(touch("own", "../stray"), "."))
    assert (user.cwd / "own").exists()
    assert not user.cwd.with_name("stray").exists()
    assert " strict " in user("workers").stdout
    assert "1 of 1 demand strict" in sandbox_finding(user)["message"]

    # A killed worker cannot remove its warm agent's private directory, so its successor does.
    (private,) = user.home.glob("sandbox/*/*")
    worker.kill()
    worker.wait()
    cluster.worker()
    assert not private.exists()


def test_without_bubblewrap_auto_goes_on_and_strict_refuses(cluster):
    user = cluster.user
    broken = user.write("bwrap", "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    refused = user("worker", "--sandbox=strict", env={"ACPQ_BWRAP": str(broken)}, code=1)
    assert "no namespaces" in refused.error
    cluster.coordinator(wait=False)
    cluster.worker(ACPQ_BWRAP=str(broken))

    making = ("--agent", AGENT, "exec", script(touch("made"), "."))
    assert "no namespaces" in user("--sandbox=strict", *making, code=1).error
    assert not (user.cwd / "made").exists()
    assert "--deny-all cannot be enforced" in user("--deny-all", *making, code=2).error
    assert not (user.cwd / "made").exists()
    user("--deny-all", "--sandbox=off", "--agent", AGENT, "exec", "hi")
    run = user("--deny-all", "-a", "demo", "exec", "--no-wait", "--format=quiet", "hi").stdout
    user("runs", "wait", run.strip())
    assert "sandbox:   none, asking alone: " in user("runs", "show", run.strip()).stdout
    assert " none " in user("workers").stdout
    finding = sandbox_finding(user)
    assert (finding["status"], "no namespaces" in finding["message"]) == ("warning", True)
