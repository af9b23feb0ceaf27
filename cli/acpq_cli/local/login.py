"""Starting the local cluster at login, by a systemd user unit or a launchd agent."""

import os
import subprocess
import sys
from pathlib import Path

from acpq.cluster.address import configured_address
from acpq.config.home import Home, cannot_write
from acpq.errors import AcpqError, UsageError
from acpq.util.ids import derived_id
from acpq_cli.render.streams import notice

# Only these variables go into the service file, so that it holds no secret. Loops keep their own
# environments in private files.
_PASSED_ON = (
    "PATH",
    "ACPQ_NATS_SERVER",
    "ACPQ_SYNC",
    "ACPQ_LEASE",
    "ACPQ_KILL_GRACE",
    "ACPQ_RETENTION",
    "ACPQ_IDLE_STOP",
)
_ACPQ = (sys.executable, "-P", "-m", "acpq_cli")
_MANAGER_SECONDS = 30


def warn_of_reboot() -> None:
    if not configured_address() and not service_file(Home.current()).exists():
        notice("local loops stop at a reboot, until the next command; see `acpq up --at-login`")


def service_file(home: Home, platform: str = sys.platform) -> Path:
    is_usual = home.path == Path.home() / ".acpq"
    name = "acpq" if is_usual else f"acpq-{derived_id(str(home.path))}"
    if platform == "darwin":
        return Path.home() / "Library/LaunchAgents" / f"{name}.plist"
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return settings / "systemd/user" / f"{name}.service"


def install(home: Home, up_flags: list[str], platform: str = sys.platform) -> Path:
    path, argv = service_file(home, platform), [*_ACPQ, "up", *up_flags]
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if "/" in variables.get("ACPQ_NATS_SERVER", ""):
        variables["ACPQ_NATS_SERVER"] = os.path.abspath(variables["ACPQ_NATS_SERVER"])
    variables["ACPQ_HOME"] = str(home.path)
    content = _agent(path.stem, argv, variables) if platform == "darwin" else _unit(argv, variables)
    existed = path.exists()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise cannot_write(path, error) from error
    if platform != "darwin":  # launchd reads its directory at each login.
        try:
            _systemctl("enable", path.name)
        except AcpqError:
            if not existed:
                path.unlink()
            raise
    return path


def uninstall(home: Home, platform: str = sys.platform) -> None:
    if (path := service_file(home, platform)).exists():
        if platform != "darwin":
            _systemctl("disable", path.name)
        path.unlink()


def _agent(label: str, argv: list[str], variables: dict[str, str]) -> bytes:
    import plistlib

    return plistlib.dumps(
        {
            "Label": label,
            "ProgramArguments": argv,
            "EnvironmentVariables": variables,
            "RunAtLoad": True,
            "AbandonProcessGroup": True,
        }
    )


def _unit(argv: list[str], variables: dict[str, str]) -> bytes:
    def command(words: list[str]) -> str:
        # The colon keeps systemd from expanding variables.
        return " ".join(map(_quoted, [f":{words[0]}", *words[1:]]))

    lines = [
        "[Unit]",
        "Description=acpq's local cluster",
        "",
        "[Service]",
        "Type=oneshot",
        "RemainAfterExit=yes",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        f"ExecStart={command(argv)}",
        f"ExecStop={command([*_ACPQ, 'down'])}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return os.fsencode("\n".join(lines) + "\n")


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise UsageError(f"a systemd unit cannot hold {word!r}; use a plainer name")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _systemctl(*arguments: str) -> None:
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_MANAGER_SECONDS,
        )
        if done.returncode == 0:
            return
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    except FileNotFoundError:
        cause = "it is not installed"
    except subprocess.TimeoutExpired:
        cause = "it did not answer"
    raise AcpqError(
        f"systemctl --user {arguments[0]} failed ({cause}); run `acpq up` from your login script"
    )
