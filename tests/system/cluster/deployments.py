"""What the files in `deploy/` would start, as plain commands whose paths lead into a directory."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.rig import tools

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"


class Unit(NamedTuple):
    role: str
    names: list[str]  # of its host
    argv: list[str]
    env: dict[str, str]
    cwd: str
    paths: dict[str, Path]  # where each of its own paths really is
    probes: list[list[str] | str]  # commands and URLs

    def real(self, text):
        """The text, with its paths replaced by the real ones."""
        own = "|".join(map(re.escape, sorted(self.paths, key=len, reverse=True)))
        return re.sub(own, lambda found: str(self.paths[found[0]]), text)


def documented_init(section):
    """The arguments of the `acpq cluster init` in that section of the manual."""
    text = (ROOT / "docs/reference/deployment.md").read_text().partition(f"\n## {section}\n")[2]
    return shlex.split(re.search(r"^acpq (cluster init .*)", text, re.MULTILINE)[1])


def dockerfile():
    """Its instructions, as pairs of a keyword and the rest."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def entrypoint():
    init, dashes, *command = json.loads(dict(dockerfile())["ENTRYPOINT"])
    assert [init, dashes] == ["tini", "--"]
    return command


def compose_model(directory, *overrides):
    program = tools.install("compose") / "docker-compose"
    where = ["-f", DEPLOY / "compose.yaml", "--project-directory", directory / "deploy"]
    where += [word for name in overrides for word in ("-f", DEPLOY / name)]
    config = subprocess.run(
        [program, *where, "--profile", "client", "config", "--format", "json"],
        env={"ACPQ_UID": "1000", "HOME": str(directory)},
        capture_output=True,
        text=True,
    )
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)


def compose(directory):
    model = compose_model(directory)
    for name, service in model["services"].items():
        if name in ("prometheus", "grafana"):
            continue  # Their images are not ours, and test_prometheus.py checks their files.
        paths = {v["target"]: directory / v["source"] for v in service.get("volumes", ())}
        for secret in service.get("secrets", ()):
            target = Path("/run/secrets", secret["target"])
            paths[str(target)] = Path(model["secrets"][secret["source"]]["file"])
        argv = [*(entrypoint() if "build" in service else ()), *service["command"]]
        checks = service.get("healthcheck", {}).get("test", [])[-1:]
        env, cwd = service.get("environment", {}), service.get("working_dir", "/")
        yield Unit(name.partition("-")[0], [name], argv, env, cwd, paths, checks)


def manifests():
    listed = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    texts = [(DEPLOY / "kubernetes" / name).read_text() for name in listed]
    return [manifest for text in texts for manifest in yaml.safe_load_all(text)]


def kubernetes(directory):
    for manifest in manifests():
        role, spec = manifest["metadata"]["name"], manifest["spec"]
        if manifest["kind"] == "Deployment":
            yield _pod(directory, role, [role], spec)
        elif manifest["kind"] == "StatefulSet":
            domain = f"{spec['serviceName']}.{manifest['metadata']['namespace']}.svc"
            for number in range(spec["replicas"]):
                pod = f"{role}-{spec['ordinals']['start'] + number}"
                yield _pod(directory, role, [pod, f"{pod}.{domain}"], spec)


def _pod(directory, role, names, spec):
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"]}
    paths = {}
    for mount in container["volumeMounts"]:
        at = mount["mountPath"]
        if (secret := secrets.get(mount["name"])) is None:
            paths[at] = directory / names[0] / mount["name"]
        elif secret.startswith("broker"):
            assert Path(at).name == secret
            paths[str(Path(at).parent)] = directory / "cluster"
        else:
            paths[f"{at}/{secret}.json"] = directory / f"cluster/{secret}.json"
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    probes = [
        f"http://127.0.0.1:{ports[get['port']]}{get['path']}"
        if (get := probe.get("httpGet"))
        else probe["exec"]["command"]
        for key, probe in container.items()
        if key.endswith("Probe")
    ]
    argv = [*container.get("command", entrypoint()), *container.get("args", ())]
    env = {"HOSTNAME": names[0]} | {e["name"]: e["value"] for e in container.get("env", ())}
    return Unit(role, names, argv, env, "/", paths, probes)


def systemd(directory):
    installed = {
        "/etc/acpq/broker": directory / "cluster/broker-1",
        "/etc/acpq": directory / "cluster",
        "/var/lib": directory / "lib",
    }
    for path in sorted(DEPLOY.glob("systemd/*.service")):
        role = path.stem.removeprefix("acpq-")
        settings = dict(re.findall(r"^(\w+)=(.*)", path.read_text(), re.MULTILINE))
        name, _, source = settings.get("LoadCredential", "").partition(":")
        pairs = settings.get("Environment", "").replace(f"%d/{name}", source).split()
        program, *arguments = shlex.split(settings["ExecStart"])
        argv, env = [Path(program).name, *arguments], dict(pair.split("=") for pair in pairs)
        cwd = settings.get("WorkingDirectory", "/")
        yield Unit(role, [f"{role}.example"], argv, env, cwd, installed, [])
