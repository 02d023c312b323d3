"""Labelled rows: a `label`, beside a `state` to ask about or the probabilities that were given for it."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runlane.decisions import thresholds
from runlane.decisions.models import QuestionType
from runlane.decisions.questions import Question, Score, from_wire
from runlane.decisions.tools.rows import plain_name, read_rows, read_text
from runlane.schemas.errors import InvalidInput, suggestion

_NOUL_KEYS = ("true", "false")
_TRUTH = dict.fromkeys(("true", "yes", "y", "t", "1", "是", "wahr", "vrai", "verdadero"), "true")
_TRUTH |= dict.fromkeys(("false", "no", "n", "f", "0", "否", "falsch", "faux", "falso"), "false")
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s*(%)?", re.IGNORECASE)


@dataclass(frozen=True)
class Labelled:
    line: int
    label: str  # one of the keys
    state: Any
    probabilities: dict[str, float] | None


@dataclass(frozen=True)
class LabelledSet:
    kind: QuestionType
    keys: tuple[str, ...]
    rows: list[Labelled]
    left_out: dict[str, int]  # how many rows, by why


def read_question(path: Path, name: str | None = None) -> Question:
    """A file holds one /v1/systemone question, or several under their names."""
    try:
        given = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not JSON: {error}.") from None
    if isinstance(given, dict) and given and all(isinstance(member, dict) for member in given.values()):
        if name is None and len(given) == 1:
            (name,) = given
        if name not in given:
            raise InvalidInput(f"{path} holds the questions {', '.join(given)}. Choose one with --name.")
        given = given[name]
    return from_wire(given)


def read_labelled(path: Path, question: Question | None = None, encoding: str = "utf-8-sig") -> LabelledSet:
    keys = question.keys if question else None
    levels = question.levels if isinstance(question, Score) else ()
    rows, seen, left_out = [], set(), {"unlabelled": 0, "degraded": 0, "repeated": 0}
    for line, cells in read_rows(path, "label", encoding):
        if _empty(cells.get("label")):
            left_out["unlabelled"] += 1
            continue
        if _is_degraded(cells):
            left_out["degraded"] += 1
            continue
        try:
            probabilities = _probabilities(cells, keys)
            state = next((cells[name] for name in ("state", "text") if not _empty(cells.get(name))), None)
            if probabilities is None and state is None:
                raise InvalidInput("it has neither a state nor probabilities.")
            if (keys := keys or tuple(probabilities or ()) or None) is None:
                raise InvalidInput("it has no probabilities. Fill them in, or give --question to have it asked.")
            label = key_for(cells["label"], keys, levels)
        except InvalidInput as error:
            raise InvalidInput(f"{path}, line {line}: {error}") from None
        # A repeated state is one piece of evidence, and would be both fitted and scored on.
        identity = (" ".join(state.split()) if isinstance(state, str) else json.dumps(state, sort_keys=True), label)
        if state is not None and identity in seen:
            left_out["repeated"] += 1
            continue
        seen.add(identity)
        rows.append(Labelled(line, label, state, probabilities))
    if keys is None or not rows:
        raise InvalidInput(f"{path} has no usable row with a 'label'.")
    return LabelledSet(question.type if question else _kind_of(keys), keys, rows, left_out)


def key_for(given: object, keys: Sequence[str], levels: Sequence[str] = (), noun: str = "label") -> str:
    text = str(given).strip()
    if text in keys:
        return text
    whole = re.sub(r"(?<=\d)[.,]0+$", "", text).casefold()
    if tuple(keys) == _NOUL_KEYS and whole in _TRUTH:
        return _TRUTH[whole]
    names = [*((key, key) for key in keys), *((level, str(number)) for number, level in enumerate(levels))]
    if len(matches := {key for name, key in names if plain_name(name) == plain_name(whole)}) == 1 and text[:1] != "-":
        return matches.pop()
    raise InvalidInput(f"the {noun} {text!r:.60} is not one of: {', '.join(keys):.300}.{suggestion(text[:80], keys)}")


def _kind_of(keys: tuple[str, ...]) -> QuestionType:
    if keys == _NOUL_KEYS:
        return "noul"
    return "score" if set(keys) == set(map(str, range(len(keys)))) else "choice"


def _empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_degraded(cells: dict[str, Any]) -> bool:
    """An answer that came from a fallback says nothing about the provider."""
    failed = str(cells.get("status")).casefold() in ("error", "cancelled", "skipped")
    return failed or _TRUTH.get(str(cells.get("degraded")).casefold()) == "true"


def _probabilities(cells: dict[str, Any], keys: tuple[str, ...] | None) -> dict[str, float] | None:
    # A record's `probabilities` already carry its point's temperature, so its raw ones come first.
    given = next((cells[name] for name in ("raw_probabilities", "probabilities") if not _empty(cells.get(name))), None)
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            raise InvalidInput("its probabilities are not a JSON object.") from None
    single = cells.get("probability", cells.get("p", None if "p_false" in cells else cells.get("p_true")))
    if given is None and not _empty(single):
        given = {"true": (p := _probability(single)), "false": round(1 - p, 15)}
    if given is None:
        given = {name[2:]: cell for name, cell in cells.items() if name.startswith("p_") and not _empty(cell)}
        if not given:
            return None
    if not isinstance(given, dict) or len(given) < 2:
        raise InvalidInput("its probabilities must give a number for each of two or more options.")
    keys = keys or (_NOUL_KEYS if set(given) == set(_NOUL_KEYS) else tuple(given))
    read = {key_for(option, keys, noun="option"): _probability(p) for option, p in given.items()}
    if missing := [key for key in keys if key not in read]:
        raise InvalidInput(f"it has no probability for {missing[0]!r}.")
    if not thresholds.sums_to_one(read):
        raise InvalidInput(f"its probabilities sum to {sum(read.values()):.3f}, not to 1.")
    return {key: read[key] for key in keys}


def _probability(cell: object) -> float:
    """No probability reaches a thousand, so a comma in one can only be a decimal comma."""
    if found := _NUMBER.fullmatch(unicodedata.normalize("NFKC", str(cell)).strip()):
        number = float(found[1].replace(",", ".") + (found[2] or "")) / (100 if found[3] else 1)
        if number <= 1:
            return round(number, 15)
    raise InvalidInput(f"{cell!r:.40} is not a probability from 0 to 1, or from 0% to 100%.")
