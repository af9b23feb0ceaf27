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
