"""A backlog on Gitea: how long a ticket takes when the agent and the check take no time."""

import re
import time
from datetime import UTC, datetime

from benchmarks.harness import Figure, bench_user, seconds
from tests.acpq.backlog.project import BacklogProject, writes
from tests.rig.gitea import running_gitea

_REQUEST = re.compile(r"^(\S+ \S+) .*router: completed .* in ([\d.]+)ms", re.MULTILINE)


def measure(quick: bool = False) -> list[Figure]:
    count = 4 if quick else 20
    with bench_user(sync=True) as user, running_gitea(user.cwd.parent / "gitea", "Info") as gitea:
        project = BacklogProject(user, gitea.repository())
        for number in range(count):
            project.forge.ticket(f"Ticket {number}", writes(f"{number}.txt"))
        began = time.time()
        whole = seconds(lambda: project("--check", "true"))
        answering = _answering_seconds((user.cwd.parent / "gitea/gitea.log").read_text(), began)
        assert len(project.forge.pulls()) == count
        again = seconds(project)
        for number in range(count):
            user.write(f"todo/{number}.md", writes(f"{number}.txt"))
        flags = ("--agent", user.agent(), "--approve-all", "--check", "true")
        local = seconds(lambda: user("backlog", "--from", "todo", *flags))
    own, note = (whole - answering) / count, "less the time that Gitea logs for its answers"
    return [
        Figure(f"From a ticket to its pull request, {count} in a row", whole / count, "s"),
        Figure("acpq's own part of that", own, "s", ("<", 3), note),
        Figure("From a file to its local branch, with no forge", local / count, "s", ("<", 3)),
        Figure(f"The command again, with those {count} pull requests open", again, "s"),
    ]


def _answering_seconds(log: str, since: float) -> float:
    """The time during which a request was under way. A push's hooks make requests within it."""
    requests = []
    for stamp, milliseconds in _REQUEST.findall(log):
        end = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").replace(tzinfo=UTC).timestamp()
        requests.append((end - float(milliseconds) / 1000, end))
    total, counted_until = 0.0, since
    for start, end in sorted(requests):
        total += max(end - max(start, counted_until), 0)
        counted_until = max(counted_until, end)
    assert total, "Gitea has logged no request"
    return total
