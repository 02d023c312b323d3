"""What a call costs: by its model's declared price, and for all that leaves out, by the list in `genai-prices`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from runlane.routing.providers import SELF_HOSTED, is_openais
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

    from runlane.routing.specs import ModelSpec, Price

Tier = tuple[tuple[str, str], ...]
"""How a call was served, as in `service_tier: priority`."""

# Each kind of token: the kind that its count is a part of, and its name in the list.
_PARTS = {
    "cache_read": ("input", "cache_read"),
    "cache_write": ("input", "cache_write"),
    "cache_write_1h": ("cache_write", "cache_write_1h"),
    "reasoning": ("output", "output_reasoning"),
}


def check(tokens: Mapping[str, int]) -> None:
    left = {kind: checks.integer(count, f"{kind}_tokens", least=0) for kind, count in tokens.items()}
    for kind, (whole, _) in _PARTS.items():
        left[whole] = left.get(whole, 0) - tokens.get(kind, 0)
        if left[whole] < 0:
            raise InvalidInput(f"{whole}_tokens is a total, and must include {kind}_tokens.")


def is_priced(spec: ModelSpec, name: str) -> bool:
    return spec.free or spec.price is not None or _list_price(spec, name) is not None


def cost(spec: ModelSpec, name: str, tokens: Mapping[str, int]) -> Decimal | None:
    """`tokens` has the counts of `input` and `output`, and of any of their parts."""
    if spec.free:
        return Decimal(0)
    if spec.price is not None:
        return _as_declared(spec, spec.price, name, tokens)
    if (listed := _list_price(spec, name)) is None:
        return None
    from genai_prices import Usage

    counts = {f"{_listed_name(kind)}_tokens": count for kind, count in tokens.items()}
    return listed.calc_price(Usage(**counts))["total_price"]


def dearest(spec: ModelSpec, name: str, tokens: Mapping[str, int]) -> Decimal | None:
    """As `cost`, before it is known how much of the output is reasoning."""
    is_dearer = spec.price and (spec.price.reasoning or 0) > spec.price.output
    return cost(spec, name, {**tokens, "reasoning": tokens["output"]} if is_dearer else tokens)


def _as_declared(spec: ModelSpec, price: Price, name: str, tokens: Mapping[str, int]) -> Decimal:
    """A part with no price of its own is as much cheaper or dearer than its whole as the list makes it."""
    rates = price.model_dump(exclude_none=True)
    total: Decimal = tokens["input"] * price.input + tokens["output"] * price.output
    for kind, (whole, _) in _PARTS.items():
        if not tokens.get(kind):
            continue
        if kind not in rates:
            listed = _list_price(spec, name) or _look_up(name.rpartition("/")[2])
            part, base = _rate(listed, kind), _rate(listed, whole)
            rates[kind] = round(rates[whole] * part / base, 9).normalize() if part and base else rates[whole]
        total += tokens[kind] * (rates[kind] - rates[whole])
    return total / 10**6


def with_fees(spec: ModelSpec, name: str, cost: Decimal, tier: Tier, searches: int) -> Decimal:
    """A tier makes tokens as much dearer or cheaper as the list says, and web searches have their listed price."""
    if spec.free or (listed := _list_price(spec, name)) is None:
        return cost
    plain, in_tier = _rate(listed, "output"), _rate(_list_price(spec, name, tier), "output")
    fee: Decimal = getattr(listed, "web_searches_kcount", None) or Decimal(0)
    return (round(cost * in_tier / plain, 12).normalize() if plain and in_tier else cost) + searches * fee / 1000


def _list_price(spec: ModelSpec, name: str, tier: Tier = ()) -> ModelPrice | None:
    look_up = partial(_look_up, name, tier)
    if spec.url and (at_its_address := look_up(provider_api_url=spec.url)):
        return at_its_address
    if not spec.provider:
        return _look_up(name.rpartition("/")[2])
    if spec.provider in SELF_HOSTED or (spec.url and spec.provider.startswith("openai") and not is_openais(name)):
        return None
    return look_up(provider_id=spec.provider) or look_up(provider_id=spec.provider.partition("-")[0])


def _look_up(name: str, tier: Tier = (), **where: Any) -> ModelPrice | None:
    return _listed(name, tier, time.time() // 60, **where)


@lru_cache(256)
def _listed(name: str, tier: Tier, _minute: float, **where: Any) -> ModelPrice | None:
    """A search of the list is slow beside the rest of a call, and some prices go by the time of day."""
    from genai_prices import Usage, calc_price  # its list takes a while to load

    with suppress(LookupError):
        return calc_price(Usage(), name, price_context=dict(tier), **where).model_price
    return None


def _listed_name(kind: str) -> str:
    return _PARTS[kind][1] if kind in _PARTS else kind


def _rate(listed: ModelPrice | None, kind: str) -> Decimal | None:
    rate: Any = getattr(listed, f"{_listed_name(kind)}_mtok", None)
    base: Decimal | None = getattr(rate, "base", rate)  # of a price with tiers
    return base
