"""`up --at-login`, in a temporary home and with a stand-in for systemctl."""

import os
import plistlib
import shutil
import subprocess

import pytest

from acpq.config.home import Home
from acpq.errors import AcpqError
from acpq_cli.local import login


def fake_systemctl(directory, ending="exit 0"):
    (program := directory / "bin/systemctl").parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> "$0.log"\n{ending}\n')
    program.chmod(0o755)
    return f"{program.parent}:{os.environ['PATH']}"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return Home(tmp_path / 'é "100%" $HOME')


def test_at_login_installs_a_unit_and_takes_it_away(sole_user, tmp_path):
    user = sole_user
    user.env = user.env | {"PATH": fake_systemctl(tmp_path), "SOME_API_KEY": "hush"}
    user("up", "--at-login", "--slots", "3")
    (unit,) = (tmp_path / "user/.config/systemd/user").iterdir()
    assert '"up" "--slots=3"' in unit.read_text()
    assert f"ACPQ_HOME={user.home}" in unit.read_text()
    assert "hush" not in unit.read_text()
    assert "reboot" not in user("--cron", "@yearly", "--detach", "-a", "demo", "hi").stderr
    user("up", "--no-at-login")
    assert not unit.exists()
    calls = (tmp_path / "bin/systemctl.log").read_text().splitlines()
    assert calls == [f"--user enable {unit.name}", f"--user disable {unit.name}"]


def test_the_unit_holds_an_odd_path(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_systemctl(tmp_path))
    unit = login.install(home, ["--name=a b"], "linux")
    assert r'é \"100%%\" $HOME"' in unit.read_text()
    if analyze := shutil.which("systemd-analyze"):
        checked = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
        assert checked.returncode == 0, checked.stderr
        assert unit.name not in checked.stderr


def test_a_refusal_by_systemd_is_told_and_leaves_no_unit(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_systemctl(tmp_path, "echo no bus >&2; exit 1"))
    with pytest.raises(AcpqError, match=r"enable failed \(no bus\)"):
        login.install(home, [], "linux")
    assert not login.service_file(home, "linux").exists()


def test_the_launchd_agent(home, tmp_path):
    path = login.install(home, ["--slots=3"], "darwin")
    agent = plistlib.loads(path.read_bytes())
    assert (path.parent, path.stem) == (tmp_path / "Library/LaunchAgents", agent["Label"])
    assert agent["ProgramArguments"][-2:] == ["up", "--slots=3"]
    assert agent["EnvironmentVariables"]["ACPQ_HOME"] == str(home.path)
    assert agent["RunAtLoad"]
    assert agent["AbandonProcessGroup"]
    login.uninstall(home, "darwin")
    assert not path.exists()
