"""Which command a job's agent is, and the environment that it gets."""

from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from acpq.acp.frames import Json
from acpq.config.agents import DEMO, AgentCommand, AskingSpec, resolve
from acpq.util.ids import derived_id
from acpq.wire.options import McpServer, ResolvedOptions, SessionSetup
from acpq_worker.agents.asking.changes import ASK_READS, PlainLaunch
from acpq_worker.agents.asking.launch import asking_launch
from acpq_worker.agents.asking.modes import must_ask, must_ask_reads
from acpq_worker.agents.process import ProcessKey, auth_name
from acpq_worker.jobs.environment import JobEnvironment

_AUTH_PREFIXES = ("ACPQ_AUTH_", "ACPX_AUTH_")
_CLAUDE_USER_SETTINGS = ("ACPQ_CLAUDE_INCLUDE_USER_SETTINGS", "ACPX_CLAUDE_INCLUDE_USER_SETTINGS")
_QODER_TOOLS = ("bash", "glob", "grep", "ls", "read", "write")


class LaunchPlan(NamedTuple):
    key: ProcessKey
    launch: AgentCommand
    variables: dict[str, str]


def plan_launch(
    agent: str,
    cwd: str,
    setup: SessionSetup,
    options: ResolvedOptions,
    job_env: JobEnvironment,
    asking: AskingSpec | None = None,
) -> LaunchPlan:
    """`asking` is for an agent behind a wrapper, which is known only once it has said its name."""
    settings = job_env.settings()
    variables = _with_credentials(job_env.variables_in(cwd), settings.auth)
    launch = resolve(agent, settings.agents, variables.get("PATH"))
    argv, spec = launch.argv, launch.spec
    if launch.name == DEMO and DEMO not in settings.agents:
        argv += ("--state", str(job_env.home.directory("demo")))
    if spec.claude_options and any(variables.get(name) == "1" for name in _CLAUDE_USER_SETTINGS):
        options_with_user = {"settingSources": ["user", *spec.claude_options["settingSources"]]}
        launch = launch._replace(spec=replace(spec, claude_options=options_with_user))
    if spec.takes_limits_as_flags:
        argv += _limit_flags(setup)
    asking = (asking or spec.asking) if must_ask(options.permissions) else None
    variables.pop(ASK_READS, None)  # It may come from an agent that has called acpq.
    if asking:
        asks_reads = must_ask_reads(options.permissions)
        plain = PlainLaunch(argv, variables, Path(cwd), job_env.home, asks_reads)
        plain = plain._replace(variables=variables | plain.read_variables)
        argv, variables, substitutes = asking_launch(asking, plain)
        launch = launch._replace(substitutes=substitutes)
    key = ProcessKey(
        launch.name,
        argv,
        cwd,
        derived_id(repr(sorted(variables.items()))),
        fs=spec.needs_services if options.fs is None else options.fs,
        terminal=spec.needs_services if options.terminal is None else options.terminal,
        auth_policy=options.auth_policy,
        asks=asking is not None,
    )
    return LaunchPlan(key, launch, variables)


def server_params(server: McpServer) -> Json:
    fields = ("command", "args", "env") if server.type == "stdio" else ("type", "url", "headers")
    return {name: msgspec.to_builtins(getattr(server, name)) for name in ("name", *fields)}


def _with_credentials(variables: dict[str, str], configured: dict[str, str]) -> dict[str, str]:
    """A credential goes to the agent under each name that it might look for."""
    secrets = {auth_name(method): secret for method, secret in configured.items()}
    for prefix in reversed(_AUTH_PREFIXES):
        secrets |= {k.removeprefix(prefix): v for k, v in variables.items() if k.startswith(prefix)}
    by_id = {method: secret for method, secret in configured.items() if "=" not in method}
    marked = {
        prefix + name: secret for name, secret in secrets.items() for prefix in _AUTH_PREFIXES
    }
    return {**by_id, **secrets, **variables, **marked}


def _limit_flags(setup: SessionSetup) -> tuple[str, ...]:
    flags = [] if setup.max_turns is None else [f"--max-turns={setup.max_turns}"]
    if setup.allowed_tools is not None:
        tools = (t.upper() if t.lower() in _QODER_TOOLS else t for t in setup.allowed_tools)
        flags.append(f"--allowed-tools={','.join(tools)}")
    return tuple(flags)
