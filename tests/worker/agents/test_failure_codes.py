"""Real agents' and providers' errors get the code that says what to do about them."""

import pytest

from acpq.acp.peer import RpcError
from acpq_worker.agents.failures import failure_of, model_failure
from tests.acpq.flows.author import Author
from tests.rig.user import script

pytestmark = pytest.mark.anyio

WORDINGS = {
    "quota": [
        "Your workspace is out of credits. Add credits to continue.",
        "You hit your spend cap set in your workspace.",
        "Insufficient Balance",
        "You've hit your limit · resets 7:04am (UTC)",
        "Quota exceeded for metric: generate_content_free_tier_input_token_count",
    ],
    "auth_required": [
        "OAuth token has expired. Please obtain a new token or refresh your existing token.",
        "API key expired. Please renew the API key.",
        "API key not valid. Please pass a valid API key.",
        "OAuth token has been revoked",
        "Your access token could not be refreshed. Please log out and sign in again.",
        "Not logged in · Please run /login",
    ],
    "context_full": [
        "Prompt is too long",
        "prompt is too long: 401,429 tokens > 200,000 maximum",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Your input exceeds the context window of this model.",
        "This model's maximum context length is 128000 tokens.",
    ],
    "agent_error": [
        "Unexpected token '<' is not valid JSON",
        "certificate has expired",
        "context deadline exceeded",
        "ENAMETOOLONG: name too long",
    ],
}


@pytest.mark.parametrize(("code", "said"), [(c, s) for c, each in WORDINGS.items() for s in each])
def test_an_error_is_known_by_its_wording(code, said):
    assert failure_of("a", "session/prompt", RpcError(-32603, said), str).code == code
    assert model_failure("a", said, {}).code == code


@pytest.mark.parametrize(
    ("category", "actions", "code"),
    [
        ("limit", [], "quota"),
        ("limit", ["retry"], "quota"),
        ("limit", ["new_session"], "context_full"),
        ("access", ["login"], "auth_required"),
        ("service", ["retry"], "agent_error"),
    ],
)
def test_codex_is_known_by_its_category_whatever_the_wording(category, actions, code):
    report = {"sessionFailure": {"category": category, "actions": actions}}
    assert model_failure("codex", "No", {"_meta": {"jetbrains": {"air": report}}}).code == code


async def test_a_full_context_is_not_retried_and_says_how_to_start_afresh(user):
    body = """
        @flow.acp(retry=Retry(3, backoff="10ms"))
        def ask(ctx): return script({"error": -32603, "message": "Prompt is too long"})
    """
    async with user.client() as client:
        run = await Author(user, client).run(body, prompt_retries=2)
    assert run.failure.code == "context_full"
    assert "acpq sessions new" in run.error
    assert len(user.agent_events("turn_start")) == 1


async def test_a_login_error_names_the_worker(user):
    prompt = script({"error": -32603, "message": "API key expired"})
    async with user.client() as client:
        run = await (await client.exec(prompt, **user.options())).result()
        (worker,) = await client.workers()
    assert run.failure.code == "auth_required"
    assert f"on the worker {worker.name} ({worker.id})" in run.error
