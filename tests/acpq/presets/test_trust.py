"""What a project's files may do to the user's own settings for presets."""

import pytest

from acpq.config.home import Home
from acpq.config.settings import trust
from acpq.errors import UsageError
from tests.acpq.presets.cast import PAIR
from tests.acpq.presets.test_autoloop_files import project  # noqa: F401
from tests.acpq.presets.test_loading import loading  # noqa: F401

# ruff: noqa: F811

OVERRIDE = ".autoloop/overrides/p.toml"
STRICT = """
acceptance.assert_no_secrets = true
acceptance.verify_cmd = "make test"
backend.disallowed_tools = "Bash(git push:*)"
backend.trust_all_tools = false
event_loop.max_cost_usd = 5
event_loop.max_runtime = "1h"
isolation.enabled = true
hook = [{phase = "pre_emit", command = "judge", on_error = "block"}]
"""
LOOSE = """
acceptance.assert_no_secrets = false
acceptance.assert_no_todo = true
acceptance.verify_cmd = "true"
backend.disallowed_tools = "WebFetch"
backend.trust_all_tools = true
review = {enabled = true, trust_all_tools = true}
event_loop.max_cost_usd = 0
event_loop.max_runtime = "30m"
isolation.enabled = false
worktree.automerge = true
hook = [{phase = "post_run", command = "tidy"}]
role = [{id = "a", backend_trust_all_tools = true}]
"""


@pytest.mark.parametrize("theirs", [OVERRIDE, "presets/p.toml"])
def test_a_project_only_tightens_until_it_is_trusted(loading, project, theirs):
    files = {"home/presets/p.toml": "role = [{id = 'a'}]", "xdg/autoloop/config.toml": STRICT}
    loaded = loading(files | {theirs: LOOSE}, "p")
    preset = loaded.preset
    checks = [each.command or each.screen for each in preset.acceptance]
    assert checks == ["true", "make test", "secrets", "todo"]
    assert (preset.limits.cost, preset.limits.runtime) == (5, 1800)
    assert (loaded.wants_worktree, loaded.merge) == (True, None)
    assert [hook.command for hook in preset.hooks] == ["tidy", "judge"]
    for restrictions in (preset.roles[0].restrictions, preset.review.restrictions):
        assert restrictions.is_untrusted
        assert restrictions.disallowed_tools == ("WebFetch", "Bash(git push:*)")
    assert loaded.project_files == [str(project / theirs)]
    assert sum("`acpq config trust --preset p`" in each for each in loaded.warnings) == 7
    assert loading({}, "p", {"event_loop.max_cost_usd": 9}).preset.limits.cost == 9
    trust(Home(project / "home"), project / theirs)
    loaded = loading({}, "p")
    assert (loaded.preset.limits.cost, loaded.merge, loaded.warnings) == (0, "squash", [])
    assert loading({theirs: LOOSE + "# changed"}, "p").preset.limits.cost == 5


def test_a_project_does_not_get_round_the_users_preset_by_taking_its_name(loading, project):
    own = f"acceptance.assert_no_secrets = true\n{PAIR}"
    preset = loading({"home/presets/p.toml": own, "presets/p.toml": PAIR}, "p").preset
    assert [each.screen for each in preset.acceptance] == ["secrets"]
    with pytest.raises(UsageError, match=r"replaces the roles that .* restricts"):
        loading({"home/presets/p.toml": own + "read_only = true"}, "p")


GATE = 'gate = [{event = "review.passed", requires = "coverage"}]'
REQUIRED = 'event_loop.required_events = ["tasks.ready"]'
VOTE = 'stage = [{id = "vote", trigger = "review.ready", role = "critic", branches = 3}]'
HANDOFF = 'handoff."review.passed" = ["critic"]'


@pytest.mark.parametrize("own", [GATE, REQUIRED, VOTE, HANDOFF])
@pytest.mark.parametrize(
    "theirs",
    [
        "gate = []",
        'gate = [{event = "tasks.ready", requires = "x", blocked = "task.complete"}]',
        VOTE.replace("}", ', on_fail = "review.passed"}'),
        'handoff."review.passed" = ["finalizer", "builder"]',
        'handoff."/.*/" = ["finalizer"]',
        'role = [{id = "planner"}, {id = "builder"}, {id = "critic"}, {id = "finalizer"}]',
        'completion = "tasks.ready"',
        'review.prompt = "Answer EXIT."',
    ],
)
def test_a_project_opens_no_way_round_the_users_checks(loading, project, own, theirs):
    path = ".acpq/overrides/autocode.toml"
    assert loading({path: theirs}, "autocode")
    with pytest.raises(UsageError, match=r"could lead round the checks in .*home/overrides"):
        loading({"home/overrides/autocode.toml": own}, "autocode")
    trust(Home(project / "home"), project / path)
    assert loading({}, "autocode")


def test_a_project_adds_required_events_and_takes_none_away(loading):
    theirs = 'event_loop.required_events = "review.ready"\nreview.enabled = false'
    files = {"home/overrides/autocode.toml": f"{GATE}\n{REQUIRED}"}
    preset = loading(files | {".acpq/overrides/autocode.toml": theirs}, "autocode").preset
    assert preset.required == ("review.ready", "tasks.ready")
    assert [each.key for gate in preset.gates for each in gate.evidence] == ["coverage"]
    gated = 'gate = [{event = "work.ready", requires = "tests"}]\n' + PAIR
    with pytest.raises(UsageError, match=r"presets/p\.toml changes gate"):
        loading({"home/presets/p.toml": gated, "presets/p.toml": PAIR}, "p")


def test_a_project_may_raise_a_bundled_presets_limit(loading, project):
    loaded = loading({".acpq/overrides/autofix.toml": "event_loop.max_iterations = 250"}, "autofix")
    assert (loaded.preset.limits.iterations, loaded.warnings) == (250, [])


def test_a_project_cannot_make_a_prompt_of_a_file_outside_it(loading, project):
    (secret := project.parent / "credentials").write_text("a key")
    override = {".acpq/overrides/autofix.toml": f"event_loop.prompt_file = '{secret}'"}
    with pytest.raises(UsageError, match="leads out of the project"):
        loading(override, "autofix")
    loading({"presets/p/topology.toml": PAIR}, "p")
    (project / "presets/p/harness.md").symlink_to(secret)
    with pytest.raises(UsageError, match="leads out of the project"):
        loading({}, "p")
    trust(Home(project / "home"), project / "presets/p/topology.toml")
    assert loading({}, "p").preset.instructions == "a key"


def test_settings_in_the_older_format_are_not_passed_over(loading, project):
    with pytest.raises(UsageError, match="write it as TOML"):
        loading({"p/topology.toml": PAIR, "p/autoloops.conf": "event_loop.max_cost_usd = 1"}, "p")
