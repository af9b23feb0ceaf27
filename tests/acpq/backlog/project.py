"""A clone of a repository on Gitea, and `acpq backlog` in it."""

import json

from tests.rig.user import script


def writes(name, content="done\n", *more):
    """A ticket's text that makes the scripted agent write a file."""
    return script({"write": name, "content": content}, *more, f"I wrote {name}.")


class BacklogProject:
    def __init__(self, user, forge):
        self.user, self.forge = user, forge
        self.env = {"ACPQ_FORGE_TOKEN": forge.token}
        forge.clone(user.cwd)
        self.rules = user.write("../rules.json", "[]")

    def play(self, *rules):
        self.rules.write_text(json.dumps(rules))

    def command(self, *flags):
        source = ("--label", "acpq", "--forge", "gitea")
        agent = ("--agent", self.user.agent("--rules", self.rules), "--approve-all")
        return "backlog", *source, *agent, *flags

    def __call__(self, *flags, code=0):
        """The final table, by ticket number."""
        rows = self.user(*self.command("--json", *flags), code=code, env=self.env).json
        return {int(row["key"]): row for row in rows}

    def states(self, *flags, code=0):
        return {number: row["state"] for number, row in self(*flags, code=code).items()}

    def prompts(self):
        return [turn["prompt"] for turn in self.user.agent_events("turn_start")]

    def comments(self, number):
        return [c["body"] for c in self.forge.comments(number) if c["user"]["login"] == "bot"]

    def git(self, *arguments):
        return self.forge.git(self.user.cwd, *arguments)

    def on_branch(self, number, *arguments):
        """A git command, in which `{}` is the ticket's branch as the forge has it now."""
        self.git("fetch", "-q")
        return self.git(*(each.format(f"origin/acpq/ticket-{number}") for each in arguments))

    def person_pushes(self, number, name, content):
        clone = self.user.cwd.parent / "reviewer"
        if not clone.exists():
            self.forge.clone(clone)
        self.forge.git(clone, "fetch", "-q")
        self.forge.git(clone, "checkout", "-q", "--detach", f"origin/acpq/ticket-{number}")
        (clone / name).write_text(content)
        self.forge.git(clone, "add", ".")
        self.forge.git(clone, "commit", "-qm", f"Edit {name} by hand")
        self.forge.git(clone, "push", "-q", "origin", f"HEAD:refs/heads/acpq/ticket-{number}")
        return self.forge.git(clone, "rev-parse", "HEAD")
