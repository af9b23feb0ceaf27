"""Estimating a turn's cost from the tokens that its agent reports."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.config.settings import Price

# Prices rise for requests above about twice this size.
_USUAL_REQUEST_TOKENS = 100_000


class ModelTokens(NamedTuple):
    """No token is counted in two of these."""

    model: str
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # by the agent's own price list


class NoPriceError(LookupError):
    """The argument is the model that has no price."""


def count(holder: object, *names: str) -> int:
    """The first of these fields that holds a possible number of tokens, or else 0."""
    values = (as_object(holder).get(name) for name in names)
    return next((n for n in values if isinstance(n, int) and 0 <= n < 1 << 53), 0)


def tokens_by_model(result: Json, usage: object, model: str) -> list[ModelTokens]:
    """From a prompt's result, or else from the turn's `usage` and the session's model."""
    entries = as_objects(dig(result, "_meta", "quota", "model_usage"))
    found = [
        _read_tokens(str(entry.get("model") or model), entry.get("token_count"), usage, entries)
        for entry in entries or [{"token_count": usage}]
    ]
    return [tokens for tokens in found if any(tokens[1:5])]


def _read_tokens(model: str, counts: object, usage: object, entries: list[Json]) -> ModelTokens:
    if "input_tokens" not in as_object(counts):
        return ModelTokens(
            model,
            count(counts, "inputTokens"),
            count(counts, "outputTokens"),
            count(counts, "cachedInputTokens", "cachedReadTokens"),
            count(counts, "cacheWriteInputTokens", "cachedWriteTokens"),
        )
    # Gemini's input includes the cached tokens, and its output lacks the thoughts. It counts
    # both only for the whole turn, so each model gets its share of them.
    sent = count(counts, "input_tokens")
    share = sent / (sum(count(each.get("token_count"), "input_tokens") for each in entries) or 1)
    cached = min(round(share * count(usage, "cachedReadTokens")), sent)
    received = count(counts, "output_tokens") + round(share * count(usage, "thoughtTokens"))
    return ModelTokens(model, sent - cached, received, cached)


def estimate(used: Sequence[ModelTokens], prices: Mapping[str, Price], context: int) -> float:
    """US dollars. `context` is the size of the turn's last request, or 0. This call blocks."""
    total = 0.0
    for tokens in used:
        if price := prices.get(tokens.model):
            total += _by_setting(tokens, price)
        else:
            total += tokens.cost or _by_price_list(tokens, context or _USUAL_REQUEST_TOKENS)
    return round(total, 9)


def _by_setting(tokens: ModelTokens, price: Price) -> float:
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    cached = tokens.cache_read * cache_read + tokens.cache_write * cache_write
    return (tokens.input * price.input + tokens.output * price.output + cached) / 1e6


def _by_price_list(tokens: ModelTokens, context: int) -> float:
    from genai_prices import Usage, calc_price

    # A turn is many requests. Priced as one, it would get the higher rate of a very long request.
    requests = max(ceil((tokens.input + tokens.cache_read + tokens.cache_write) / context), 1)
    fresh, received, read, written = (
        round(number / requests)
        for number in (tokens.input, tokens.output, tokens.cache_read, tokens.cache_write)
    )
    one_request = Usage(
        input_tokens=fresh + read + written,
        output_tokens=received,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    # Agents write a model as `provider/name[settings]`.
    name = tokens.model.partition("[")[0].rpartition("/")[2]
    try:
        return float(calc_price(one_request, name).total_price) * requests
    except LookupError:
        raise NoPriceError(tokens.model) from None
