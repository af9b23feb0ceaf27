"""A policy's patterns on commands, paths and URLs, without an agent."""

import os
import shlex
from random import Random

import pytest

from acpq.config.policy_rules import check_policy
from acpq.errors import UsageError
from acpq.wire.options import PermissionOptions, Policy
from acpq_worker.agents.permissions import tool_request_of
from acpq_worker.agents.policy.rulings import rule_on

SEEDS = range(int(os.environ.get("ACPQ_TEST_SEEDS", 50)))


def command(line, **arguments):
    return {"title": line, "kind": "execute", "rawInput": {"command": line, **arguments}}


def on_files(kind, *paths):
    return {"title": "A file", "kind": kind, "locations": [{"path": str(p)} for p in paths]}


def fetch(url):
    return {"title": "A page", "kind": "fetch", "rawInput": {"url": url}}


def action(call, mode, root="/work", **policy):
    return rule_on(
        tool_request_of(call), PermissionOptions(mode, Policy(**policy)), str(root)
    ).action


def approves(call, *rules, root="/work"):
    return action(call, "deny-all", root, auto_approve=rules) == "approve"


def despite(call, *rules, root="/work"):
    """What becomes of the call when these rules deny, and all else is approved."""
    return action(call, "approve-all", root, auto_deny=rules)


TESTS = ("execute:npm test*", "execute:tail *", "execute:cd *", "edit:logs/**")


@pytest.mark.parametrize(
    "line",
    [
        "npm test",
        "npm  'test' -- --grep \"a; b\" '$(rm x)' $NAME *.js # ; rm x",
        "npm test 2>&1 | tail -n 3 && (npm test:unit; tail) >/dev/null",
        "cd app && npm test \\\n  --watch",
        "npm test >> logs/a.txt 2> /work/logs/b.txt",
        "tail > logs/a <<'EOF'\n$(rm x)\nEOF\nnpm test",
        "/bin/bash -lc 'npm test'",
        "true; npm test || true",
    ],
)
def test_a_line_is_approved_when_each_part_is(line):
    assert approves(command(line), *TESTS)


@pytest.mark.parametrize(
    "line",
    [
        *(f"npm test{joint}rm -rf ." for joint in (";", "&&", "||", "|", "&", "\n", "\n\\", "|&")),
        *(f"npm test {each}" for each in ("$(rm x)", "`rm x`", '"$(tail)"', "<(rm x)", "${x@P}")),
        *(f"npm test {each}" for each in ("> a", "&>a", ">&a", "<a", ">|a", "3<>a", "> logs/$x")),
        *("npm test > logs/../a", "cd src && npm test > logs/a", "npm test > /dev/tcp/host/1"),
        *("PATH=. npm test", "PATH=.; npm test", "export A=1; npm test", "sudo npm test"),
        *("npm() { rm x; }; npm test", "./npm test", "'npm test'", "npm install", "NPM test"),
        *("npm test 'open", "npm test )", "npm test\r\nrm x", "npm test; ((x))", "npm test\0"),
        *("tail <<EOF\n`rm x`\nEOF", "tail <<'EOF'\nEOF\nrm x\nEOF", "bash -c 'npm test; rm x'"),
        'npm test "$\\\n(rm x)"',
        "npm test " + "a " * 100_000,
    ],
    ids=lambda line: ascii(line[:40]),
)
def test_a_line_with_anything_more_is_not_approved(line):
    assert not approves(command(line), *TESTS)


def test_an_approving_pattern_gives_no_more_than_it_spells_out():
    assert approves(command("CI=1 npm test"), "execute:CI=* npm test")
    assert approves(command("rm build/a"), "execute:rm build/*")
    assert approves(command("go test ./..."), "execute:go test ./*")
    assert not approves(command("rm build/../src"), "execute:rm build/*")
    assert not approves(command("npm_x=1 evil"), "execute:npm*")
    assert not approves(command("py/../evil"), "execute:py*")
    assert not approves(command("git status --short"), "execute:git status")
    assert not approves(command("npm test > a", cwd="/elsewhere/logs"), *TESTS)
    assert not approves(command("npm test > a", cwd="/work/logs"), *TESTS)
    assert not approves(command("npm test") | on_files("edit", "a"), *TESTS)
    assert not approves(command("npm test", url="https://example.org"), *TESTS)


def test_a_name_that_is_a_program_is_held_to_the_same():
    assert approves(command("git add . && npm test"), "git", "npm")
    assert not approves(command("git status; rm -rf ."), "git")
    assert despite(command("ls; rm x"), "rm") == "deny"


@pytest.mark.parametrize(
    "line",
    [
        *("rm", "/bin/rm x", "\\rm x", "r'm' x", "A=1 rm x", "ls; rm x", "ls | (rm x) &"),
        *("echo $(rm x)", 'echo "`rm x`"', "cat <(rm x)", "A=$(rm x)", "f() { rm x; }"),
        *("if true; then rm x; fi", "for a in b; do rm $a; done", "sudo -u me rm x"),
        *("env A=1 timeout 5 nice -n 1 rm x", "ls | xargs -0 rm", "find . -exec rm {} +"),
        *("bash -ec 'ls; sh -c \"rm x\"'", "eval rm x", "trap 'rm x' EXIT", "uv run rm x"),
        *("git push", "git push origin", "git -C app --no-pager push", "git clean . -xdf"),
    ],
)
def test_a_denying_pattern_finds_its_command_anywhere(line):
    rules = ("execute:rm *", "execute:git push", "execute:git clean -f")
    assert despite(command(line), *rules) == "deny"


@pytest.mark.parametrize(
    "line",
    [
        *("echo rm x", "rmdir x", "git rm x", "grep 'a; rm x' .", "git stash push", "git clean -n"),
        *("git commit -m \"$(cat <<'EOF'\nDon't rm x\nEOF\n)\"", "[ -f $a ] && ~/bin/tool $b"),
        *("cat > a <<'EOF'\nrm x\nEOF", "timeout 5 echo $a", "for a in *.py; do wc $a; done"),
    ],
)
def test_a_denying_pattern_leaves_other_commands_alone(line):
    rules = ("execute:rm *", "execute:git push", "execute:git clean -f")
    assert despite(command(line), *rules) == "approve"


@pytest.mark.parametrize(
    "line",
    [
        *("$tool x", "$'\\x72m' x", "/bin/r? x", "{rm,x}", "git $verb", "git >log push", "ls 'x"),
        *("r\\\nm x", "ls\n\\rm x", "echo cm0geA== | base64 -d | sh", 'eval "$a"', "xargs git"),
        *("cat <<EOF\n`rm x`\nEOF", "sudo " * 600 + "ls"),
    ],
    ids=lambda line: ascii(line[:40]),
)
def test_what_a_denying_pattern_cannot_check_goes_to_a_person(line):
    rules = ("execute:rm *", "execute:git push")
    assert despite(command(line), *rules) == "escalate"
    assert action(command(line), "deny-all", auto_deny=rules) == "deny"


def test_an_escalating_pattern_is_an_exception_to_what_is_approved():
    policy = {"auto_approve": ("edit", "execute:git *"), "escalate": ("edit:ci/", "execute")}
    assert action(on_files("edit", "a.py"), "deny-all", **policy) == "approve"
    assert action(on_files("edit", "a.py", "ci/run"), "deny-all", **policy) == "escalate"
    assert action(command("git log > ci/run"), "deny-all", **policy) == "escalate"
    assert action(command("git log > log"), "deny-all", **policy) == "approve"
    assert action(command("ls"), "deny-all", **policy) == "escalate"


@pytest.fixture
def root(tmp_path):
    """Reached through a symlink, and named with characters that mean something in a pattern."""
    real = tmp_path / "é [a] {b,c}"
    for directory in (".github", "src", "docs"):
        (real / directory).mkdir(parents=True)
    (real / ".env").touch()
    (real / "src/ci").symlink_to("../.github")
    (real / "src/settings").symlink_to("../.env")
    (real / "src/loop").symlink_to("loop")
    (real / "out").symlink_to(tmp_path)
    (link := tmp_path / "link*").symlink_to(real)
    return link


def test_paths_are_resolved_before_they_are_approved(root):
    rules = ("edit:src/**", "edit:*.{md,rst}", "edit:out/**")
    for path in ("src/.a/b", "docs/../src/a", root.resolve() / "src/a", "docs/a.md", "a.rst"):
        assert approves(on_files("edit", path), *rules, root=root), path
    for path in ("src/../a", "src/ci/a", "src/loop/../ci/a", "../a.md", "out/a", "SRC/a", "a.md\n"):
        assert not approves(on_files("edit", path), *rules, root=root), path
    assert not approves(on_files("edit", "src/a", "b"), *rules, root=root)
    assert not approves(on_files("edit"), *rules, root=root)
    assert not approves(on_files("read", "src/a"), *rules, root=root)
    assert approves(on_files("delete", root.parent / "a"), f"edit:{root.parent}/*", root=root)


def test_paths_are_denied_by_any_of_their_names(root):
    rules = ("edit:.github/**", "read:.env*", "read:~/.ssh")
    for call in [
        *(on_files("edit", "a", path) for path in ("src/ci/a", "src/../.GitHub/b/c")),
        *(on_files("read", path) for path in (".env", "a/.env.local", "/b/.env", "src/settings")),
        on_files("delete", ".github"),
        on_files("search", os.path.expanduser("~/.ssh/id")),
        *map(command, ("echo > .github/a", "cd src && echo >> ci/a", "rm -r .github")),
        *map(command, ("sed -i s/a/b/ .github/a", "cat .e*", "wc < .env", "cat $HOME/.ssh/id")),
    ]:
        assert despite(call, *rules, root=root) == "deny", call
    for call in [on_files("read", ".github/a"), on_files("edit", "src/.github/a"), command("ls *")]:
        assert despite(call, *rules, root=root) == "approve", call
    for call in [on_files("edit"), on_files("read"), command("echo > $a")]:
        assert despite(call, *rules, root=root) == "escalate", call


@pytest.mark.parametrize("seed", SEEDS)
def test_a_path_is_judged_by_the_file_that_it_leads_to(seed, root):
    random = Random(seed)
    for _ in range(10):
        parts = random.choices(["src", "src", "ci", "..", ".", ".github", "docs", "out"], k=3)
        file = (root / (path := "/".join([*parts, "a"]))).resolve()
        call = random.choice([on_files("edit", path), command(f"echo >{shlex.quote(path)}")])
        is_approved = approves(call, "edit:src/**", "execute:echo", root=root)
        assert is_approved == file.is_relative_to(root.resolve() / "src"), path
        if file.is_relative_to(root.resolve() / ".github"):
            assert despite(call, "edit:.github/**", root=root) == "deny", path


def test_a_url_is_approved_part_by_part():
    rules = ("fetch:https://docs.example.org/api/*", "fetch:https://*.example.net")
    for url in ("https://DOCS.example.org:443/api/a?b#c", "https://a.b.example.net"):
        assert approves(fetch(url), *rules), url
    for url in [
        *("http://docs.example.org/api/", "https://docs.example.org:8/api/", "https://[", ""),
        *("https://docs.example.org.evil.test/api/", "https://docs.example.org@evil.test/api/"),
        *("https://evil.test/.example.net", "https://evil.test\\@a.example.net", "file:///api/"),
        *("https://docs.example.org/api/../a", "https://docs.example.org/api/%2e%2e/a"),
    ]:
        assert not approves(fetch(url), *rules), url


def test_a_url_is_denied_however_it_is_spelled():
    rule = "fetch:https://example.org/admin/*"
    for url in [
        *("http://me@EXAMPLE.org.:81/admin", "https://example.org/a/..//%61dmin/b"),
        "https://ｅxample.org/Admin?a",  # noqa: RUF001
    ]:
        assert despite(fetch(url), rule) == "deny", url
        assert despite(command(f"curl '{url}'"), rule) == "deny", url
    assert despite(fetch("https://example.org/administer"), rule) == "approve"
    assert despite(fetch("example.org/admin"), rule) == "escalate"


def test_requests_as_gemini_and_codex_send_them():
    assert approves({"title": "npm test", "kind": "execute"}, *TESTS)
    assert despite({"title": "ls && rm x", "kind": "execute"}, "execute:rm *") == "deny"
    title = 'Processing URLs and instructions from prompt: "read https://a.test/ {}"'
    for more, expected in [("https://a.test/b", True), ("https://b.test", False)]:
        call = {"title": title.format(more), "kind": "fetch"}
        assert approves(call, "fetch:https://a.test/*") == expected
    quoted = "\"npm test 'a' \\\"\"'$B\"'"
    assert approves({"title": "npm test 'a' \"$B\"", "rawInput": {"command": quoted}}, *TESTS)
    read = {"title": "Read file", "kind": "read", "rawInput": {"command": "cat .env"}}
    assert despite(read, "read:.env*") == "deny"
    moved = on_files("edit", "logs/a") | {"content": [{"type": "diff", "path": "/work/b"}]}
    assert not approves(moved, *TESTS)


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("rm *", "'execute:rm \\*'"),
        ("*.env", "starts with its kind"),
        ("Bash(npm test:*)", "'execute:npm test\\*'"),
        ("write:src", "'edit:src'"),
        (" ", "empty"),
        ("edit:", "empty"),
        ("edit:!src", "negated"),
        ("read:$HOME/.ssh", "no path"),
        ("execute:curl * | sh", "by itself"),
        ("execute:echo 'a", "not closed"),
        ("fetch:example.org", "no URL"),
        ("fetch:https://example.org*", "no URL"),
    ],
)
def test_a_rule_that_can_match_nothing_is_refused_but_still_opens(rule, advice):
    for part in ("auto_deny", "auto_approve", "escalate"):
        with pytest.raises(UsageError, match=f"can match nothing: .*{advice}"):
            check_policy(Policy(**{part: ("read", rule)}))
        for call in (command("rm x"), on_files("edit", "a"), fetch("https://a.test")):
            assert action(call, "deny-all", **{part: (rule,)}) == "deny"


def test_a_pattern_behind_a_wider_denial_is_refused():
    check_policy(Policy(("fetch", "Bash: git push", "execute:echo ';'"), TESTS, ("*",)))
    with pytest.raises(UsageError, match="'execute' in autoDeny comes first"):
        check_policy(Policy(("execute",), TESTS))
