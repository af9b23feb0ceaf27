"""A loops file: TOML with a table for each loop, whose keys are the flags of `acpq loop`."""

import dataclasses
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import msgspec

from acpq.acp.content import Prompt
from acpq.client.loops.options import LoopOptions
from acpq.client.loops.registry import naming
from acpq.config.home import expanded
from acpq.config.option_spec import long_flag
from acpq.errors import UsageError, suggest
from acpq.rules import schedules
from acpq.util.tomltext import read_toml
from acpq_cli.flags.common import OutputFlags, RunFlags
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.loops import LoopFlags
from acpq_cli.flags.prompts import PromptSource

_FLAGS = {
    field.name: get_args(field.type)
    for group in (RunFlags, LoopFlags, JsonInput)
    for field in dataclasses.fields(group)
}
_OTHER_KEYS: dict[str, Any] = {"prompt": str, "file": str, "input": Any}
_TYPES = {name: kind for name, (kind, _) in _FLAGS.items()} | _OTHER_KEYS
KEYS = {long_flag(name, option.names)[2:]: name for name, (_, option) in _FLAGS.items()}
KEYS |= {name: name for name in _OTHER_KEYS}


def read_loops_file(path: Path) -> dict[str, tuple[Prompt | None, LoopOptions]]:
    content = read_toml(path, "the loops file")
    if stray := sorted(content.keys() - {"loops"}):
        raise UsageError(f"{path} has {stray[0]!r}; put each loop under [loops.NAME]")
    tables = content.get("loops")
    # A file that lost its content must not make --prune remove every loop.
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise UsageError(f"{path} needs a table [loops.NAME] for each loop, or [loops] for none")
    wanted = {}
    for name, table in tables.items():
        with naming(name):
            wanted[name] = _read_loop(dict(_entry(*pair) for pair in table.items()), path)
    return wanted


def _entry(key: str, value: object) -> tuple[str, Any]:
    if (name := KEYS.get(key.replace("_", "-"))) is None:
        raise UsageError(f"there is no key {key!r}; {suggest(key, KEYS)}")
    if isinstance(value, datetime) and name == "at":
        value = value.isoformat()
    try:
        return name, msgspec.convert(value, _TYPES[name], dec_hook=_path)
    except msgspec.ValidationError as error:
        raise UsageError(f"{key} cannot be {value!r:.80}: {error}; correct it") from None


def _path(kind: type, value: object) -> Path:
    if not isinstance(value, str):
        raise TypeError("Expected a path")
    return Path(value)


def _is_local_path(repo: str) -> bool:
    url = repo.partition("#")[0]
    return bool(url) and ":" not in url.partition("/")[0]


def _read_loop(values: dict[str, Any], path: Path) -> tuple[Prompt | None, LoopOptions]:
    def beside(name: str) -> Path:
        return path.resolve().parent / expanded(values.get(name, "."))

    def group(kind: Any) -> Any:
        return kind(
            **{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values}
        )

    if schedules.is_time_of_day(values.get("at", "")):
        raise UsageError("at has no date, so each apply would move it; add the date")
    # With `repo` or `workspace`, `cwd` is a directory in there, and a pool alone has none.
    if values.get("ship") or not values.keys() & {"repo", "workspace", "pool"}:
        values["cwd"] = beside("cwd")
    elif "preset" in values:
        values["preset"] = ",".join(
            str(path.resolve().parent / expanded(name))
            if "/" in name or name.endswith(".toml")
            else name
            for name in map(str.strip, values["preset"].split(","))
        )
    if "repo" in values and _is_local_path(values["repo"]):
        values["repo"] = str(beside("repo"))
    for name in values.keys() - {"cwd"}:
        if isinstance(values[name], Path):
            values[name] = beside(name)
        elif name in ("file", "input_file"):
            values[name] = str(beside(name))
    if not values.get("policy", "{").lstrip().startswith("{"):
        values["policy"] = str(beside("policy"))
    if "input" in values and values.keys() & {"input_json", "input_file"}:
        raise UsageError("the input is given twice; keep one")
    flags, prompt = group(RunFlags), None
    if "prompt" in values or "file" in values:
        prompt = PromptSource([values.get("prompt", "")], values.get("file")).read(flags)
    flow_input = group(JsonInput).read(values.get("input"))
    return prompt, group(LoopFlags).options(flags, OutputFlags(), attended=False, input=flow_input)
