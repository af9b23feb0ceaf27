"""The tutorial, run as it is written. A `text` block lists what the commands above it print."""

import re
import subprocess
import sys
from pathlib import Path

from tests.rig.cluster import local_cluster
from tests.rig.user import User

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
NEXT_BLOCK = "--- next block ---"


def as_script(blocks):
    script = ""
    for language, text in blocks:
        if language == "python":
            name = re.match(r"# (\w+\.py)\n", text)[1]
            script += f"cat > {name} <<'END'\n{text}END\n"
        elif language == "sh":
            script += f"{text}echo '{NEXT_BLOCK}'\n"
    return script


def test_the_tutorial_does_what_it_says(tmp_path, nats_server):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", PAGE.read_text())
    assert {language for language, _ in blocks} == {"sh", "python", "text"}
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    # A short lease saves the wait after the kill.
    with local_cluster(tmp_path, nats_server, ACPQ_LEASE="5s") as env:
        user = User(env, tmp_path)
        path = f"{Path(sys.executable).parent}:{env['PATH']}"
        try:
            done = subprocess.run(
                ["sh", "-ec", as_script(blocks)],
                cwd=user.cwd,
                env=env | {"PATH": path, "TMPDIR": str(scratch)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        except BaseException:
            user("dashboard", "stop", code=None)
            raise
        assert done.returncode == 0, done.stdout

    outputs = done.stdout.split(NEXT_BLOCK)
    remaining, printed = iter(outputs), ""
    for language, text in blocks:
        if language == "sh":
            printed = next(remaining)
        elif language == "text":
            starts = "".join(rf"^{re.escape(line)}.*" for line in text.splitlines())
            assert re.search(starts, printed, re.MULTILINE | re.DOTALL), printed
    *_, after_the_kill, dashboard, _stopping, _rest = outputs
    assert len(re.findall(r"(?m)^summarize .* · acp", after_the_kill)) == 1
    assert "http://127.0.0.1:" in dashboard
    (summary,) = scratch.glob("*/summary.md")
    assert "The release is on Friday." in summary.read_text()
