"""`acpq acp --proxy AGENT --ship`: the agent works on a copy."""

from tests.cli.acp_server.editor import editing
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import LINES, git, make_repository

SERVER = {"name": "notes", "command": "/bin/true", "args": [], "env": []}


def shell(session, command):
    return session.say(script({"shell": command}))


def test_the_tree_goes_out_each_turn_and_changes_come_home(user):
    make_repository(user.cwd)
    with editing(user, "--proxy", user.agent(), "--ship", "--approve-all") as editor:
        session = editor.new(mcpServers=[SERVER])
        (offer,) = wait_until(lambda: session.updates("available_commands_update"))
        assert [command["name"] for command in offer["availableCommands"]] == ["diff", "apply"]

        user.write("new.txt", "written after the session began")
        edit = {"write": f"{user.cwd}/b.txt", "content": "theirs\n"}
        steps = edit, {"tool": "Edit", "path": "b.txt"}, {"shell": "cat new.txt"}, {"show": "setup"}
        said = session.say(script(*steps))
        assert "written after the session began" in said
        assert "MCP servers (notes) are left out" in said
        assert '"notes"' not in said
        assert session.updates("tool_call")[0]["locations"] == [{"path": f"{user.cwd}/b.txt"}]
        assert user.agent_events("turn_start")[0]["cwd"] != str(user.cwd)
        assert (user.cwd / "b.txt").read_text() == "b\n"

        user.write("a.txt", LINES + "committed\n")
        git(user.cwd, "commit", "-qam", "more")
        assert "committed\ntheirs\nmore" in shell(
            session, "tail -qn1 a.txt b.txt; git log -1 --format=%s"
        )
        patch = session.say("/diff")
        assert ("+theirs" in patch, "committed" in patch, "new.txt" in patch) == (
            True,
            False,
            False,
        )
        assert "b.txt" in session.say("/apply")
        assert (user.cwd / "b.txt").read_text() == "theirs\n"
        assert "nothing more" in session.say("/diff")

        shell(session, "echo again > b.txt")
        assert "-theirs\n+again" in session.say("/diff")
        user.write("b.txt", "mine\n")
        said = shell(session, "cat b.txt")
        assert "conflict with the agent's in b.txt" in said
        assert "again\n" in said
        assert "conflict in b.txt" in session.ask("/apply")["error"]["message"]
        assert (user.cwd / "b.txt").read_text() == "mine\n"

        (listed,) = editor.result("session/list", cwd=str(user.cwd))["sessions"]
        assert str(user.home) not in editor.load(listed["sessionId"]).text
