"""The commands on sessions need no more than a client's account allows."""

from tests.rig.user import User, script


def test_a_client_s_account_can_move_a_session(secured, tmp_path):
    user = User(secured.user.env, tmp_path)
    agent = ("--agent", user.agent())
    user(*agent, "sessions", "new")
    user(*agent, "the word is heron")
    user(*agent, "sessions", "export", "--output", "moved.json")
    user(*agent, "sessions", "close")
    assert user(*agent, "sessions", "prune", "--format", "json").json["count"] == 1
    user(*agent, "sessions", "import", "moved.json")
    assert "heron" in user(*agent, "sessions", "read").stdout
    assert user(*agent, "--format", "quiet", script({"recall": "heron"})).stdout == "remembered\n"
