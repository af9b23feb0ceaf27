"""The public names, arguments and flags. As a program, it adds new ones to `public.txt`."""

import inspect
import pkgutil
import re
import typing
from importlib import import_module
from pathlib import Path

import acpq
import acpq.client
import acpq.testing
from acpq_cli.parsing.app import parameters_of
from acpq_cli.parsing.registry import COMMANDS

RELEASED = Path(__file__).with_name("public.txt")


def released():
    """A line has an owner, a colon and its members."""
    lines = RELEASED.read_text().splitlines() if RELEASED.exists() else []
    pairs = (line.partition(":") for line in lines)
    return {owner: set(members.split()) for owner, _, members in pairs}


def current():
    surface = {}
    for command in COMMANDS:
        flags = (
            flag for each in parameters_of(command) for flag in each.opts + each.secondary_opts
        )
        surface[f"acpq {command}"] = {flag for flag in flags if flag.startswith("-")}
    ahead = []
    for package in (acpq, acpq.testing):
        surface[package.__name__] = set(package.__all__)
        ahead += [getattr(package, name) for name in package.__all__]
    while ahead:
        thing = ahead.pop()
        if inspect.isfunction(thing):
            surface[thing.__qualname__] = _parameters(thing)
        elif inspect.isclass(thing) and thing.__name__ not in surface:
            ahead += _describe(thing, surface)
    return surface


def _describe(kind, surface):
    """Note a class's members, and give the classes of ours that they lead to."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("acpq")]
    annotations = {k: v for base in ours for k, v in vars(base).get("__annotations__", {}).items()}
    members = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    surface[kind.__name__] = {name for name in (*members, *annotations) if name[0] != "_"}
    mentioned = [hint for name, hint in annotations.items() if name[0] != "_"]
    for name, member in members.items():
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and name[0] != "_":
            hints = function.__annotations__
            mentioned += [hints.get("return"), hints.get("options")]
        is_callable = name[0] != "_" or (name == "__init__" and kind.__name__ in _CONSTRUCTED)
        if inspect.isfunction(member) and is_callable and (parameters := _parameters(member)):
            surface[f"{kind.__name__}.{name}"] = parameters
    return [found for hint in mentioned for found in _classes_in(hint)]


# Users get the other classes from acpq, and do not make them.
_CONSTRUCTED = {"Client", "Flow", "Limit", "Retry", "InTurn", "Script", "ScriptedCluster"}


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return {each.name for each in named} - {"self"}


def _classes_in(hint):
    if isinstance(hint, str):  # Named so to keep an import lazy.
        modules = _client_modules()
        named = (getattr(m, word, None) for word in re.findall(r"\w+", hint) for m in modules)
        return [kind for each in named if inspect.isclass(each) for kind in _classes_in(each)]
    # A preset's inner state is handed out only to be handed back.
    if inspect.isclass(hint) and re.match(r"acpq\.(?!presets)", hint.__module__):
        return [hint]
    return [kind for argument in typing.get_args(hint) for kind in _classes_in(argument)]


def _client_modules():
    found = pkgutil.walk_packages(acpq.client.__path__, "acpq.client.")
    return [import_module(module.name) for module in found]


if __name__ == "__main__":
    old, new = released(), current()
    merged = {owner: old.get(owner, set()) | new.get(owner, set()) for owner in {*old, *new}}
    lines = (" ".join([f"{owner}:", *sorted(merged[owner])]) for owner in sorted(merged))
    RELEASED.write_text("\n".join(lines) + "\n")
