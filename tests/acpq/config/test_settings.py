"""Settings files, their order, and trust."""

import json
import shlex

import pytest

from acpq.config.home import Home
from acpq.config.settings import create_user_file, load_settings, trust
from acpq.errors import UsageError
from tests.rig.user import script


class Files:
    def __init__(self, root):
        self.home, self.cwd = Home(root / ".acpq"), root / "my projé"
        self.user, self.acpx = root / ".acpq/config.json", root / ".acpx/config.json"
        self.project, self.acpx_project = self.cwd / ".acpqrc.json", self.cwd / ".acpxrc.json"

    def load(self):
        return load_settings(self.home, self.cwd)


def save(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values, indent=2))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Files(tmp_path)


def test_the_project_wins_and_acpx_s_files_count_only_where_ours_are_absent(files):
    save(files.acpx, ttl=1, timeout=9, queueMaxDepth=None, theirs=True)
    save(files.acpx_project, timeout=None)
    loaded = files.load()
    assert (loaded.settings.ttl, loaded.settings.timeout, loaded.notices) == (1, None, [])
    assert loaded.origins == {"ttl": files.acpx, "timeout": files.acpx_project}
    save(files.user, timeout="2m", formta="json")
    save(files.project, format="quiet")
    loaded = files.load()
    assert (loaded.settings.ttl, loaded.settings.timeout) == (300, 120)
    assert loaded.origins == {"timeout": files.user, "format": files.project}
    assert "did you mean 'format'" in loaded.notices[0]


def test_an_agent_s_unknown_key_gets_a_notice(files):
    save(files.user, agents={"mine": {"argv": ["run"], "oneSession": True, "env": {"A": "b"}}})
    (notice,) = files.load().notices
    assert notice.startswith(f"ignoring 'env' of the agent 'mine' in {files.user}")


def test_init_keeps_what_acpx_s_file_said_and_never_overwrites(files):
    save(files.acpx, agents={"mine": {"command": "run it"}}, auth={"key": "secret"})
    before = files.load().settings
    assert create_user_file(files.home) == (files.user, True)
    assert (files.load().settings, files.load().user_file) == (before, files.user)
    assert before.default_permissions == "approve-reads"
    assert files.user.stat().st_mode & 0o777 == 0o600
    files.user.write_text("{broken")
    assert create_user_file(files.home) == (files.user, False)
    assert files.user.read_text() == "{broken"


@pytest.mark.parametrize(
    "risky",
    [
        {"agents": {"codex": {"argv": ["./run"]}}},
        {"defaultAgent": "./run"},
        {"mcpServers": [{"name": "a", "command": "./run"}]},
        {"auth": {"LD_PRELOAD": "./run"}},
        {"defaultPermissions": "approve-all"},
        {"disableExec": False},
    ],
)
def test_a_risky_key_holds_only_while_the_file_is_as_it_was_trusted(files, risky):
    save(files.user, disableExec=True)
    save(files.project, ttl=7)
    harmless = files.load().settings
    save(files.project, ttl=7, **risky)
    assert (files.load().settings, files.load().untrusted) == (harmless, list(risky))
    trust(files.home, files.project)
    assert files.load().settings != harmless
    trust(files.home, files.project, revoke=True)
    assert files.load().settings == harmless
    trust(files.home, files.project)
    save(files.project, ttl=7, format="text", **risky)
    assert files.load().settings == harmless


def test_narrowing_needs_no_trust_and_a_windows_file_reads_like_a_clean_one(files):
    save(files.project, defaultPermissions="deny-all", defaultAgent="claude", disableExec=True)
    clean = files.load()
    assert (clean.settings.default_permissions, clean.notices) == ("deny-all", [])
    files.project.write_bytes(b"\xef\xbb\xbf" + files.project.read_bytes().replace(b"\n", b"\r\n"))
    assert files.load() == clean


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{\n"ttl": 1,\n}', "line 3, column 1"),
        (b"", "line 1"),
        (b"[]", "Expected `object`"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"ttl": "soon"}', "ttl in"),
        (b'{"defaultAgent": ""}', "defaultAgent in"),
        (b'{"defaultPermissions": "all"}', r"\$\.defaultPermissions"),
        (b'{"agents": {"a": {"argv": "run"}}}', "the agent 'a'"),
        (b'{"agents": {"a": {"arvg": ["run"]}}}', "has no command"),
        (b'{"agents": {"a": {"command": "run \'it"}}}', "check its quotes"),
        (b'{"mcpServers": [{"name": "a"}]}', "needs a command"),
    ],
)
def test_a_broken_file_is_named_with_the_place(files, content, said):
    files.user.write_bytes(content)
    with pytest.raises(UsageError, match=said) as raised:
        files.load()
    assert str(files.user) in str(raised.value)


def test_show_gives_origins_and_no_secret(sole_user):
    mine, project = sole_user.home / "config.json", sole_user.cwd / ".acpqrc.json"
    argv = ["env", "API_KEY=hush1", "run", "--token", "hush2", "--password=hush3", "--fast"]
    plain = ["@scope/server-filesystem@1.2.3", "claude-sonnet-4-5-20250929", "/srv/data2"]
    remote = {"type": "http", "url": "https://me:hush4@mcp.invalid/hush5?k=hush6"}
    servers = [
        {"name": "a", "command": "b", "env": [{"name": "DSN", "value": "hush7"}]},
        {"name": "c", **remote, "headers": [{"name": "X", "value": "Bearer hush8"}]},
        {"name": "d", "command": "e", "args": [*plain, "sk-hush-0123456789ab", "hush1" * 5]},
    ]
    save(mine, auth={"login": "hush9"}, agents={"a": {"argv": argv}}, mcpServers=servers)
    save(project, ttl=5, defaultPermissions="approve-all")
    ran = sole_user("config", "show")
    assert "hush" not in ran.stdout + ran.stderr + sole_user("agents").stdout
    shown = ran.json
    assert (shown["authMethods"], shown["untrusted"]) == (["login"], ["defaultPermissions"])
    assert shown["agents"]["a"]["argv"][2:] == ["run", "--token", "***", "--password=***", "--fast"]
    assert shown["mcpServers"][1]["url"] == "https://mcp.invalid/***"
    assert shown["mcpServers"][2]["args"] == [*plain, "***", "***"]
    origins = [shown["origins"][key] for key in ("agents.a", "ttl", "defaultPermissions")]
    assert origins == [str(mine), str(project), "default"]


def test_an_agent_of_an_untrusted_file_is_refused_with_the_reason(user):
    save(path := user.cwd / ".acpxrc.json", agents={"mine": {"argv": ["true"]}})
    for line in (["mine", "exec"], ["exec", "-a", "Mine"], ["compare", "demo", "mine"]):
        said = user(*line, "hi", code=2).stderr
        assert (str(path) in said, "acpq config trust" in said) == (True, True)


def test_the_worker_runs_a_project_s_command_only_once_it_is_trusted(user):
    agents = {"demo": {"argv": shlex.split(user.agent())}}
    save(user.cwd / ".acpqrc.json", agents=agents, defaultPermissions="approve-all")
    command = ("demo", "exec", "--format", "quiet", script({"permission": "Edit"}))
    assert "acpq config trust" in user(*command, code=5).stderr
    assert user.agent_events("start") == []
    user("config", "trust")
    assert user(*command).stdout == "allow_once\n"
    assert len(user.agent_events("turn_start")) == 1
