"""The names that the manual documents, and the flags that `--help` does.

As a program, it adds the newly documented ones to `public.txt`.
"""

import inspect
import re
import typing
from pathlib import Path

import acpq
import acpq.forge
import acpq.testing
from acpq_cli.parsing.app import parameters_of
from acpq_cli.parsing.registry import COMMANDS

RELEASED = Path(__file__).with_name("public.txt")
ROOT = Path(__file__).parents[2]
PACKAGES = (acpq, acpq.forge, acpq.testing)
EXPORTS = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}

# Users get instances of the other classes from acpq, and do not make them.
_CONSTRUCTED = {"Client", "Flow", "Limit", "Retry", "InTurn", "Script", "ScriptedCluster"}
_NOT_FOR_USERS = {"internals", "architecture.md", "benchmarks.md"}


def released():
    """A line has an owner, a colon and its members."""
    pairs = (line.partition(":") for line in RELEASED.read_text().splitlines())
    return {owner: set(members.split()) for owner, _, members in pairs}


def words_in_manual():
    """Each word that the manual sets as code. `runId` and `--run-id` count as `run_id`."""
    pages = sorted(ROOT.glob("docs/**/*.md"))
    pages = [page for page in pages if _NOT_FOR_USERS.isdisjoint(page.relative_to(ROOT).parts)]
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *pages])
    code = re.findall(r"^```.*?^```$|`[^`\n]+(?:\n[^`\n]+)?`", text, re.DOTALL | re.MULTILINE)
    words = set(re.findall(r"\w+", " ".join(code)))
    words |= {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", text)}
    return words | {re.sub(r"(?<=[a-z])[A-Z]", lambda m: f"_{m[0].lower()}", w) for w in words}


def current():
    surface, documented = {}, words_in_manual()
    for command in COMMANDS:
        flags = (
            flag for each in parameters_of(command) for flag in each.opts + each.secondary_opts
        )
        surface[f"acpq {command}"] = {flag for flag in flags if flag.startswith("-")}
    for package in PACKAGES:
        surface[package.__name__] = set(package.__all__)
    for name, export in EXPORTS.items():
        if inspect.isfunction(export):
            surface[name] = _parameters(export) & documented
        elif inspect.isclass(export):
            members = documented_members(export, documented)
            surface[name] = set(members)
            if name in _CONSTRUCTED:
                members["__init__"] = export.__init__
            for member, function in members.items():
                if inspect.isfunction(function) and (named := _parameters(function) & documented):
                    surface[f"{name}.{member}"] = named
    return surface


def documented_members(kind, documented):
    """Maps a method's or a property's name to its function, and an attribute's to its type."""
    members = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("acpq"):
            members |= {name: getattr(it, "fget", it) for name, it in vars(base).items()}
            if inspect.isfunction(constructor := vars(base).get("__init__")):
                assigned = re.findall(r"self\.(\w+)", inspect.getsource(constructor))
                members = dict.fromkeys(assigned) | members
    members |= typing.get_type_hints(kind, localns=EXPORTS)
    if kind is EXPORTS["Event"]:
        del members["body"]  # The manual's `body` is a ticket's.
    return {name: it for name, it in members.items() if name in documented and name[0] != "_"}


def resolved(function, name):
    """The type of a function's result or `**options`, which may name a lazily imported export."""

    def holder(): ...

    holder.__annotations__ = {name: function.__annotations__.get(name)}
    return typing.get_type_hints(holder, function.__globals__, EXPORTS)[name]


def _parameters(function):
    names = set()
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.VAR_KEYWORD and each.name == "options":
            for keywords in typing.get_args(resolved(function, "options")):
                names |= keywords.__optional_keys__
        elif each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            names.add(each.name)
    return names - {"self"}


if __name__ == "__main__":
    old, new = released(), current()
    merged = {owner: old.get(owner, set()) | new.get(owner, set()) for owner in {*old, *new}}
    lines = (" ".join([f"{owner}:", *sorted(merged[owner])]) for owner in sorted(merged))
    RELEASED.write_text("\n".join(lines) + "\n")
