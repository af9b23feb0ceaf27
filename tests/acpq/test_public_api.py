"""A program needs nothing but `import acpq`, at run time and under a type checker."""

import inspect
import pkgutil
import subprocess
import sys
import typing
from importlib import import_module

import acpq
from tests.compatibility import public
from tests.rig.user import script

EDIT = {"permission": "Rewrite it", "path": "notes.md"}
PROGRAM = """
import sys
from typing import assert_type

import anyio

import acpq


async def ask(client: acpq.Client, prompt: str, options: acpq.RunOptions) -> acpq.Run:
    handle = await client.exec(prompt, **options)
    async for event in handle.events():
        assert_type(event.cursor, int)
    run = await handle.result()
    run.check()
    return run


async def main() -> None:
    options: acpq.RunOptions = {"agent": "demo", "timeout": "1m"}
    async with acpq.Client() as client:
        run = await ask(client, sys.argv[1], options)
        assert_type(run.steps[0], acpq.StepAttempt)
        assert_type(run.usage, acpq.Usage)
        assert_type(await client.approvals.list(), list[acpq.Approval])
        assert_type(await client.loops.list(), list[acpq.LoopView])
        print(run.text)
        try:
            await ask(client, sys.argv[2], options)
        except acpq.RunFailedError as error:
            failed: acpq.Run = error.run
            print(failed.status, len(failed.steps), error.exit_code)
        try:
            await client.run("nonesuch")
        except acpq.NotFoundError as error:
            print(error.exit_code)


async def mistakes(client: acpq.Client) -> None:
    # Under --strict, an ignore that hides no error is an error itself.
    await client.exec("Hello.", timeuot=1)  # type: ignore[call-arg]
    print(acpq.Clinet)  # type: ignore[attr-defined]


anyio.run(main)
"""


def test_a_program_runs_and_a_failed_check_carries_the_run_and_its_exit_code(user):
    user.write("program.py", PROGRAM.replace('"demo"', repr(user.agent())))
    refused = script(EDIT)
    ran = python(user, "program.py", script({"say": "hello"}), refused)
    assert ran.stdout.splitlines() == ["hello", "failed 1 5", "4"], ran.stderr


def test_a_program_passes_mypy_strict_against_the_installed_package(user):
    """Without `py.typed`, mypy would refuse the import."""
    user.write("program.py", PROGRAM + "\n".join(f"acpq.{name}" for name in acpq.__all__))
    checked = python(user, "-m", "mypy", "--strict", "program.py")
    assert checked.returncode == 0, checked.stdout + checked.stderr


def python(user, *arguments):
    argv = [sys.executable, *arguments]
    return subprocess.run(argv, cwd=user.cwd, env=user.env, capture_output=True, text=True)


def test_every_error_is_defined_in_one_module_and_exported():
    for module in pkgutil.walk_packages(acpq.__path__, "acpq."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    errors = [acpq.AcpqError]
    for error in errors:
        errors += [each for each in error.__subclasses__() if each.__module__.startswith("acpq.")]
    assert {error.__module__ for error in errors} == {"acpq.errors"}
    assert {error.__name__ for error in errors} <= set(acpq.__all__) & public.words_in_manual()


def test_every_type_that_a_documented_member_gives_is_exported():
    documented, given = public.words_in_manual(), set()
    for kind in filter(inspect.isclass, public.EXPORTS.values()):
        for member in public.documented_members(kind, documented).values():
            is_method = inspect.isfunction(member)
            given |= our_classes_in(public.resolved(member, "return") if is_method else member)
    assert acpq.StepAttempt in given
    assert {kind for kind in given if public.EXPORTS.get(kind.__name__) is not kind} == set()


def our_classes_in(hint):
    found = {kind for argument in typing.get_args(hint) for kind in our_classes_in(argument)}
    is_ours = inspect.isclass(hint) and hint.__module__.startswith("acpq.")
    return found | {hint} if is_ours else found
