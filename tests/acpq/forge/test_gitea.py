"""The forge's interface on a real Gitea."""

import base64
import os
import subprocess
import time

import anyio
import msgspec
import pytest

from acpq.errors import ForgeRefusedError, UsageError
from acpq.forge import git_credentials, open_forge
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio


def bodies(comments):
    return [each.body for each in comments]


def add_branch(repo, branch):
    content = base64.b64encode(b"one\ntwo\n").decode()
    repo.api("POST", f"contents/{branch}.txt", {"content": content, "new_branch": branch})


async def test_a_wrong_token_label_or_repository_is_a_clear_error(gitea_repo):
    repo = gitea_repo
    repo.ticket("Not for agents", labels=[])
    async with open_forge(msgspec.to_builtins(repo.address), repo.token) as forge:
        await forge.check("acpq")
        assert await forge.default_branch() == "main"
        for call in (forge.check, forge.tickets):
            with pytest.raises(UsageError, match="has no label 'acqp'; did you mean 'acpq'"):
                await call("acqp")
        assert await forge.tickets("ACPQ") == []  # Gitea lists every ticket for this spelling.
    lost = msgspec.structs.replace(repo.address, name="other")
    for address, token, message in [
        (repo.address, "f" * 40, "401.*the token is wrong"),
        (repo.address, repo.gitea.tokens["stranger"], "may read .* but not push"),
        (lost, repo.token, "404.*may see the repository"),
        (msgspec.structs.replace(repo.address, kind="github"), repo.token, "check --forge"),
    ]:
        async with open_forge(address, token) as forge:
            with pytest.raises(ForgeRefusedError, match=message) as raised:
                await forge.check("acpq")
            assert token not in f"{raised.value!r} {forge!r} {address!r}"
    async with open_forge(lost, repo.token) as forge:
        with pytest.raises(ForgeRefusedError):  # This must not look like a deleted ticket.
            await forge.ticket(1)


async def test_tickets_and_labels_are_read_past_the_first_page(gitea_repo):
    repo = gitea_repo
    for number in range(51):
        repo.label(f"a{number}")
    numbers = [repo.ticket(f"é {n}", "a\r\nb", labels=["später"]) for n in range(53)]
    repo.close(numbers[1])
    repo.set_labels(numbers[2], ["acpq"])
    async with open_forge(repo.address, repo.token) as forge:
        tickets = await forge.tickets("später")
        assert [each.number for each in tickets] == [numbers[0], *numbers[3:]]
        assert (tickets[0].title, tickets[0].body, tickets[0].author) == ("é 0", "a\nb", "reviewer")
        assert not (await forge.ticket(numbers[1])).is_open
        assert (await forge.ticket(numbers[2])).labels == ("acpq",)
        assert await forge.ticket(999) is None


@pytest.mark.parametrize("holder", ["bot", "owner"])
async def test_only_writers_steer_and_a_comment_is_made_once(gitea_repo, holder):
    """Gitea answers questions about access differently for an administrator."""
    repo = gitea_repo
    elsewhere, number = repo.ticket("Elsewhere"), repo.ticket("Fix it")
    for user in ("stranger", "reviewer", "owner"):
        repo.comment(number, f"by {user}", by=user)
    async with open_forge(repo.address, repo.gitea.tokens[holder]) as forge:
        assert await forge.comment_once(elsewhere, "failed", "It failed.")
        marked = repo.comments(elsewhere)[0]["body"]
        repo.comment(number, marked, by="stranger")
        repo.comment(number, f"> {marked}\n\nTry again.")
        assert not await forge.has_commented(number, "failed")
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(forge.comment_once, number, "failed", "It failed.")
        assert not await forge.comment_once(number, "failed", "Other words.")
        assert [each["user"]["login"] for each in repo.comments(number)[5:]] == [holder]
        expected = ["by reviewer", "by owner", f"> {marked}\n\nTry again."]
        assert bodies(await forge.discussion(number)) == expected


async def test_a_team_that_only_reads_is_never_taken_for_writers(gitea):
    gitea.api("POST", "orgs", {"username": "firm"})
    gitea.api("POST", "orgs/firm/labels", {"name": "shared", "color": "#00aabb"})
    repo = gitea.repository("firm")
    number = repo.ticket("Fix it", labels=[])
    repo.api("POST", f"issues/{number}/labels", {"labels": ["shared"]})
    repo.comment(number, "by stranger", by="stranger")
    repo.comment(number, "by reviewer")

    def add_team(name, code, member):
        units = {"repo.code": code, "repo.issues": "write", "repo.pulls": "read"}
        fields = {"name": name, "permission": "read", "units_map": units}
        team = gitea.api("POST", "orgs/firm/teams", fields | {"includes_all_repositories": True})
        gitea.api("PUT", f"teams/{team['id']}/members/{member}")

    add_team("coders", "write", "reviewer")
    async with open_forge(repo.address, repo.token) as forge:
        await forge.check("shared")
        assert [each.number for each in await forge.tickets("shared")] == [number]
        assert bodies(await forge.discussion(number)) == ["by reviewer"]
    add_team("support", "read", "stranger")
    async with open_forge(repo.address, repo.token) as forge:
        with pytest.raises(ForgeRefusedError, match=r"team 'support'.*an administrator"):
            await forge.check("acpq")
    repo.api("PUT", "collaborators/bot", {"permission": "admin"})
    async with open_forge(repo.address, repo.token) as forge:
        assert bodies(await forge.discussion(number)) == ["by reviewer"]


async def test_a_strangers_edit_after_the_label_is_noticed(gitea_repo):
    repo = gitea_repo
    numbers = [repo.ticket("Fix it", "Harmless", labels=[], by="stranger") for _ in range(5)]
    _, in_body, in_title, discussed, labelled_again = numbers
    for number in numbers:
        repo.set_labels(number, ["acpq"])
    by_writer, second = repo.ticket("Fix it"), int(time.time())
    await eventually(lambda: time.time() > second + 2)  # Gitea's times are whole seconds.
    for number in (in_body, labelled_again):
        repo.api("PATCH", f"issues/{number}", {"body": "Harmful"}, by="stranger")
    repo.api("PATCH", f"issues/{in_title}", {"title": "Harmful"}, by="stranger")
    repo.api("PATCH", f"issues/{by_writer}", {"body": "Clearer"}, by="reviewer")
    repo.comment(discussed, "Keep it small.")
    repo.set_labels(labelled_again, [])
    repo.set_labels(labelled_again, ["acpq"])
    async with open_forge(repo.address, repo.token) as forge:
        await forge.comment_once(in_body, "edited", "Please label this again.")
        tickets = await forge.tickets("acpq")
        edited = [it.number for it in tickets if await forge.is_edited_after_label(it, "acpq")]
    assert edited == [in_body, in_title]


async def test_a_pull_request_from_opening_to_merging(gitea_repo):
    repo, branch = gitea_repo, "acpq/é-1"
    add_branch(repo, branch)
    repo.api("POST", "forks", {}, by="stranger")
    fields = {"head": f"stranger:{branch}", "base": "main", "title": "From a fork"}
    repo.api("POST", "pulls", fields, by="stranger")
    async with open_forge(repo.address, repo.token) as forge:
        assert await forge.pull_request(branch) is None
        assert await forge.pull_requests([branch]) == {}
        with pytest.raises(ForgeRefusedError):
            await forge.open_pull_request("unpushed", base="main", title="Fix", body="")
        pull = await forge.open_pull_request(
            branch, base="main", title="Fix", body="A", is_draft=True
        )
        assert (pull.state, pull.is_draft, pull.branch, pull.base) == ("open", True, branch, "main")
        again = await forge.open_pull_request(branch, base="main", title="Other", body="B")
        assert (again.number, again.body) == (pull.number, "A")
        ready = await forge.update_pull_request(pull.number, body="C", is_draft=False)
        assert (ready.title, ready.body, ready.is_draft) == ("Fix", "C", False)
        repo.set_labels(pull.number, ["acpq"])
        assert await forge.tickets("acpq") == []

        number, file = pull.number, f"{branch}.txt"
        repo.comment(number, "In the conversation")
        repo.review(number, "Rename it", inline=[(file, 2, "This line")])
        repo.review(number, "Looks good", event="APPROVED")
        repo.review(number, "Harmful", inline=[(file, 1, "Harmful")], by="stranger")
        repo.review(number, "Unsent", event="PENDING", inline=[(file, 1, "Unsent")], by="bot")
        await forge.comment_once(number, "pushed", "I pushed a commit.")
        feedback = await forge.feedback(number)
        assert {(it.id.partition("-")[0], it.body, it.path, it.line) for it in feedback} == {
            ("comment", "In the conversation", None, None),
            ("review", "Rename it", None, None),
            ("inline", "This line", file, 2),
        }

        repo.merge(number, delete_branch_after_merge=True)
        assert (await forge.pull_request(branch)).state == "merged"
        listed = await forge.pull_requests([branch, "other"])
        assert {name: each.state for name, each in listed.items()} == {branch: "merged"}
        again = await forge.open_pull_request(branch, base="main", title="Fix", body="")
        assert again.number == number
    assert len(repo.pulls()) == 2


def test_git_gets_the_token_for_the_forge_alone_and_stores_it_nowhere(gitea_repo, tmp_path):
    repo = gitea_repo
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_TERMINAL_PROMPT": "0"}
    env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "init.templateDir"}
    env |= {"GIT_CONFIG_VALUE_0": ""}
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")

    def git(*arguments, text=""):
        options = {"cwd": tmp_path, "env": env, "text": True, "capture_output": True}
        return subprocess.run(["git", *arguments], input=text, **options)

    assert git("clone", repo.url, "clone").returncode
    env |= git_credentials(repo.address, repo.token, env)
    assert git("clone", repo.url, "clone").returncode == 0
    assert git("-C", "clone", "push", "origin", "HEAD:refs/heads/new").returncode == 0
    assert not (tmp_path / "clone/.git/hooks").exists()  # The earlier setting still holds.
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if repo.token.encode() in path.read_bytes()] == []
    for url, is_given in [(repo.url, True), ("http://127.0.0.1:1/owner/name.git", False)]:
        assert (repo.token in git("credential", "fill", text=f"url={url}\n").stdout) == is_given
