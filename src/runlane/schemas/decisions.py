"""The `decisions` section of the apply file, the policies that it resolves to, and the records that decisions leave."""

import ipaddress
import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, NoReturn, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from runlane.schemas import checks, values
from runlane.schemas.errors import suggestion
from runlane.schemas.fields import Name, checked, one_of
from runlane.schemas.spec import SUBJECT, InvalidAt, Spec, faults

DEFAULT_THRESHOLD = 0.8
LOCAL_MODELS = ("multilingual", "english")

Value = bool | int | str  # the answer to a Noul, a Score and a Choice
QuestionType = Literal["noul", "choice", "score"]
Risk = Literal["low", "medium", "high"]
RISKS = ("low", "medium", "high")


class Mode(StrEnum):
    OFF = "off"
    SHADOW = "shadow"
    ENFORCE = "enforce"


class Fallback(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    REVIEW = "review"
    FLAG = "flag"


class Status(StrEnum):
    DECIDED = "decided"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Reason(StrEnum):
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    MALFORMED = "malformed"
    CANCELLED = "cancelled"
    INVALID = "invalid"
    LOW_CONFIDENCE = "low_confidence"


class Source(StrEnum):
    """Where a decision's value came from."""

    GUARD = "guard"
    PROVIDER = "provider"
    BASELINE = "baseline"
    SAFE_ANSWER = "safe_answer"
    OVERRIDE = "override"
    REVIEW = "review"


class Outcome(StrEnum):
    PENDING = "pending"  # a record with no outcome yet; never written
    OBSERVED = "observed"
    APPLIED = "applied"
    NOT_APPLIED = "not_applied"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refuse(place: tuple[str | int, ...], message: str) -> NoReturn:
    """`place` leads from the value being checked to the field at fault."""
    raise InvalidAt(f"{SUBJECT} {message}{'' if message.endswith(('.', '?')) else '.'}", *place)


def _threshold(given: Any) -> Any:
    def check(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value <= 1:
            _refuse((), f"must be a number above 0 and at most 1, such as 0.8, not {value!r:.40}")
        return float(value)

    if not isinstance(given, dict):
        return check(given)
    if not given or not all(re.fullmatch("[0-9]{1,3}", str(count)) and int(count) >= 2 for count in given):
        _refuse((), "must be a number, or map numbers of options (2 or more) to one, as in {2: 0.8, 6: 0.6}")
    return {int(count): check(value) for count, value in given.items()}


def _percentage(given: Any) -> float:
    written = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", given) if isinstance(given, str) else None
    number = float(written[1]) if written else given
    if isinstance(number, bool) or not isinstance(number, (int, float)) or not 0 <= number <= 100:
        _refuse((), f"must be a percentage from 0 to 100, such as 25, not {given!r:.40}")
    return float(number)


def _answer(given: Any) -> Any:
    if not isinstance(given, (bool, int, str)):
        _refuse((), "must be true or false, an option's name or a level")
    return checks.name(given, SUBJECT) if isinstance(given, str) else given


def _answer_by_risk(given: Any) -> Any:
    if not isinstance(given, dict):
        return _answer(given)
    if not given or not set(given) <= {*RISKS, "default"}:
        _refuse((), "must be one answer, or map low, medium, high and default to answers")
    return {risk: _answer(answer) for risk, answer in given.items()}


def _endpoint(url: str) -> str:
    # No message repeats the URL, which may hold the very credential that it is refused for.
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-\[\]-~]+", url):
        _refuse((), "must be an http or https URL, such as http://127.0.0.1:8100")
    if "@" in parts.netloc or "?" in url or "#" in url:
        _refuse((), "may carry no credentials, query or fragment; name the key's variable in api_key_env")
    return url


def _variable(name: str) -> str:
    looks_like_a_key = re.search("[A-Za-z0-9]{20}", name) and not name.isupper()
    if looks_like_a_key or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        _refuse((), "must be the name of an environment variable, not the key itself")
    return name


def _storable(options: dict[str, Any]) -> dict[str, Any]:
    values.encode(options, SUBJECT, limit=2**20)
    return options


Endpoint = Annotated[str, Field(max_length=2048), AfterValidator(_endpoint)]
Variable = Annotated[str, AfterValidator(_variable)]
_Path = Annotated[str, checked(checks.text, limit=4096)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Share = Annotated[_Number, Field(ge=0, le=1)]
_Threshold = Annotated[float | dict[int, float], BeforeValidator(_threshold)]
_Answer = Annotated[Value, BeforeValidator(_answer)]
_AnswerByRisk = Annotated[Value | dict[str, Value], BeforeValidator(_answer_by_risk)]
_Fallback = Annotated[Fallback, one_of(Fallback)]
_Timeout = Annotated[int, checked(checks.integer, least=1, most=60_000)]
_StateBytes = Annotated[int, checked(checks.integer, least=1, most=2**20)]


class _Declared(Spec):
    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)


class Rule(_Declared):
    """Gives `answer` when every condition holds for `field` of the state. With no condition it always does."""

    answer: _Answer
    point: Name | None = None
    question: Name | None = None
    field: Name | None = None
    equals: Any = None
    contains: Name | None = None
    above: _Number | None = None
    below: _Number | None = None

    @model_validator(mode="after")
    def _tests_its_field(self) -> Self:
        values.encode(self.equals, "equals", limit=2**20)
        if self.field and (self.equals, self.contains, self.above, self.below) == (None,) * 4:
            _refuse(("field",), "needs one of equals, contains, above or below")
        return self


_HTTP_FIELDS = ("url", "allow_remote", "api_key_env", "model")
_FIELDS_OF_KIND = {
    "rules": ("rules",),
    "systemone": _HTTP_FIELDS,
    "extension": ("url", "allow_remote", "api_key_env"),
    "llm": _HTTP_FIELDS,
    "local": ("model", "folder", "heads", "threads"),
    "plugin": ("entry_point", "options"),
}
_REQUIRED_OF_KIND = {"systemone": ("url",), "extension": ("url",), "llm": ("url", "model"), "plugin": ("entry_point",)}


class ProviderSpec(_Declared):
    kind: Literal["rules", "systemone", "extension", "llm", "local", "plugin"]
    concurrency: Annotated[int, checked(checks.integer, least=1, most=1024)] = 16
    url: Endpoint | None = None
    allow_remote: Annotated[bool, Field(strict=True)] = False
    api_key_env: Variable | None = None
    model: Name | None = None
    folder: _Path | None = None
    heads: tuple[_Path, ...] = ()
    threads: Annotated[int, checked(checks.integer, least=1, most=64)] = 1
    rules: tuple[Rule, ...] = ()
    entry_point: Name | None = None
    options: Annotated[dict[str, Any], AfterValidator(_storable)] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, given: Any) -> Any:
        if isinstance(given, dict) and "api_key" in given:
            _refuse(("api_key",), "is never written in the file; name its variable in api_key_env")
        return given

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for name, field in type(self).model_fields.items():
            foreign = name not in ("kind", "concurrency", *_FIELDS_OF_KIND[self.kind])
            if foreign and getattr(self, name) != field.get_default(call_default_factory=True):
                _refuse((name,), f"does not apply to a provider of kind {self.kind}")
        for name in _REQUIRED_OF_KIND.get(self.kind, ()):
            if getattr(self, name) is None:
                _refuse((name,), f"is required for a provider of kind {self.kind}")
        if self.url and not self.allow_remote and not is_loopback(urlsplit(self.url).hostname or ""):
            _refuse(("url",), "is not on loopback; set allow_remote: true to let states leave this machine")
        if self.kind == "local" and self.model and self.folder:
            _refuse(("folder",), "takes the place of model; give one of the two")
        if self.kind == "local" and self.model not in (None, *LOCAL_MODELS):
            _refuse(("model",), f"must be {' or '.join(LOCAL_MODELS)}; give a model of your own as folder")
        return self


class Graduation(_Declared):
    """What a point must show in shadow before it is enforced."""

    min_decisions: Annotated[int, checked(checks.integer, least=1)] | None = None
    min_days: Annotated[_Number, Field(gt=0)] | None = None
    min_agreement: _Share | None = None
    max_error_rate: _Share | None = None
    max_unsure_rate: _Share | None = None
    max_drop_rate: _Share | None = None
    max_p95_ms: Annotated[_Number, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(value is None for _, value in self):
            _refuse((), f"needs at least one of {', '.join(type(self).model_fields)}")
        return self


class QuestionPolicy(_Declared):
    """The settings of a point that may differ between the questions that it asks together."""

    type: QuestionType | None = None
    threshold: _Threshold | None = None
    temperature: Annotated[_Number, Field(ge=0.01, le=100)] | None = None
    safe_answer: _AnswerByRisk | None = None
    override: _AnswerByRisk | None = None

    def threshold_for(self, options: int) -> float:
        """In a table, each entry holds from its number of options upwards."""
        if not isinstance(self.threshold, dict):
            return self.threshold or DEFAULT_THRESHOLD
        reached = [count for count in self.threshold if count <= options]
        return self.threshold[max(reached)] if reached else DEFAULT_THRESHOLD

    def safe_answer_for(self, risk: Risk | None) -> Value | None:
        """A risk that has no answer and no default is taken as high."""
        answer = self.safe_answer
        return answer.get(risk or "", answer.get("default", answer.get("high"))) if isinstance(answer, dict) else answer

    def override_for(self, risk: Risk | None) -> Value | None:
        answer = self.override
        return answer.get(risk or "", answer.get("default")) if isinstance(answer, dict) else answer

    def _check_against_type(self, place: tuple[str, ...], closes: bool) -> None:
        if self.type is None:
            return
        kinds, wanted = {
            "noul": ((bool,), "true or false"),
            "choice": ((str,), "an option's name"),
            "score": ((int, str), "a level's number or name"),
        }[self.type]
        for name, given in (("safe_answer", self.safe_answer), ("override", self.override)):
            for answer in given.values() if isinstance(given, dict) else [given]:
                if answer is not None and type(answer) not in kinds:
                    _refuse((*place, name), f"must be {wanted} for a {self.type}, not {answer!r:.40}")
        if self.type == "noul" and self.threshold_for(2) <= 0.5:
            _refuse((*place, "threshold"), "must be above 0.5 for a noul")
        if self.type != "noul" and closes and self.safe_answer_for(None) is None:
            _refuse((*place, "safe_answer"), f"is required, for every risk, when a {self.type} fails closed")


class Defaults(_Declared):
    provider: Name | None = None
    threshold: _Threshold = DEFAULT_THRESHOLD
    timeout_ms: _Timeout = 2000
    max_state_bytes: _StateBytes = 65_536
    redact: tuple[Name, ...] = ()


class Point(QuestionPolicy):
    """A point as it is written. What it leaves out comes from `Defaults`."""

    provider: Name | None = None
    mode: Annotated[Mode, one_of(Mode)] = Mode.OFF
    rollout: Annotated[float, BeforeValidator(_percentage)] = 100
    timeout_ms: _Timeout | None = None
    on_error: _Fallback | None = None
    on_unsure: _Fallback | None = None
    max_state_bytes: _StateBytes | None = None
    redact: tuple[Name, ...] = ()
    keep_inputs: Annotated[bool, Field(strict=True)] = False
    screens_secrets: Annotated[bool, Field(strict=True)] = False
    questions: dict[Name, QuestionPolicy] = Field(default_factory=dict)
    graduation: Graduation | None = None
    tasks: tuple[Name, ...] = ()  # for a seam: the only tasks that it is asked about

    def for_question(self, name: str) -> QuestionPolicy:
        own = self.questions.get(name)
        if own is None:
            return self
        inherited = {field: getattr(self, field) for field, value in own if value is None}
        return own.model_copy(update=inherited)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.mode != Mode.OFF and self.on_error is None:
            _refuse(("on_error",), f"is required in mode {self.mode}: open, closed, review or flag")
        if self.keep_inputs and self.screens_secrets:
            _refuse(("keep_inputs",), "cannot be set on a point that screens for secrets")
        closes = Fallback.CLOSED in (self.on_error, self.on_unsure)
        self._check_against_type((), closes)
        for name in self.questions:
            self.for_question(name)._check_against_type(("questions", name), closes)
        return self


class Policy(Point):
    """One version of a point with everything inherited filled in: all that a decision needs, in one stored value."""

    name: Name
    version: int = 1
    spec: ProviderSpec | None = None
    timeout_ms: _Timeout
    max_state_bytes: _StateBytes


class DecisionsSection(_Declared):
    defaults: Defaults = Field(default_factory=Defaults)
    providers: dict[Name, ProviderSpec] = Field(default_factory=dict)
    points: dict[Name, Point] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_known_providers(self) -> Self:
        named: dict[tuple[str, ...], str | None] = {("defaults", "provider"): self.defaults.provider}
        named |= {("points", name, "provider"): point.provider for name, point in self.points.items()}
        for place, provider in named.items():
            if provider is not None and provider not in self.providers:
                _refuse(
                    place,
                    f"is {provider!r}, which is not under this file's providers.{suggestion(provider, self.providers)}",
                )
        for name, point in self.points.items():
            if point.mode != Mode.OFF and not (point.provider or self.defaults.provider):
                _refuse(("points", name, "provider"), f"is required in mode {point.mode}, here or under defaults")
            try:
                self._policy(name)
            except ValidationError as error:  # what a point inherits may not fit it
                fault = faults(error)[0]
                raise InvalidAt(fault.cause, "points", name, *fault.place) from None
        return self

    def policies(self) -> dict[str, Policy]:
        return {name: self._policy(name) for name in self.points}

    def _policy(self, name: str) -> Policy:
        point = self.points[name]
        fields = dict(self.defaults) | {field: value for field, value in point if value is not None}
        fields["redact"] = tuple(dict.fromkeys(self.defaults.redact + point.redact))
        fields["on_unsure"] = point.on_unsure or point.on_error
        return Policy(**fields, name=name, spec=self.providers.get(fields["provider"]))


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class DecisionRecord(_Stored):
    """One question, asked once. It holds a digest of the input and never its text."""

    id: str
    request_id: str  # shared by the questions that travelled together
    at: Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC))]
    point: str
    policy_version: int
    mode: Mode  # shadow also for a session outside the rollout
    tenant: str
    session: str | None
    task_id: str | None
    trace_id: str | None
    risk: Risk | None
    question: str
    question_type: QuestionType
    question_version: str
    options: tuple[str, ...]
    input_digest: str | None  # None for a state that was refused
    baseline: Value | None  # None for a baseline that is not one of the question's answers
    suggestion: Value | None  # the provider's likeliest answer, sure or not
    effective: Value | None  # what the caller got
    enforced: Value | None  # what enforce gives, or in shadow would have given
    fallback: Fallback | None  # the failure semantics behind `enforced`
    source: Source
    status: Status
    reason: Reason | None
    detail: str | None
    probabilities: dict[str, float] | None  # after calibration, as the gate saw them
    raw_probabilities: dict[str, float] | None
    confidence: float | None
    threshold: float
    provider: str
    model: str | None
    cached: bool
    latency_ms: float


class StoredDecision(DecisionRecord):
    """A record together with what became of it."""

    outcome: Outcome
    flagged: bool
    cleared_by: str | None


class OutcomeRecord(_Stored):
    decision_id: str
    outcome: Outcome
    flagged: bool = False


class Example(_Stored):
    """A redacted input, kept for labelling because its point has `keep_inputs`."""

    decision_id: str
    point: str
    tenant: str
    question: dict[str, Any]
    state: Any
