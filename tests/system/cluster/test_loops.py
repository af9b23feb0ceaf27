"""A loop needs no more than a client's and a worker's accounts allow."""

import json

from tests.rig.user import User


def test_a_named_loop_with_a_condition_and_a_hook(secured, tmp_path):
    user = User(secured.user.env, tmp_path)
    flags = ["--detach", "--name", "secured", "--until", "hi", "--on-done", "cat > run.json"]
    user("--interval", "1h", "--agent", user.agent(), *flags, "hi")
    assert 'matched --until "hi"' in user("loops", "watch", "secured").stderr
    assert json.loads((user.cwd / "run.json").read_text())["outputs"] == {"prompt": "hi"}
