"""The files in `deploy/`: checked by their own tools, and their commands run with no engine."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import reduce
from operator import getitem
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import kubernetes_validate
import pytest
import yaml

from acpq.config.agents import AGENTS
from acpq_cli.local.broker import LISTENING_LINE
from tests.rig import tools
from tests.rig.namespace import rerun_isolated
from tests.rig.network import Network
from tests.rig.secured import Service
from tests.rig.user import User, clean_environment, script
from tests.rig.waiting import assert_no_process_left, wait_until
from tests.system.cluster import deployments
from tests.system.cluster.deployments import DEPLOY, ROOT

BIN = Path(sys.executable).parent
READY = {"broker": LISTENING_LINE, "coordinator": "coordinating on", "worker": " slots"}


def test_the_manifests_fit_the_schemas_of_kubernetes():
    for manifest in deployments.manifests():
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_a_policy_closes_the_brokers_monitoring_port():
    by_kind = {each["kind"]: each["spec"] for each in deployments.manifests()}
    policy = by_kind["NetworkPolicy"]
    assert policy["podSelector"] == by_kind["StatefulSet"]["selector"]
    assert [port["port"] for rule in policy["ingress"] for port in rule["ports"]] == [4222, 6222]


def test_systemd_accepts_the_units(tmp_path, nats_server):
    try:
        analyze = tools.install("systemd") / "systemd-analyze"
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    for unit in DEPLOY.glob("systemd/*.service"):
        text = unit.read_text().replace("/opt/acpq/bin", str(BIN))
        (tmp_path / unit.name).write_text(text.replace("/usr/sbin/nats-server", str(nats_server)))
    command = [analyze, "verify", "--recursive-errors=no", *tmp_path.glob("*.service")]
    verdict = subprocess.run(command, capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert "acpq-" not in verdict.stderr


def test_the_image_installs_from_what_it_copies_and_is_not_root(tmp_path):
    instructions, source = deployments.dockerfile(), tmp_path / "src"
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    source.mkdir()
    for keyword, rest in instructions:
        if keyword == "COPY" and not rest.startswith("--from"):
            *names, target = rest.split()
            for name in names:
                assert f"!{name}" in sent
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / Path(target).name)
    (install,) = [rest for _, rest in instructions if "pip install" in rest]
    # The dependencies are those of this environment, from the same constraints.
    pip = [BIN / "pip", *shlex.split(install)[1:], "-q", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "opt"], cwd=source, check=True)
    user = User(clean_environment(tmp_path / "home", PYTHONPATH=str(tmp_path / "opt")), tmp_path)
    assert (tmp_path / "opt/acpq_cli/broker_config/roles.conf").exists()
    user("cluster", "init", "made")
    assert (dict(instructions)["USER"], dict(instructions)["ARG"]) == ("$UID", "UID=10001")


def test_the_agent_stage_installs_the_pinned_packages_or_names_the_choices(tmp_path):
    (step,) = [rest for _, rest in deployments.dockerfile() if "$AGENT" in rest]
    _, _, *arguments = shlex.split(step.partition("&&")[0])
    (tmp_path / "npm").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "npm").chmod(0o755)

    def install(agent):
        words = [word.replace("$AGENT", agent) for word in arguments]
        command = [sys.executable, DEPLOY / "install_agent.py", *words]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    asked = install("opencode").stdout.split()
    assert asked[-1] == f"opencode-ai@{AGENTS['opencode'].version}"
    programs = f"{asked[asked.index('--prefix') + 1]}/node_modules/.bin"
    assert ("ENV", f"PATH=$PATH:{programs}") in deployments.dockerfile()
    refused = install("cursor")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "claude, codex, gemini" in refused.stderr


def test_only_workers_get_the_agent_and_the_looser_container(tmp_path):
    services = deployments.compose_model(tmp_path, "compose.sandbox.yaml")["services"]
    worker, coordinator = services["worker"], services["coordinator"]
    assert worker["build"]["args"] == {"AGENT": "codex", "UID": "1000"}
    assert (worker["build"]["target"], coordinator["build"].get("target")) == ("agent", None)
    assert {"no-new-privileges:true", "seccomp=unconfined"} <= set(worker["security_opt"])
    assert coordinator["security_opt"] == ["no-new-privileges:true"]
    assert deployments.dockerfile()[-1] == ("FROM", "base")

    deployed = [each for each in deployments.manifests() if each["kind"] == "Deployment"]
    (workers,) = [each for each in deployed if each["metadata"]["name"] == "worker"]
    for change in yaml.safe_load((DEPLOY / "kubernetes/sandbox.yaml").read_text()):
        *path, last = [int(key) if key.isdigit() else key for key in change["path"].split("/")[1:]]
        reduce(getitem, path, workers)[last] = change["value"]
    kubernetes_validate.validate(workers, "1.33", strict=True)


@pytest.mark.parametrize("kind", ["Compose", "Kubernetes", "systemd"])
def test_its_own_commands_make_a_cluster_that_works_and_drains(
    kind, request, tmp_path, nats_server
):
    if rerun_isolated(request, "iproute2", *(["compose"] if kind == "Compose" else [])):
        return
    path = os.pathsep.join([str(nats_server.parent), str(BIN), os.environ["PATH"]])
    user = User(clean_environment(tmp_path / "home", PATH=path), tmp_path)
    user(*deployments.documented_init(kind), cwd=tmp_path)
    units = list(getattr(deployments, kind.lower())(tmp_path))
    with Network(tmp_path) as network, ExitStack() as stack:
        stack.callback(assert_no_process_left, user.home)

        def service(unit, argv, host, name):
            env = user.env | {key: unit.real(value) for key, value in unit.env.items()}
            where = {"cwd": unit.real(unit.cwd), "env": env, "host": host}
            made = Service(map(unit.real, argv), tmp_path / name, READY.get(unit.role), **where)
            stack.callback(made.kill)
            return made.start()

        hosts = [network.host(*unit.names) for unit in units]
        running = [
            (unit, service(unit, unit.argv, host, f"{host.name}.log"))
            for unit, host in zip(units, hosts, strict=True)
            if unit.role != "client"
        ]
        for _, started in running:
            started.ready()
        for unit, host in zip(units, hosts, strict=True):
            for probe in [unit.argv] if unit.role == "client" else unit.probes:
                if isinstance(probe, str):
                    url = probe.replace("127.0.0.1", host.address)
                    wait_until(lambda url=url: answers(url), url)
                else:
                    probing = service(unit, probe, host, "probe.log")
                    assert probing.process.wait() == 0, probing.said()

        unit, worker = next(pair for pair in running if pair[0].role == "worker")
        (file,) = tmp_path.glob("**/cluster/client.json")
        prompt = script({"wait_for": str(tmp_path / "go")}, "finished")
        argv = ["acpq", "--agent", user.agent(), "--pool", "default", "exec", prompt]
        client = unit._replace(env={"ACPQ_CLUSTER": str(file), "ACPQ_HOME": str(tmp_path / "own")})
        asking = service(client, argv, worker.host, "exec.log")
        wait_until(lambda: user.agent_events("turn_start") or asking.process.poll() is not None)
        worker.process.terminate()
        wait_until(lambda: "finishing 1 running" in worker.said(), asking.said())
        (tmp_path / "go").touch()
        assert (asking.process.wait(), worker.process.wait()) == (0, 0)
        assert "finished" in asking.said()
        assert len(user.agent_events("turn_start")) == 1


def answers(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False
