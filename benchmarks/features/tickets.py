"""A backlog on Gitea: how long a ticket takes when the agent and the check take no time."""

from benchmarks.harness import Figure, bench_user, seconds
from tests.acpq.backlog.project import BacklogProject, writes
from tests.rig.gitea import running_gitea


def measure(quick: bool = False) -> list[Figure]:
    count = 4 if quick else 20
    with bench_user(sync=True) as user, running_gitea(user.cwd.parent / "gitea") as gitea:
        project = BacklogProject(user, gitea.repository())
        for number in range(count):
            project.forge.ticket(f"Ticket {number}", writes(f"{number}.txt"))
        whole = seconds(lambda: project("--check", "true"))
        assert len(project.forge.pulls()) == count
        again = seconds(project)
        for number in range(count):
            user.write(f"todo/{number}.md", writes(f"{number}.txt"))
        flags = ("--agent", user.agent(), "--approve-all", "--check", "true")
        local = seconds(lambda: user("backlog", "--from", "todo", *flags))
    note = "one at a time, with the forge's time and the scripted agent's start"
    return [
        Figure(
            f"From a ticket to its pull request, of {count}", whole / count, "s", ("<", 3), note
        ),
        Figure("From a file to its local branch, with no forge", local / count, "s", ("<", 3)),
        Figure(f"The command again, with those {count} pull requests open", again, "s"),
    ]
