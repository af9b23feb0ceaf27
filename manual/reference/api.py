"""The client's methods, errors and types, from their signatures and docstrings."""

import inspect
import re
from collections.abc import Callable, Iterator

import acpq
from manual.reference.markdown import code, escaped, require_same, table

# The classes whose methods are listed, each with the way to get an instance.
_CLASSES = {
    "Client": "`async with acpq.Client() as client` connects.",
    "RunHandle": "Whatever starts a run gives this, and so does `client.run`.",
    "Approvals": "This is `client.approvals`.",
    "Sessions": "This is `client.sessions`.",
    "Session": "The methods of `client.sessions` give this.",
    "ShippedCheckout": "`Session.mirror` gives this, with the directories `here` and `there`.",
    "Loops": "This is `client.loops`.",
    "LoopHandle": "`client.loop` and `client.loops.get` give this.",
    "BacklogHandle": "`client.backlog` gives this.",
    "Presets": "This is `client.presets`.",
    "PresetRun": "`client.presets.get` and `client.presets.current` give this.",
    "ProjectMemory": "`client.presets.memory` gives this.",
    "Budget": "This is `client.budget`.",
    "Notifications": "This is `client.notifications`.",
}
_WITHOUT_DOCSTRING = {
    "Client.sessions": "[Saved sessions](#sessions).",
    "Client.approvals": "[All that waits for a person](#approvals).",
    "Client.budget": "The cluster's [spending ceilings](#budget).",
    "Client.loops": "[The loops](#loops).",
    "Client.notifications": "[Notification targets](#notifications).",
    "Client.presets": "[Role loops](#presets).",
    "RunHandle.summary": "The run's summary as it is now.",
    "Approvals.deny": "Refuse a permission request, or pick a checkpoint's choice such as `no`.",
    "Loops.define": "The same as `client.loop`.",
    "LoopHandle.show": "The loop as it is now.",
    "Presets.get": "The role loop of a run's handle.",
    "Presets.memory": "The project's memory.",
    "PresetRun.show": "Where the role loop stands.",
    "ProjectMemory.read": "The entries.",
    "Budget.show": "The ceilings.",
}
# Members and parameters that the command line needs, and that may change in any release.
_INTERNAL = {
    "Notifications.following",
    "PresetRun.add_task",
    "PresetRun.current_state",
    "PresetRun.edit_task",
    "PresetRun.forget",
    "PresetRun.remember",
    "Sessions.find.or_closed",
    "Sessions.get.or_closed",
    "Sessions.list_from_agent.within",
    "ShippedCheckout.reshipped",
}


def blocks() -> Iterator[str]:
    members = {
        f"{owner}.{name}": getattr(member, "fget", getattr(member, "func", member))
        for owner in _CLASSES
        for name, member in vars(getattr(acpq, owner)).items()
        if not name.startswith("_") and f"{owner}.{name}" not in _INTERNAL
    }
    undocumented = [name for name, member in members.items() if not member.__doc__]
    require_same("members", undocumented, _WITHOUT_DOCSTRING)
    yield "# Python API"
    yield (
        "[The Python client](client.md) has an example and the rules. "
        "`**options` stands for [the options](./options.md) of a run, a loop or a backlog."
    )
    for owner, origin in _CLASSES.items():
        rows = (_row(name, it) for name, it in members.items() if name.startswith(f"{owner}."))
        yield from (f"## {owner}", origin, table(("Member", "Gives", "Meaning"), rows))
    exports = {name: getattr(acpq, name) for name in dir(acpq) if name[0].isupper()}
    classes = {name: it for name, it in exports.items() if inspect.isclass(it)}
    errors = {name: it for name, it in classes.items() if issubclass(it, Exception)}
    yield "## Errors"
    yield table(
        ("Error", "Is a", "Meaning"),
        ((code(name), code(it.__mro__[1].__name__), _doc(it)) for name, it in errors.items()),
    )
    yield "## Other types"
    yield f"`acpq` also exports {code(*sorted(classes.keys() - errors.keys() - _CLASSES.keys()))}."


def _doc(member: object) -> str:
    return escaped(member.__doc__ or "")


def _row(full_name: str, function: Callable[..., object]) -> tuple[str, str, str]:
    owner, name = full_name.split(".")
    signature = inspect.signature(function)
    if inspect.isfunction(vars(getattr(acpq, owner))[name]):
        shown = [
            parameter.replace(annotation=parameter.empty)
            for parameter in list(signature.parameters.values())[1:]
            if f"{full_name}.{parameter.name}" not in _INTERNAL
        ]
        name += str(inspect.Signature(shown))
    if inspect.iscoroutinefunction(function):
        name = f"await {name}"
    result = inspect.formatannotation(signature.return_annotation)
    result = re.sub(r"ForwardRef\((.*?)\)", r"\1", result)
    result = re.sub(r"[\w.]+\.|'", "", result)
    return code(name), code(result), _doc(function) or _WITHOUT_DOCSTRING[full_name]
