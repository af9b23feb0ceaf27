"""Giving a session its mode, model and options."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from acpq.acp.frames import Json, as_objects, dig
from acpq.errors import suggest
from acpq.wire.options import NamedValue, SessionSetup
from acpq.wire.outcomes import Failure
from acpq_worker.agents.session import AgentSession
from acpq_worker.jobs.attempt import StepError

SendRequest = Callable[[str, Json], Awaitable[Json]]


def merge(saved: SessionSetup, wanted: SessionSetup) -> SessionSetup:
    changes = {name: value for name, value in structs.asdict(wanted).items() if value is not None}
    renewed = {option.name for option in wanted.options}
    changes["options"] = (*(o for o in saved.options if o.name not in renewed), *wanted.options)
    if wanted.system_prompt is not None or wanted.append_system_prompt is not None:
        saved = structs.replace(saved, system_prompt=None, append_system_prompt=None)
    return structs.replace(saved, **changes)


def session_meta(setup: SessionSetup, claude_options: Json) -> Json:
    """What agents take when a session is opened. These are hints, which acpq does not enforce."""
    hints = {"model": setup.model, "allowedTools": setup.allowed_tools, "maxTurns": setup.max_turns}
    options = {**claude_options, **{name: hint for name, hint in hints.items() if hint is not None}}
    meta: Json = {"claudeCode": {"options": options}} if options else {}
    if setup.system_prompt is not None:
        meta["systemPrompt"] = setup.system_prompt
    elif setup.append_system_prompt is not None:
        meta["systemPrompt"] = {"append": setup.append_system_prompt}
    return meta


async def apply_setup(session: AgentSession, setup: SessionSetup, request: SendRequest) -> None:
    """Set whatever differs from what the session was last given."""
    # Each change is recorded at once, since the next request may fail.
    if setup.mode != session.setup.mode:
        session.first_mode = session.first_mode or current_mode(session)
        if mode := setup.mode or session.first_mode:
            await _set_mode(session, mode, request)
        session.setup = structs.replace(session.setup, mode=setup.mode)
    if setup.model != session.setup.model:
        session.first_model = session.first_model or current_model(session)
        if model := setup.model or session.first_model:
            await _set_model(session, model, request)
        # Choosing a model resets the agent's other options.
        session.setup = structs.replace(session.setup, model=setup.model, options=())
    for option in setup.options:
        if option not in session.setup.options:
            await _set_option(session, option, request)
            session.setup = merge(session.setup, SessionSetup(options=(option,)))


def current_mode(session: AgentSession) -> str | None:
    option = _option_for(session, "mode")
    mode = dig(session.offer, "modes", "currentModeId") or dig(option, "currentValue")
    return mode if isinstance(mode, str) else None


def current_model(session: AgentSession) -> str | None:
    option = _option_for(session, "model")
    model = option.get("currentValue") if option else dig(session.offer, "models", "currentModelId")
    return model if isinstance(model, str) else None


def offered_modes(session: AgentSession) -> list[str]:
    modes = as_objects(dig(session.offer, "modes", "availableModes"))
    return [str(each.get("id")) for each in modes]


async def _set_mode(session: AgentSession, mode: str, request: SendRequest) -> None:
    modes = offered_modes(session)
    if not modes and (option := _option_for(session, "mode")):
        return await _set_option(session, NamedValue(option["id"], mode), request)
    _check(session, "mode", mode, modes)
    await request("session/set_mode", {"sessionId": session.agent_id, "modeId": mode})
    return None


async def _set_model(session: AgentSession, model: str, request: SendRequest) -> None:
    option = _option_for(session, "model")
    older = as_objects(dig(session.offer, "models", "availableModels"))
    models = _values(option) if option else [str(each.get("modelId")) for each in older]
    # Some agents list a model only with its settings, as `name[…]`.
    variants = [each for each in models if each.startswith(f"{model}[")]
    if model not in models and len(variants) == 1:
        model = variants[0]
    if not session.process.spec.takes_unlisted_models:
        _check(session, "model", model, models)
    if option:
        await _send_option(session, NamedValue(option["id"], model), request)
    elif older:
        await request("session/set_model", {"sessionId": session.agent_id, "modelId": model})


async def _set_option(session: AgentSession, wanted: NamedValue, request: SendRequest) -> None:
    if (option := _option_for(session, wanted.name)) is None:
        _check(session, "option", wanted.name, [str(each.get("id")) for each in _options(session)])
        return
    _check(session, wanted.name, wanted.value, _values(option))
    await _send_option(session, NamedValue(option["id"], wanted.value), request)


async def _send_option(session: AgentSession, option: NamedValue, request: SendRequest) -> None:
    params = {"sessionId": session.agent_id, "configId": option.name, "value": option.value}
    if options := (await request("session/set_config_option", params)).get("configOptions"):
        session.offer["configOptions"] = options


def _options(session: AgentSession) -> list[Json]:
    return [option for option in as_objects(session.offer.get("configOptions")) if "id" in option]


def _option_for(session: AgentSession, name: str) -> Json | None:
    """The option with this id, or else of this category."""
    options = _options(session)
    return next((o for key in ("id", "category") for o in options if o.get(key) == name), None)


def _values(option: Json) -> list[str]:
    entries = as_objects(option.get("options"))
    grouped = [inner for entry in entries for inner in as_objects(entry.get("options"))]
    return [str(entry["value"]) for entry in (*entries, *grouped) if "value" in entry]


def _check(session: AgentSession, what: str, value: str, offered: list[str]) -> None:
    if value not in offered:
        advice = suggest(value, offered)
        if advice.startswith("did"):
            advice += f" It has {', '.join(offered)}"
        message = f"the agent {session.process.name} has no {what} {value!r}; {advice}"
        raise StepError(Failure("setting", message))
