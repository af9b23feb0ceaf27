"""Flows that declare packages in a PEP 723 block. The packages are wheels in a local directory."""

import os
import shutil
import signal
import sys
import time
import tomllib
import zipfile

import pytest

from acpq.config.home import Home
from acpq.errors import FlowError
from acpq.flows.packages.blocks import script_block
from acpq.flows.packages.building import script_for_uv
from acpq.flows.packages.environments import PackageEnvironment, remove_unused_environments
from acpq.testing import ScriptedCluster

FLOW = """\
# /// script
# requires-python = ">=3.11"
# dependencies = ["acpq", "{requirement}"]
# ///
import os, sys
import tiny_words
from acpq import Flow

os.write(1, b"noise from a library\\n")
flow = Flow("packaged")

@flow.acp
def ask(ctx):
    return f"Say {{tiny_words.WORD}}"

@flow.compute
def look(ctx):
    assert not os.path.exists("broken")
    return [tiny_words.WORD, sys.prefix, os.access(tiny_words.__file__, os.W_OK)]

flow.edge(ask, look)
"""
# A build backend whose wheel tells whether the build could have written to the user's home.
BACKEND = """\
import os, zipfile

def build_wheel(directory, *_, **__):
    name, info = "tiny_words-1.5-py3-none-any.whl", "tiny_words-1.5.dist-info"
    about = ["Metadata-Version: 2.1", "Name: tiny_words", "Version: 1.5"]
    with zipfile.ZipFile(os.path.join(directory, name), "w") as wheel:
        wheel.writestr("tiny_words.py", f"WORD = {os.access(os.environ['HOME'], os.W_OK)}")
        wheel.writestr(f"{info}/METADATA", "\\n".join(about))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""


def write_source_package(directory):
    (source := directory.parent / "tiny_words-1.5").mkdir()
    (source / "backend.py").write_text(BACKEND)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (source / "pyproject.toml").write_text(system)
    shutil.make_archive(str(directory / source.name), "gztar", source.parent, source.name)


def write_wheel(directory, name, version, *requirements):
    directory.mkdir(exist_ok=True)
    about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requirements)]
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"WORD = 'word {version}'\n")
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *about, ""]))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def wheels(tmp_path):
    """The variables that make uv look only in a directory, which has no acpq."""
    for version in ("1.0", "2.0"):
        write_wheel(tmp_path / "wheels", "tiny_words", version, "acpq")
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}/wheels']\n")
    return {
        "UV_CONFIG_FILE": str(tmp_path / "uv.toml"),
        "UV_CACHE_DIR": str(tmp_path / "uv-cache"),
        "UV_OFFLINE": "1",
    }


def write_flow(user, requirement="tiny-words==1.0"):
    text = FLOW.format(requirement=requirement)
    (user.cwd / "flow.py").write_text(text, encoding="utf-8-sig", newline="\r\n")


def built(home):
    return {mark.parent: mark.stat().st_mtime_ns for mark in home.glob("packages/*/finished")}


def test_each_command_works_with_a_package_that_the_submitter_lacks(user, wheels):
    write_flow(user)
    before = built(user.home)
    crash = wheels | {"ACPQ_CRASH_AT": "packages.installed"}
    user("flow", "check", "flow.py", env=crash, code=-signal.SIGKILL)
    assert built(user.home) == before
    checks = [user.start("flow", "check", "flow.py", "--json", env=wheels) for _ in range(2)]
    for check in checks:
        output, errors = check.communicate()
        assert (check.returncode, '"look"' in output, "noise" in output) == (0, True, False), errors
    once = built(user.home)
    (directory,) = once.keys() - before.keys()
    assert "ask" in user("flow", "graph", "flow.py", env=wheels).stdout

    broken = user.write("broken", "")
    failed = user("submit", "flow.py", "-a", "demo", "--json", env=wheels, code=1).json
    broken.unlink()
    retried = user("runs", "retry", failed["runId"], "--json", env=wheels).json
    assert retried["outputs"]["look"][:2] == ["word 1.0", str(directory / "venv")]
    user(
        "loop",
        "--flow",
        "flow.py",
        "-a",
        "demo",
        "--max",
        "1",
        "--interval",
        "1s",
        env=wheels,
    )
    assert built(user.home) == once

    write_flow(user, "tiny-words>1")
    again = user("submit", "flow.py", "-a", "demo", "--json", env=wheels)
    assert again.json["outputs"]["look"][0] == "word 2.0"
    write_flow(user, "tiny-words==3.0")
    error = user("submit", "flow.py", "-a", "demo", env=wheels, code=2).error
    assert "cannot install the flow's packages" in error
    assert "no version of tiny-words==3.0" in error


def test_a_worker_builds_in_its_sandbox_and_pays_no_agent_without_the_package(
    cluster, wheels, tmp_path
):
    user, home = cluster.user, tmp_path / "worker-home"
    cluster.coordinator(wait=False)
    cluster.worker("--workspace", f"site={user.cwd}", ACPQ_HOME=str(home), **wheels)
    user.agent_log, user.agent_state = user.cwd / "agent.log", user.cwd / "state"  # writable there
    submit = ("submit", "flow.py", "--workspace", "site", "--agent", user.agent(), "--json")
    write_source_package(tmp_path / "wheels")
    write_flow(user, "tiny-words==1.5")
    run = user(*submit, "--sandbox", "strict", env=wheels).json
    (directory,) = built(home)
    assert run["outputs"]["look"] == [False, str(directory / "venv"), False]

    write_flow(user, "tiny-words==2.0")
    user("flow", "check", "flow.py", env=wheels)
    next(tmp_path.glob("wheels/*2.0*")).unlink()
    heard = user.agent_log.read_bytes()
    run = user(*submit, env=wheels, code=1).json
    assert (run["failure"]["code"], run["failure"]["node"]) == ("packages", "ask")
    assert "no version of tiny-words==2.0" in run["failure"]["message"]
    assert user.agent_log.read_bytes() == heard


def test_the_test_kit_follows_the_blocks_own_source(tmp_path, wheels, nats_server, monkeypatch):
    wheel = next(tmp_path.glob("wheels/*2.0*"))
    source = f'# [tool.uv.sources]\n# tiny-words = {{path = "{wheel}"}}\n# ///\nimport'
    (tmp_path / "flow.py").write_text(
        FLOW.format(requirement="tiny-words").replace("# ///\nimport", source)
    )
    del wheels["UV_CONFIG_FILE"]
    own = {"ACPQ_NATS_SERVER": str(nats_server), "ACPQ_HOME": str(tmp_path / "untouched")}
    for name, value in (wheels | own).items():
        monkeypatch.setenv(name, value)
    with ScriptedCluster() as kit:
        run = kit.run(tmp_path / "flow.py", replies={"ask": "said"}, cwd=tmp_path)
    assert run.outputs["look"][0] == "word 2.0"
    assert "tiny_words" not in sys.modules
    assert not (tmp_path / "untouched").exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('# dependencies = ["a"]\nimport a', "not closed"),
        ("# ///\n\n# /// script\n# ///", "has 2 `# /// script` blocks"),
        ("# dependencies = [\n# ///", "block is wrong"),
        ('# dependencies = "a"\n# ///', "Expected `array`"),
        ('# dependancies = ["a"]\n# ///', "unknown field `dependancies`"),
        ('# dependencies = ["--index-url=x"]\n# ///', "Expected package name"),
        ('# requires-python = "3.11"\n# ///', "Invalid specifier"),
        ('# requires-python = ">=3.99"\n# ///', r"requires Python >=3.99, but acpq runs on 3\."),
        ('# dependencies = ["ACPQ>=99"]\n# ///', "requires acpq>=99, but this is"),
    ],
)
def test_a_wrong_block_is_refused(tmp_path, lines, message):
    (tmp_path / "flow.py").write_text(f"# /// script\n{lines}\n")
    with pytest.raises(FlowError, match=message):
        script_for_uv(script_block(tmp_path / "flow.py"))


def test_a_flow_cannot_replace_what_acpq_needs(tmp_path):
    own = "[tool.other]\na = 1\n[tool.uv]\nconstraint-dependencies = ['a<2']\n"
    (tmp_path / "for-uv.py").write_text(script_for_uv(own))
    settings = tomllib.loads(script_block(tmp_path / "for-uv.py"))["tool"]["uv"]
    assert settings["constraint-dependencies"][0] == "a<2"
    assert any(each.startswith("msgspec>=") for each in settings["constraint-dependencies"])


def test_an_environment_belongs_to_its_index_and_goes_when_unused(tmp_path):
    home = Home(tmp_path)

    def claim(index):
        return PackageEnvironment.claim(home, "", sys.executable, {"UV_INDEX": index}).directory

    used, unused = claim("https://me:old@a.example"), claim("https://b.example")
    for directory in (used, unused):
        (directory / "finished").touch()
        os.utime(directory, (0, time.time() - 8 * 86400))
    assert claim("https://me:new@a.example") == used
    remove_unused_environments(home)
    assert list(used.parent.iterdir()) == [used]
