"""The same prompt on several agents at once, each in a worktree of its own."""

from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from acpq.acp.content import Prompt
from acpq.client.connection import ClientConnection
from acpq.client.runs import starting
from acpq.client.runs.handle import RunHandle
from acpq.client.runs.keys import check_key
from acpq.config.options import RunOptions
from acpq.errors import UsageError
from acpq.util.ids import derived_id, new_id

_WITHDRAW_SECONDS = 5.0


async def start_comparison(
    link: ClientConnection,
    agents: Sequence[str],
    prompt: Prompt,
    keywords: RunOptions,
    name: str | None,
) -> list[RunHandle]:
    if isinstance(agents, str) or not agents or keywords.get("agent"):
        raise UsageError("compare takes its agents as a list, before the prompt; leave out --agent")
    key = keywords.get("key")
    runs = [derived_id("compare", key, str(n)) if key else new_id() for n in range(len(agents))]
    # No run starts until every spec has passed its checks.
    specs = [
        await starting.prompt_spec(
            link, run, prompt, {**keywords, "agent": agent, "worktree": True}, name=name
        )
        for run, agent in zip(runs, agents, strict=True)
    ]
    if key:
        for run, spec in zip(runs, specs, strict=True):
            await check_key(link, run, spec)
    handles: list[RunHandle] = []
    try:
        for run, spec in zip(runs, specs, strict=True):
            if budget := spec.options.budget:
                spec = replace(spec, options=replace(spec.options, budget=budget / len(agents)))
            handles.append(await starting.submit(link, run, spec, keywords))
    except BaseException:
        with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
            for handle in handles:
                if handle.is_new:
                    await handle.cancel("the comparison did not start in full")
        raise
    return handles
