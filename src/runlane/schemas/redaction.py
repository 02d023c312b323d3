"""Takes declared fields and likely secrets out of a state. Every pattern runs in time linear in the text."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

MASK = "[redacted]"

_SECRET_NAME = (
    r"pass(?:word|wd|phrase)s?|pwd|secrets?|token|credentials?|authorization|cookies?|cvv|cvc"
    r"|(?:api|access|private|secret|signing|account)[-_ ]?keys?|密码|密钥|口令|令牌"
)
_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME}|auth)$", re.IGNORECASE)
_SECRET_PAIR = re.compile(rf"[\w-]{{0,40}}(?:{_SECRET_NAME}|auth)", re.IGNORECASE)  # such as a header
_SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,60}-----|\Z)"
    r"|(?<![\w-])(?:"
    r"(?i:bearer) +(?=[\w.~+/=-]{0,64}[\d._=-])[\w.~+/=-]{8,}"
    r"|eyJ[\w-]{8,}+\.[\w-]{4,}+\.[\w-]*"
    r"|(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|AIza)[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r")"
    r"|rlc_[0-9a-f]{48}"  # a callback's token, also in a URL that has been escaped
    r"|(?<=://)[^\s/:@]{0,256}:[^\s/]{1,256}(?=@)",
    re.DOTALL | re.ASCII,
)
# In an error, `token: Field required` is prose and `token = load()` is a line of code.
_SECRET_IN_ERROR = re.compile(
    rf"""((?:{_SECRET_NAME})(?:=|["']: ?|["'], (?=b?["'](?:basic|bearer) ))|authorization: |auth=(?=\()"""
    r"""|[?&](?:key|auth|sig|[\w-]{0,20}signature)=)"""
    r"""(?:b?"[^"\n]*+"?|b?'[^'\n]*+'?|\([^)\n]*+\)?|(?:(?:basic|bearer|token) )?[^\s&"']+)""",
    re.IGNORECASE,
)
_CARD = re.compile(r"(?<![\d.-])[2-6]\d{3}(?:[ -]?\d{4}[ -]?\d{4}[ -]?\d{4}|[ -]?\d{6}[ -]?\d{5})(?![\d-])", re.ASCII)


def redact(state: Any, fields: tuple[str, ...] = ()) -> Any:
    """A copy of plain JSON. A field such as `customer.email` matches at any depth, through lists, in any case."""
    paths, assignment = _compiled(fields)

    def scrub(text: str) -> str:
        text = _SECRET_TEXT.sub(MASK, text)
        if ":" in text or "=" in text or "\uff1a" in text:  # the slowest pattern, which most values can skip
            text = assignment.sub(rf"\1{MASK}", text)
        return _CARD.sub(_mask_card, text)

    return _walk(state, "", paths, scrub)


def _walk(value: Any, path: str, paths: tuple[str, ...], scrub: Callable[[str], str]) -> Any:
    """Not a closure, which would refer to itself, and so leave a cycle behind each call."""
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and _SECRET_PAIR.fullmatch(value[0]):
            return [value[0], MASK]
        return [_walk(item, path, paths, scrub) for item in value]
    if not isinstance(value, dict):
        return value
    members = {}
    for number, (key, item) in enumerate(value.items()):
        place = f"{path}.{key.casefold()}"
        hidden = place.endswith(paths) or _SECRET_KEY.search(key)
        shown = scrub(key)
        members[shown if shown == key else f"{shown} {number}"] = MASK if hidden else _walk(item, place, paths, scrub)
    return members


def redact_error(text: str) -> str:
    """An error's text or traceback without its likely secrets."""
    return _CARD.sub(_mask_card, _SECRET_IN_ERROR.sub(rf"\1{MASK}", _SECRET_TEXT.sub(MASK, text)))


@lru_cache(maxsize=256)
def _compiled(fields: tuple[str, ...]) -> tuple[tuple[str, ...], re.Pattern[str]]:
    # Logs and tool results carry fields as text: `name=value`, `name: value` or JSON inside a string.
    declared = [rf"(?<![a-z0-9]){re.escape(field.rpartition('.')[2] or field)}" for field in fields]
    names = "|".join([_SECRET_NAME, *declared])
    separator = r"""\\?["']?[ \t]{0,8}[:=\uff1a][ \t]{0,8}"""
    value = r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|(?:(?:basic|bearer|token) )?\S+"""
    assignment = re.compile(rf"((?:{names}){separator})(?:{value})", re.IGNORECASE)
    return tuple(f".{field.casefold()}" for field in fields), assignment


def _mask_card(found: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(found[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return found[0] if luhn % 10 else MASK
