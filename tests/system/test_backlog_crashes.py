"""Twenty tickets on Gitea, while workers and coordinators die at each point of a backlog."""

import signal
from collections import Counter

import pytest

from tests.acpq.backlog.project import BacklogProject, writes
from tests.rig.user import script
from tests.rig.waiting import wait_until

TICKETS = 20
WORKER_POINTS = (
    "items.polled",
    "items.claimed",
    "worktree.pulled",
    "worktree.push_recorded",
    "worktree.pushed",
    "items.opened",
    "items.released",
)


@pytest.mark.timeout(600)
def test_twenty_tickets_give_twenty_pull_requests_whatever_dies(cluster, gitea_repo):
    forge, project = gitea_repo.skip_push_checks(), BacklogProject(cluster.user, gitea_repo)
    numbers = [forge.ticket(f"Ticket {n}", writes(f"{n}.txt")) for n in range(1, TICKETS + 1)]
    leak = 'test -z "$GH_TOKEN$ACPQ_FORGE_TOKEN"'

    def worker(point=""):
        return cluster.worker(wait=False, GH_TOKEN=forge.token, ACPQ_CRASH_AT=point)

    def dies(role):
        assert wait_until(role.poll, "the crash point", 120) == -signal.SIGKILL

    def settle():
        """The foreground command joins the standing loop, and waits until that is idle."""
        return project.user.start(*project.command(), env=project.env)

    coordinator = cluster.coordinator(ACPQ_CRASH_AT="items.written:3")
    flags = ("--check", leak, "--max-active", 2, "--attempts", 9, "--interval", "1h", "--detach")
    project.user(*project.command(*flags), env=project.env)
    dies(worker(WORKER_POINTS[0]))
    doomed = worker(WORKER_POINTS[1])
    dies(coordinator)
    coordinator = cluster.coordinator(wait=False, ACPQ_CRASH_AT="follow_up.reserved")
    dies(doomed)
    for point in WORKER_POINTS[2:]:
        dies(worker(point))
    doomed = worker("items.commented")
    assert (command := settle()).wait() == 0, command.stderr.read()

    pulls = {int(pull["head"]["ref"].rpartition("-")[2]): pull for pull in forge.pulls()}
    assert sorted(pulls) == numbers
    assert len(forge.pulls()) == TICKETS
    project.git("fetch", "-q")
    for number in numbers:
        span = f"origin/main..origin/acpq/ticket-{number}"
        assert project.git("log", "--format=", "--name-only", span) == f"{number}.txt"
        assert project.comments(number) == []
    # A turn that was under way when its worker died is repeated, and no other turn is.
    finished = Counter(turn["prompt"] for turn in project.user.agent_events("turn_end"))
    assert len(finished) == TICKETS
    assert finished.total() <= TICKETS + len(WORKER_POINTS)
    loop = project.user("loops", "list", "--json").json[0]["name"]
    items = project.user("loops", "show", loop, "--limit", 0, "--json").json["items"]
    assert [item["runs"] for item in items] == [1] * TICKETS

    looks = script({"write": "more.txt", "content": "more"}, {"env": "GH_TOKEN"})
    forge.comment(pulls[1]["number"], looks)
    command = settle()
    dies(coordinator)
    cluster.coordinator(wait=False)
    dies(doomed)
    worker()
    assert command.wait() == 0, command.stderr.read()
    (reply,) = project.comments(pulls[1]["number"])
    assert "unset>" in reply
    assert project.on_branch(1, "rev-list", "--count", "origin/main..{}") == "2"
