import shutil

import pytest

from acpq.errors import AcpqError, FlowError
from acpq.flows import drawing
from acpq.flows.bundle import bundle_flow
from acpq.flows.javascript import programs
from tests.acpq.flows.javascript.conftest import copy_example

HEAD = 'import { compute, defineFlow } from "acpx/flows";\nconst a = compute({ run: () => 1 });\n'


def flow_with(edges):
    return (
        f'export default defineFlow({{ name: "f", startAt: "a", nodes: {{ a }}, edges: {edges} }})'
    )


def test_the_bundle_is_the_same_wherever_the_files_are(tmp_path):
    here, there = (bundle_flow(copy_example("everything", tmp_path / n)) for n in ("a", "é b/c"))
    assert here.bundle == there.bundle
    assert here.files == ["everything.flow.ts", "lib/words.ts", "new-style", "old-style"]
    assert '"a lap<br>compute"' in drawing.mermaid(here.program)


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        ("const b: = 1;", 'f.ts:3: Unexpected "="', None),
        ('import "./gone";', 'f.ts:3: Could not resolve "./gone"', None),
        ("type T = 1;\nJSON.parse('{');", "f.ts does not load: .*JSON", 4),
        ("\ncompute({ run: 3 });", "in this compute node, run must be a function", 4),
        ("export default a;", "exports no flow", None),
        ("process.exit(7);", "Node exited with 7", None),
        (flow_with('[{ from: "a", to: "aa" }]'), "no node 'aa'; did you mean 'a'", None),
        (flow_with('[{ from: "a", to: "a" }, { from: "a", to: "a" }]'), "a has two edges", None),
        (flow_with('[{ from: "a", switch: { on: "x", cases: {} } }]'), "cannot be on 'x'", None),
    ],
)
def test_a_mistake_is_named(tmp_path, body, message, line):
    (path := tmp_path / "é ü" / "f.ts").parent.mkdir()
    path.write_bytes(("\ufeff" + HEAD + body).replace("\n", "\r\n").encode())
    with pytest.raises(FlowError, match=message) as caught:
        bundle_flow(path)
    if line:
        assert [f"{path}:{line}:" in frame for frame in caught.value.frames.splitlines()] == [True]


def test_without_node_one_line_says_what_to_install(user):
    ran = user("flow", "check", user.write("f.mjs", HEAD), env={"PATH": "/nowhere"}, code=1)
    assert ran.stderr.splitlines() == [ran.error]
    assert "install Node.js" in ran.error


def test_the_projects_esbuild_is_preferred_and_ours_is_fetched_once(tmp_path, monkeypatch, esbuild):
    monkeypatch.delenv("ACPQ_ESBUILD")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    notices = []
    with monkeypatch.context() as without_npm:
        without_npm.setenv("PATH", "/nowhere")
        with pytest.raises(AcpqError, match="`npm`, which is not on PATH; install esbuild"):
            programs.find_esbuild(tmp_path, print)
    monkeypatch.setattr(
        programs, "fetch_esbuild", lambda to: to.symlink_to(esbuild["ACPQ_ESBUILD"])
    )
    found = {programs.find_esbuild(tmp_path, notices.append) for _ in range(2)}
    assert [path.parent for path in found] == [tmp_path / "cache/acpq"]
    assert len(notices) == 1

    (package := tmp_path / "node_modules/esbuild/bin").mkdir(parents=True)
    shutil.copy(shutil.which("true"), package / "esbuild")
    for version, expected in (("0.14.0", *found), ("0.25.1", package / "esbuild")):
        (package.parent / "package.json").write_text(f'{{"version": "{version}"}}')
        assert programs.find_esbuild(tmp_path / "flows", notices.append) == expected
