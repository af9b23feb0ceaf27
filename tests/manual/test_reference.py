"""The generated pages are current, and leave out nothing that the source has."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

from acpq.config.environment import FORGE_TOKEN_VARIABLES
from acpq.config.timing import Timing
from acpq.util.durations import parse_duration
from acpq_cli.parsing.app import parameters_of
from acpq_cli.parsing.registry import COMMANDS
from acpq_worker.agents.failures import _STOP_REASONS, stop_failure
from manual.reference import environment, failures, settings
from manual.reference.markdown import GENERATED
from manual.reference.pages import generated_pages

ROOT = Path(__file__).parents[2]
# Each takes a failure's code as its first argument.
MAKERS = {"Failure", "WrongShapeError", "_advised"}
# These give a code that was made elsewhere, or a step's outcome in place of one.
PASSED_ON = {"failure.code", "error.code", "last.outcome", "body.reason or ''"}


@cache
def sources(*suffixes):
    folders = [ROOT / name for name in ("acpq", "cli", "coordinator", "worker")]
    paths = [path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes]
    return [path.read_text() for path in paths]


def test_no_page_is_stale():
    committed = {path: path.read_text() for path in GENERATED.glob("*.md")}
    assert committed == generated_pages(), "run `make reference`"


def test_a_setting_without_a_description_is_refused(monkeypatch):
    monkeypatch.delitem(settings._MEANINGS, "agents.NAME.drain")
    with pytest.raises(LookupError, match=r"describe the settings \['agents.NAME.drain'\]"):
        list(settings.blocks())


def test_each_command_has_the_flags_of_its_help():
    page = (GENERATED / "commands.md").read_text()
    parts = dict(re.findall(r"(?ms)^### (.*?)$(.*?)(?=^##|\Z)", page))
    sections = {heading.lower().replace(" ", "-"): text for heading, text in parts.items()}

    def flags_in(anchor):
        cells = " ".join(re.findall(r"(?m)^\| (`.*?`) \|", sections[anchor]))
        linked = re.findall(r"\]\(#(.*?)\)", sections[anchor])
        return set(re.findall(r"`(-[\w-]+)", cells)).union(*map(flags_in, linked))

    for command in COMMANDS:
        shown = [each for each in parameters_of(command) if not each.hidden]
        flags = {f for each in shown for f in each.opts + each.secondary_opts if f[0] == "-"}
        assert flags_in(f"acpq-{command.replace(' ', '-')}") == flags, command


def test_the_variables_are_those_that_the_source_names():
    text = "\n".join(sources(".py", ".mjs", ".js", ".sh"))
    found = set(re.findall(r"\bACP[QX]_[A-Z][A-Z_]+", text)) | set(FORGE_TOKEN_VARIABLES)
    found |= set(re.findall(r'os\.(?:environ\.get\(|environ\[|getenv\()"(\w+)"', text))
    rows = [row for section in environment.READ.values() for row in section]
    read = {name.removesuffix("<ID>") for names, _, _ in rows for name in names.split()}
    assert found == read | {*environment.GIVEN_TO_HOOKS, *environment.INTERNAL}
    defaults = {name: default.strip("`") for name, default, _ in rows}
    for field, value in Timing()._asdict().items():
        assert parse_duration(defaults[f"ACPQ_{field.upper()}"], field) == value


def codes_in(module, constants):
    """The codes that a module gives to failures. It fails at one that it cannot work out."""
    nodes = list(ast.walk(ast.parse(module)))
    assigned = [n.value for n in nodes if isinstance(n, ast.Assign) and _is_code(n.targets[0])]

    def values(node):
        match node:
            case ast.Constant(value=str(text)):
                return {text}
            case ast.IfExp():
                return values(node.body) | values(node.orelse)
            case ast.Name(id="code"):
                texts = [each for each in assigned if re.search(r"'\w+'", ast.unparse(each))]
                return set().union(*map(values, texts))
            case ast.Name(id="reason"):
                return {stop_failure("", {"stopReason": each}).code for each in _STOP_REASONS}
            case ast.Name(id=name):
                return {constants[name]}
        assert ast.unparse(node) in PASSED_ON
        return set()

    for call in (node for node in nodes if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).rpartition(".")[2]
        given = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        if name in MAKERS:
            yield from values([*call.args, *given][0])
        elif name == "replace" and given and "failure" in ast.unparse(call.args[0]):
            yield from values(given[0])


def _is_code(target):
    return isinstance(target, ast.Name) and target.id == "code"


def test_the_failure_codes_are_those_that_the_source_gives():
    constants = dict(re.findall(r'(?m)^([A-Z_]+) = "(\w+)"', "\n".join(sources(".py"))))
    modules = [text for text in sources(".py") if re.search("[Ff]ailure|WrongShape", text)]
    found = {code for module in modules for code in codes_in(module, constants)}
    found |= set(re.findall(r'new StepFailure\(\s*"(\w+)"', "\n".join(sources(".mjs"))))
    listed = [code for section in failures.OF_RUNS.values() for code in section]
    assert sorted(found) == sorted([*listed, *failures.NOT_OF_RUNS])
