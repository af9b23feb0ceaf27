"""The guards, bad input, and the command."""

import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from acpq_cli.dashboard.server import STATIC
from tests.cli.acp_server.editor import editing
from tests.cli.dashboard.site import Site
from tests.rig.waiting import processes_of, wait_until


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"cookie": None, "acpq-key": None}, 401),
        ({"cookie": None}, 401),
        ({"acpq-key": None}, 401),
        ({"acpq-key": "é"}, 401),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"host": "rebound.invalid"}, 403),
        ({"host": "localhost.invalid", "origin": "http://localhost.invalid"}, 403),
    ],
)
def test_a_stranger_can_neither_read_nor_start(site, headers, status):
    start = {"prompt": "from a stranger", "agent": site.user.agent()}
    for path, body in (("/api/runs", None), ("/api/live", None), ("/api/runs", start)):
        answer = site(path, body, headers)
        assert (answer.status, list(answer.json)) == (status, ["error"])
    assert site("/api/runs", None, {"origin": site.origin}).status == 200


def test_only_the_token_buys_a_cookie(site):
    assert "httponly" in (cookie := site.login.headers["set-cookie"].lower())
    assert "samesite=strict" in cookie
    wrong = site("/api/session", {"token": site.token[:-1]})
    foreign = site("/api/session", {"token": site.token}, {"origin": "http://127.0.0.1:1"})
    assert (wrong.status, foreign.status) == (401, 403)
    assert "set-cookie" not in wrong.headers
    assert "set-cookie" not in foreign.headers
    assert (site("/").status, site("/", None, {"cookie": None}).status) == (200, 401)


def test_the_token_is_in_one_private_file_and_no_process(site):
    home, token = site.user.home, site.token
    holders = [p for p in home.glob("*/*") if p.is_file() and token.encode() in p.read_bytes()]
    assert [(p.name, p.stat().st_mode & 0o777) for p in holders] == [("address.json", 0o600)]
    (server,) = [p for p in processes_of(home) if "acpq_cli.dashboard" in p.cmdline()]
    assert token not in f"{server.cmdline()} {server.environ()} {site.credentials}"
    assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}


def test_every_answer_has_the_policy(site):
    for path in ("/", "/static/main.js", "/api/runs", "/nowhere"):
        policy = site(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/api/runs/zzzzzz", None, 404, "no run"),
        ("/api/runs/%3E.*/cancel", {}, 404, "no run"),
        ("/api/runs/zzzzzz/steps/3", None, 404, "no step"),
        ("/api/approvals/none", {"verdict": "allow"}, 404, "nothing waits"),
        ("/api/approvals/none", {}, 400, "verdict or a value"),
        ("/api/loops/none/pause", {}, 404, "no loop"),
        ("/api/runs?limit=-1", None, 400, "malformed"),
        ("/api/runs", b"{", 400, "malformed"),
        ("/api/runs", b'{"prompt": "\xff"}', 400, "malformed"),
        ("/api/runs", {"prompt": 1}, 400, "$.prompt"),
        ("/api/runs", {"prompt": " "}, 400, "empty"),
        ("/api/runs", {"prompt": "x", "cwd": "nowhere"}, 400, "does not exist"),
        ("/api/runs", {"prompt": "x", "cwd": "\0"}, 400, "NUL"),
        ("/api/runs", {"prompt": "x", "preset": "autocod"}, 400, "autocode"),
        ("/api/runs", {"prompt": "x" * (1 << 20)}, 413, "1 MiB"),
        ("/static/..%2Fserver.py", None, 404, "Not Found"),
    ],
)
def test_bad_input_gets_a_clear_answer(site, path, body, status, words):
    answer = site(path, body)
    assert answer.status == status
    assert words in answer.json["error"]
    assert site("/api/choices").status == 200


def test_it_goes_on_after_what_is_not_http(site):
    with socket.create_connection(("127.0.0.1", site.port)) as connection:
        connection.sendall(b"hello\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
    assert site("/api/choices").status == 200


def test_a_form_sent_twice_is_one_run(site):
    assert site.start("once", key="form") == site.start("once", key="form")


def test_starting_again_gives_the_same_link(site):
    assert site.user("dashboard", "start").stdout.splitlines()[-1] == site.url


def test_it_leaves_a_stopped_cluster_down_and_finds_it_again(site):
    site.user("down")
    assert site("/api/waiting").status == 503
    assert site.user("up", "--format", "json").json["started"]
    wait_until(lambda: site("/api/waiting").status == 200)


def test_an_editor_gets_the_link_on_a_line_of_its_own(user):
    with editing(user) as editor:
        session = editor.new()
        (url,) = [line for line in session.say("/dashboard -p 0").split("\n") if "://" in line]
        assert Site(user, url)("/api/waiting").status == 200
        assert "has stopped" in session.say("/dashboard stop")


def test_in_the_foreground(user):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in user("dashboard", "-p", taken.getsockname()[1], code=1).error
    server = user.start("dashboard", "--port", 0, "--format", "quiet")
    assert Site(user, server.stdout.readline().strip())("/api/waiting").status == 200
    server.send_signal(signal.SIGINT)
    assert (server.communicate(timeout=60), server.returncode) == (("", ""), 0)
    assert user("dashboard", "status", "--json").json == {"running": False, "url": None}


def test_the_wheel_has_the_page(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[3], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {Path(name).name for name in wheel.namelist() if "dashboard/static/" in name}
    assert packed == {path.name for path in STATIC.rglob("*") if path.is_file()}
