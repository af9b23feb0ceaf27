"""What an author meets before anything runs: checks, drawings and types."""

import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from acpq import AcpqError, Context, Flow
from acpq.errors import UsageError
from acpq.flows import drawing
from acpq.flows.bundle import bundle_flow
from acpq.flows.context import ContextData
from tests.acpq.flows.author import write_flow
from tests.rig.user import User, clean_environment

NODES = "".join(f"@flow.compute\ndef {name}(ctx): ...\n" for name in ("plan", "build", "ship"))
CHAIN = "flow.edge(plan, build, ship)\n"


@pytest.fixture
def offline(tmp_path):
    """A user who cannot start a cluster."""
    return User(clean_environment(tmp_path / "home", ACPQ_NATS_SERVER="/nowhere"), tmp_path)


@pytest.mark.parametrize(
    ("rest", "told"),
    [
        ("flow.edge(plan, 'biuld')", "no node 'biuld'; did you mean 'build'"),
        (CHAIN + "flow.start = 'pan'", "did you mean 'plan'"),
        ("flow.edge(plan, build)", "no edge leads from plan to ship"),
        (CHAIN + "flow.edge(plan, ship)", "plan has two edges"),
        ("@flow.acp(agnet='x')\ndef ask(ctx): ...", "no option 'agnet'; did you mean 'agent'"),
        ("@flow.compute(timeout='soon')\ndef ask(ctx): ...", "ask's timeout"),
        ("@flow.compute(retry=3)\ndef ask(ctx): ...", "give a Retry"),
        ("@flow.compute\ndef plan(ctx): ...", "two nodes are named plan"),
        ("@flow.compute\ndef x(): ...\nflow.edge(plan, build, ship, x)", r"write x\(ctx\)"),
        ("@flow.acp(output=Path)\ndef ask(ctx): ...", "give a Struct"),
        ("@flow.decision\ndef ask(ctx): ...", r"choices=\["),
        ("def bare(ctx): ...\nflow.edge(plan, bare)", "bare is not a node"),
        ("flow.switch(plan, on='next', cases={1: build})", r"write it like \$.a.b"),
        ("flow.switch(plan, on='$result.outcom', cases={1: build})", "did you mean 'outcome'"),
        (
            "flow.switch(plan, on='$result.outcome', cases={'faild': build}, default=ship)",
            "did you mean 'failed'",
        ),
        ("flow.fan_out(plan, to=build, join=ship, on_error='colect')", "did you mean 'collect'"),
        ("flow.fan_out(plan, to=build, join=ship, min_ok=2)", "needs on_error="),
        ("flow.fan_out(plan, to=build, join=ship, on_error='collect', min_ok=-1)", "0 or more"),
        ("flow.parallel(plan, to=[build], join=ship, on_error='collect', min_ok=2)", "fewer"),
        ("flow.fan_out(plan, to=build, join=ship, limt=2)", "did you mean 'limit'"),
        ("flow.fan_out(plan, to=build, join=ship)\nflow.edge(build, plan)", "leads back"),
        (CHAIN + "flow.files = ['absent.txt']", "'absent.txt', which is not in"),
        (
            "inner = Flow('inner')\n@inner.compute(limit=Limit('db'))\ndef use(ctx): ...\n"
            "@flow.subflow(inner, limit=Limit('db'))\ndef call(ctx): ...\n"
            "flow.edge(plan, build, ship, call)",
            "call holds the limit 'db', which use",
        ),
        ("import absent", "does not import: ModuleNotFoundError"),
        ("def (", "does not import: SyntaxError"),
    ],
)
def test_a_bad_flow_is_refused_with_what_to_do(offline, rest, told):
    with pytest.raises(UsageError, match=told):
        bundle_flow(write_flow(offline, NODES + rest))


def test_check_and_graph_need_no_cluster(offline):
    offline.write("near.py", "")
    flow = write_flow(offline, f"import near\nprint('noise')\n{NODES}{CHAIN}")
    checked = offline("flow", "check", flow, "--format", "json").json
    assert (checked["nodes"], checked["files"]) == (
        ["plan", "build", "ship"],
        ["flow.py", "near.py"],
    )
    assert offline("flow", "graph", flow, "--format", "dot").stdout.startswith('digraph "test" {\n')
    bad = offline("flow", "check", write_flow(offline, NODES + "flow.edge(plan, 1 / 0)"), code=2)
    assert "ZeroDivisionError" in bad.error
    assert "flow.edge(plan, 1 / 0)" in bad.stderr


def test_drawings_have_every_edge_and_keep_text_as_text(offline):
    flow = r"""
        inner = Flow('in"ner')
        @inner.checkpoint
        def end(ctx): ...
        @flow.compute
        def plan(ctx): ...
        @flow.subflow(inner)
        def each(ctx): ...
        @flow.acp
        def join(ctx): ...
        flow.fan_out(plan, over="$.all", to=each, join=join, limit=2)
        flow.switch(join, on="$", cases={'a"|<b>\\': plan}, default=join)
    """
    program = bundle_flow(write_flow(offline, flow)).program
    assert [line.strip() for line in drawing.mermaid(program).splitlines()] == [
        "flowchart TD",
        'n0["plan<br>compute"]',
        'n1[["each<br>subflow"]]',
        'n2(["join<br>acp"])',
        'subgraph flow1["in#34;ner"]',
        'n3[/"end<br>checkpoint"/]',
        "end",
        "begin((start))",
        "begin --> n0",
        'n0 -->|"each of $.all, 2 at a time"| n1',
        "n1 -.-> n2",
        'n1 -.->|"runs"| n3',
        'n2 -->|"$ = a#34;#124;#60;b#62;#92;"| n0',
        'n2 -->|"otherwise"| n2',
    ]
    assert r'n2 -> n0 [label="$ = a\"|<b>\\"]' in drawing.dot(program)
    assert r'label="in\"ner"' in drawing.dot(program)


class Cat(msgspec.Struct):
    lives: int


@dataclass
class Dog:
    tricks: tuple[str, ...]


def read_back(declared, stored):
    def node(ctx): ...

    node.__annotations__ = {"ctx": "OnlyForTheTypeChecker", "return": declared}
    context_data = ContextData(
        "run", 1, "key", "{}", msgspec.Raw(b"null"), {"node": stored}, {}, None
    )
    return Context(context_data, str.encode, list)[Flow("f").compute(node)]


@pytest.mark.parametrize(
    ("declared", "stored", "value"),
    [
        ("list[Cat]", '[{"lives": 9}]', [Cat(9)]),
        (Dog, '{"tricks": ["sit"]}', Dog(("sit",))),
        (Cat | Dog, '{"tricks": []}', Dog(())),
        (Iterable[int], "[1]", [1]),
        (dict[str, int] | dict[str, str], '{"a": "b"}', {"a": "b"}),
        (dict[str, object], '{"a": [1]}', {"a": [1]}),
        ("Undefined", '{"a": 1}', {"a": 1}),
        (None, "null", None),
    ],
)
def test_an_output_has_its_declared_type_where_json_can_be_made_into_that(declared, stored, value):
    assert read_back(declared, stored) == value


def test_an_output_that_belies_its_type_is_an_error():
    with pytest.raises(AcpqError, match="output of node is not what it declares: Expected `int`"):
        read_back(Cat, '{"lives": "nine"}')


def test_mypy_knows_each_node_s_output_and_passes_the_examples(offline):
    definitions = {
        "compute\ndef": ("Cat", "typed.Cat"),
        "action(timeout='1m')\nasync def": ("list[int]", "list[int]"),
        "acp\ndef": ("str", "str"),
        "acp(output=list[Cat], session=None)\ndef": ("str", "list[typed.Cat]"),
        "acp(parse=float)\ndef": ("str", "float"),
        "decision(choices=['a'])\ndef": ("str", "acpq.flows.nodes.Decision"),
        "shell(check=False)\ndef": ("list[str]", "acpq.flows.shell.ShellResult"),
        "checkpoint(output=Cat)\ndef": ("str", "typed.Cat"),
        "checkpoint(choices=['a'])\ndef": ("str", "str"),
        "subflow(flow)\ndef": ("int", "dict[str, Any]"),
    }
    source = "from acpq import Context, Flow\nflow = Flow('f')\nclass Cat: ...\nctx: Context\n"
    for n, (start, (returned, _)) in enumerate(definitions.items()):
        source += f"@flow.{start} n{n}(ctx: Context) -> {returned}: raise OSError\n"
        source += f"reveal_type(ctx[n{n}])\n"
    root = Path(__file__).parents[3]
    for example in ("review", "fix_tests"):
        offline.write(f"{example}.py", (root / "examples" / example / "flow.py").read_text())
    offline.write("typed.py", source)
    said = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "."],
        cwd=offline.cwd,
        env=offline.env | {"MYPYPATH": str(root)},
        capture_output=True,
        text=True,
    )
    assert said.returncode == 0, said.stdout + said.stderr
    revealed = re.findall(r'Revealed type is "(.*)"', said.stdout.replace("builtins.", ""))
    assert revealed == [expected for _, expected in definitions.values()]
