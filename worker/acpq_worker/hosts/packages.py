"""Building the environment of a flow's packages, in a guarded child and under the job's sandbox."""

from contextlib import suppress

import anyio

from acpq.flows.packages.environments import PackageEnvironment
from acpq.wire.outcomes import Failure
from acpq_worker.jobs.attempt import LostError, StepError, describe_exit
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner, Confinement
from acpq_worker.sandbox.rules import resolved


async def install_packages(
    spawner: Spawner,
    environment: PackageEnvironment,
    block: str,
    job_env: JobEnvironment,
    confinement: Confinement | None,
) -> None:
    directory = str(environment.directory)
    variables = job_env.variables_in(directory)
    if confinement:  # Installing a package can run its code.
        rules = dict(confinement.rules)
        rules[resolved(directory)] = "write"
        confinement = confinement._replace(rules=tuple(sorted(rules.items())))
        variables["UV_CACHE_DIR"] = str(environment.private_cache)
    argv = [job_env.python, "-P", "-m", "acpq.flows.packages.building", directory]
    child = await ConfinedSpawner(spawner, confinement).spawn(
        argv, cwd=directory, env=variables, merge_stderr=True
    )
    try:
        with suppress(anyio.BrokenResourceError):  # Its output tells why it ended so early.
            await child.send(block.encode())
        child.close_stdin()
        said = b"".join([chunk async for chunk in child.stdout]).decode(errors="replace")
        code = await child.wait()
    finally:
        await child.stop(gently=False)
    if child.expired:
        raise LostError("the worker's lease ran out")
    if code:
        message, _, detail = said.strip().partition("\n")
        if not message or message.startswith("Traceback"):
            message, detail = f"installing the flow's packages {describe_exit(code)}", said
        raise StepError(Failure("packages", message, detail[-4000:] or None))
