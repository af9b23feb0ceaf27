"""Reading presets: autoloop's layouts, the layers of settings, and broken files."""

import pytest

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.presets.loading.backends import agent_for
from acpq.presets.loading.builder import load
from acpq.presets.loading.sources import parse_assignment
from acpq.wire.presets import Evidence, Gate
from tests.acpq.presets.cast import PAIR

DIRECTORY = {
    "autoloops.toml": """
event_loop.max_iterations = "40"
event_loop.required_events = "draft.passed"
event_loop.max_runtime = "1h30m"
event_loop.ask_poll_ms = 500
backend.kind = "command"
backend.command = "claude"
backend.args = ["-p", "--dangerously-skip-permissions"]
backend.prompt_mode = "file"
backend.timeout_ms = 3000000
harness.instructions_file = "harness.md"
core.state_dir = ".autoloop"
[[hook]]
phase = "pre_emit"
command = "true"
mutate = "event"
""",
    "topology.toml": r"""
name = "essay"
completion = "essay.done"
[[role]]
id = "writer"
emits = ["draft.ready"]
prompt_file = "roles/writer.md"
read_only = true
[[role]]
id = "editor"
emits = ["draft.passed", "draft.failed", "essay.done"]
prompt = "Edit."
prompt_file = "roles/none.md"
backend_kind = "acp"
backend_command = "my agent"
backend_args = ["--acp"]
[[gate]]
event = "draft.passed"
requires = ["words"]
evidence = [{ key = "coverage", type = "coverage", min = 80 }]
[handoff]
'/loop\.start|draft\.failed/' = ["writer"]
'/draft\.(ready|passed|blocked)/' = ["editor"]
""",
    "harness.md": "Be brief.",
    "metareview.md": "Watch the length.",
    "roles/writer.md": "Écris.\nAll of it.",
    "README.md": "# essay\n\nWrites an essay.\nMore.",
}


@pytest.fixture
def loading(tmp_path):
    project = tmp_path / "à project"

    def loading(files, name="p.toml", settings=None):
        for path, text in files.items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        return load(name, Home(project / "home"), project, settings)

    return loading


@pytest.mark.parametrize("text", ["", " \n# to do\n", "[event_loop]", 'name = "p"', "role = []"])
def test_an_empty_preset_is_refused(loading, text):
    with pytest.raises(UsageError, match=r"p\.toml is empty"):
        loading({"p.toml": text}, settings={"event_loop.max_iterations": 3})


@pytest.mark.parametrize("emptied", ["topology.toml", "roles/writer.md"])
def test_a_preset_that_lost_its_roles_or_a_prompt_is_refused(loading, emptied):
    files = {f"essay/{path}": text for path, text in (DIRECTORY | {emptied: "\n"}).items()}
    with pytest.raises(UsageError, match=f"{emptied} is empty|empty file {emptied}"):
        loading(files, "essay")


def test_a_directory_of_autoloop_loads_as_it_is_and_names_what_is_not_acted_on(loading):
    loaded = loading({f"presets/essay/{path}": text for path, text in DIRECTORY.items()}, "essay")
    preset = loaded.preset
    assert (loaded.description, preset.instructions) == ("Writes an essay.", "Be brief.")
    assert [role.prompt for role in preset.roles] == ["Écris.\nAll of it.", "Edit."]
    assert (preset.completion, preset.required) == ("essay.done", ("draft.passed",))
    assert (preset.limits.iterations, preset.limits.runtime) == (40, 5400)
    assert (preset.backend.agent, preset.backend.timeout) == ("claude", 3000)
    assert preset.roles[1].backend.agent == "'my agent' --acp"
    assert (preset.review.every, preset.review.prompt) == (2, "Watch the length.")
    evidence = Evidence("words"), Evidence("coverage", "coverage", 80)
    assert preset.gates == (Gate("draft.passed", evidence, "draft.blocked", "draft.blocked"),)
    named = {key for w in loaded.warnings for key in w.partition(" act on ")[2].split(", ")}
    assert named == {
        *("event_loop.ask_poll_ms", "backend.args", "backend.prompt_mode", "core.state_dir"),
    }


def test_every_other_key_of_autoloop_is_a_warning_and_not_a_typo(loading):
    others = """backend.usage_from review.prompt_mode core.journal_file core.memory_file
    core.tasks_file core.run_id_format core.log_level worktree.branch_prefix worktree.cleanup
    """.split()  # noqa: SIM905
    of_roles = ["backend_prompt_mode"]
    lines = [*(f"{key} = 1" for key in others), "[[role]]\nid='a'", *(f"{k} = 1" for k in of_roles)]
    (warning,) = loading({"p.toml": "\n".join(lines)}).warnings
    assert all(key in warning for key in others + of_roles)


def test_each_layer_of_settings_beats_the_one_before(loading):
    assert loading({"p.toml": "review.enabled = false"}).preset.limits.iterations == 3
    overrides = [f"{folder}/overrides/p.toml" for folder in ("home", ".autoloop", ".acpq")]
    for count, path in zip(
        (8, 7, 6, 5, 4), ("home/presets.toml", "p.toml", *overrides), strict=True
    ):
        loaded = loading({path: f"event_loop.max_iterations = {count}"})
        assert loaded.preset.limits.iterations == count
    given = dict([parse_assignment("event_loop.max_iterations=99")])
    assert loading({}, settings=given).preset.limits.iterations == 99


BROKEN = {
    "[event_loop]\nmax_iteratons = 5": "max_iteratons; did you mean 'event_loop.max_iterations'",
    "[acceptence]\nverify_cmd = 'x'": "did you mean 'acceptance.verify_cmd'",
    "[handof]\n'a.b' = ['x']": "did you mean 'handoff.a.b'",
    "event_loop.max_runtime = 'soon'": "event_loop.max_runtime in .* cannot be 'soon'",
    "event_loop.max_iterations = 0": "event_loop.max_iterations in .*; give 1 or more",
    "event_loop.max_cost_usd = nan": "give a number",
    "review.on_error = 'contine'": "review.on_error in .*did you mean 'continue'",
    "role = 3": "role in .*a list of tables",
    "[role]\nid = 'a'": r"\[\[role\]\]",
    "[[role]]\nemits = []": "has no id",
    "[[role]]\nid = 'a'\nemit = []": "did you mean 'emits'",
    "[[role]]\nid = 'loop.route'": "is taken",
    "[[role]]\nid = 'a'\nprompt_file = 'writr.md'": "role.prompt_file in .*mean 'writer.md'",
    "[handoff]\n'/(/' = ['agent']": "no regular expression",
    PAIR.replace('= ["judge"]', '= ["jugde"]'): "handoff.work.ready in .*did you mean 'judge'",
    PAIR.replace("max_iterations = 20", "required_events = ['work.redy']"): "mean 'work.ready'",
    "a = ": "not valid TOML",
}


@pytest.mark.parametrize("text", BROKEN, ids=BROKEN.values())
def test_a_broken_preset_is_refused_with_its_file_its_key_and_the_nearest_name(loading, text):
    with pytest.raises(UsageError, match=BROKEN[text]) as raised:
        loading({"p.toml": text, "writer.md": ""})
    assert "p.toml" in str(raised.value)


def test_an_unknown_preset_gets_the_nearest(loading):
    with pytest.raises(UsageError, match="did you mean 'autofix'"):
        loading({}, "autofx")


def test_flaws_in_the_topology_are_warnings(loading):
    text = PAIR.replace('"work.ready" = ["judge"]', '"work.ready" = ["maker"]')
    warnings = loading({"p.toml": f"{text}[[gate]]\nevent = 'x.y'"}).warnings
    assert [warning.removeprefix("the preset p: ") for warning in warnings] == [
        "no event leads to the role judge",
        "no role that can be reached emits task.complete, which completion needs",
        "no role emits x.y, which has a gate",
    ]
    (unrouted,) = loading({"p.toml": PAIR.replace('"work.rejected" = ["maker"]', "")}).warnings
    assert "work.rejected has no handoff" in unrouted


@pytest.mark.parametrize(
    ("backend", "agent"),
    [
        ("claude-sdk", "claude"),
        ("claude-agent-acp", "claude"),
        ("acp:kiro:kiro-cli", "kiro"),
        ("acp:mine:/opt/agent --acp", "/opt/agent --acp"),
        ("hermes:work", "hermes --profile work acp"),
        ("codex", "codex"),
    ],
)
def test_backends_are_our_agents(backend, agent):
    assert agent_for(backend) == agent


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("acceptance.verify_cmd=true", "true"),
        ("acceptance.verify_cmds=true", "true"),
        ('acceptance.verify_cmds=["a", "b"]', ["a", "b"]),
        ("review.enabled=false", False),
        ("event_loop.max_runtime=2h", "2h"),
    ],
)
def test_a_setting_on_the_command_line_has_its_keys_type(assignment, value):
    assert parse_assignment(assignment)[1] == value
