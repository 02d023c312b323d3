"""Reads one YAML 1.2 document as JSON values, and remembers the line of each.

ruamel parses and resolves, but its loader cannot serve: it bounds no alias, and after a fault has no entry to name.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError

from runlane.schemas.errors import InvalidInput
from runlane.schemas.redaction import redact
from runlane.schemas.spec import Place
from runlane.schemas.values import printable

MAX_FILE_BYTES = 4 * 2**20
MAX_ITEMS = 500_000
MAX_DEPTH = 100
MAX_EXPANDED = 16 * 2**20  # characters, once every alias is written out

_VALUE_WEIGHT = 8  # added for each value, so that a flood of empty ones counts too
_ITEM = re.compile(rb"[,\[{]|[-?:]\0?\s")  # what goes with each key or item, also in UTF-16
_TAG = "tag:yaml.org,2002:"
_CONVERTED = {"null", "bool", "int", "float"}
_LEFT_AS_TEXT = {"str", "timestamp", "value", "merge", "yaml"}
_NEEDS_QUOTES = re.compile(r"(?:^|[\s{,])([\w-]+):\s+((?:\*(?![A-Za-z_])|@)[^#}]*?)\s*(?:\s#|}|,\s*\w+:|$)")
_VARIABLE = re.compile(r"\$(\$)\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\})?")
_OF_A_SECRET = re.compile(r"(?i)(key|token|secret|pass|password|passwd|_pwd?|auth|credentials?|dsn|webhook(_url)?)$")
_NEARBY = 300  # characters around a variable that may show it to be a secret, as `password=` does
_SIGNED_EXPONENT = re.compile(r"-?[0-9.]+[eE][-+][0-9]+")  # which no id or version has


class Malformed(Exception):
    def __init__(self, cause: str, line: int | None) -> None:
        super().__init__(cause)
        self.line = line


class Document:
    """After `load` raises `Malformed`, `root` holds what was read until then, and `place` is where it stopped."""

    def __init__(self, name: str = "", *, variables: Mapping[str, str] | None = None) -> None:
        """With `variables`, `${NAME}` in a key or a value stands for one of them."""
        self.name = name
        self.doubtful: list[tuple[Place, str, object]] = []
        """Unquoted text with its value: dates, which stay text, and numbers that lose some of it, such as 0755."""
        self.filled: set[str] = set()
        """The variables whose values it now holds."""
        self._variables = variables
        self._templates = 0  # how many texts so far had a variable
        self._top: dict[str, Any] = {}
        self._lines: dict[Place, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its weight and its height
        self._for_workers: dict[str, bool | None] = {}  # of each anchor that has a variable, whether that was left
        self.place: Place = ()
        self._weight = 0
        self._yaml = YAML(typ="safe", pure=True)
        self._events: Iterator[Any] = iter(())

    @property
    def root(self) -> Any:
        return self._top.get("root")

    def line_of(self, place: Place) -> int | None:
        """The line of `place`, or else of the nearest value that holds it."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place)

    def load(self, content: bytes) -> None:
        if next(islice(_ITEM.finditer(content), MAX_ITEMS, None), None):  # to parse that many takes half a minute
            cause = f"It has more than {MAX_ITEMS:,} keys and items, going by its commas, colons, dashes and brackets."
            raise Malformed(f"{cause} Split it.", None)
        self._events = self._yaml.parse(content)
        try:
            for event in self._events:
                if not isinstance(event, events.NodeEvent) or _is_blank(event):
                    continue
                if self._top:
                    raise self._malformed("A second YAML document begins here. Join the two into one.", event)
                self._read(event, self._top, "root", ())
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except ReaderError as error:
            if error.encoding == "unicode":
                cause = f"It holds the control character U+{error.character:04X}, at offset {error.position:,}."
            else:
                cause = f"The byte at offset {error.position:,} is not valid {error.encoding.upper()}."
            self.place = ()
            raise Malformed(f"{cause} Save it as UTF-8 text.", None) from None
        except (ValueError, OverflowError, AssertionError) as error:  # ruamel's own, for a bad escape or version
            raise Malformed(f"It is not valid YAML 1.2: {error}.", self.line_of(self.place)) from None

    def _read(self, event: Any, holder: Any, key: str | int, place: Place) -> int:
        """Reads one value into `holder[key]`, and gives its height."""
        self.place = place
        self._lines.setdefault(place, event.start_mark.line + 1)
        weight_before, templates_before = self._weight, self._templates
        self._weight += _VALUE_WEIGHT
        height = 0
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"*{event.anchor:.60} refers to no finished anchor above it. If it is text, put it in quotes."
                raise self._malformed(_quoting_advice(event.start_mark) or cause, event)
            if (is_left := self._for_workers[event.anchor]) not in (None, _is_the_workers(place)):
                cause = f"*{event.anchor:.60} has a variable, which is the worker's only under env, headers or shell."
                raise self._malformed(f"{cause} Write it out here.", event)
            self._templates += is_left is not None
            holder[key], weight, height = self._anchors[event.anchor]
            self._weight += weight
        elif isinstance(event, events.ScalarEvent):
            holder[key] = self._scalar(event)
        elif event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
            raise self._unknown_tag(event)
        else:
            is_mapping = isinstance(event, events.MappingStartEvent)
            holder[key], height = {} if is_mapping else [], 1
            if len(place) < MAX_DEPTH:
                for name, first in (self._members if is_mapping else self._items)(holder[key], place):
                    height = max(height, self._read(first, holder[key], name, (*place, name)) + 1)
        if len(place) + height > MAX_DEPTH:
            raise self._malformed(f"Values are nested more than {MAX_DEPTH} deep.", event)
        if self._weight > MAX_EXPANDED:
            raise self._malformed(f"With its aliases written out, the file passes {MAX_EXPANDED // 2**20} MiB.", event)
        if event.anchor and not isinstance(event, events.AliasEvent):
            self._anchors[event.anchor] = holder[key], self._weight - weight_before, height
            self._for_workers[event.anchor] = _is_the_workers(place) if self._templates > templates_before else None
        return height

    def _items(self, items: list[Any], place: Place) -> Iterator[tuple[str | int, Any]]:
        """Gives each item's index and first event, for the caller to read before it asks for the next."""
        while True:
            self.place = (*place, len(items))
            if isinstance(event := next(self._events), events.SequenceEndEvent):
                return
            items.append(None)
            yield len(items) - 1, event

    def _members(self, members: dict[str, Any], place: Place) -> Iterator[tuple[str | int, Any]]:
        merge = None
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._malformed("A key must be plain text. If this is a template, fill it in first.", event)
            key = _joined(self._text(event))  # as written, so a tenant named 007 keeps its zeros
            self._weight += len(key)
            self.place = (*place, key)
            if key in members:
                first = self._lines[self.place]
                raise self._malformed(f"The key {key!r:.80} is given twice; the first is on line {first}.", event)
            self._lines[self.place] = event.start_mark.line + 1
            if key == "<<" and not event.style:
                merge = event
            yield key, next(self._events)
            self.place = place
        merged = members.pop("<<") if merge else []
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise self._malformed("<< takes a mapping, or a list of mappings.", merge)
            for key, value in source.items():
                members.setdefault(key, value)

    def _scalar(self, event: Any) -> Any:
        text = self._text(event)
        self._weight += len(text)
        tag = event.tag or str(self._yaml.resolver.resolve(ScalarNode, text, event.implicit))
        kind = "str" if tag == "!" else tag.removeprefix(_TAG)
        if kind in _CONVERTED:
            try:
                value = getattr(self._yaml.constructor, f"construct_yaml_{kind}")(ScalarNode(tag, text))
            except (ValueError, LookupError, YAMLError):
                cause = f"{text!r:.60} cannot be read as {kind}. If it is text, put it in quotes."
                raise self._malformed(cause, event) from None
            is_number = kind in ("int", "float") and not event.tag and not text.lower().endswith((".inf", ".nan"))
            if is_number and text != str(value) and not _SIGNED_EXPONENT.fullmatch(text):
                self.doubtful.append((self.place, text, value))
            return value
        if kind not in _LEFT_AS_TEXT:
            raise self._unknown_tag(event)
        if kind == "timestamp":
            self.doubtful.append((self.place, text, text))
        return _joined(text)

    def _text(self, event: Any) -> str:
        """Variables are filled in after parsing, so that what one holds cannot change the file's structure."""
        text: str = event.value
        if (variables := self._variables) is None or "${" not in text:
            return text
        self._templates += 1
        if _is_the_workers(self.place):
            return text

        def filled(found: re.Match[str]) -> str:
            is_escaped, name, default = found.groups()
            if is_escaped:
                return "${"
            if not name:
                cause = "A variable is written ${NAME} or ${NAME:-default}."
            elif _OF_A_SECRET.search(name) or _is_masked(variables.get(name, ""), found, self.place):
                cause = (
                    f"{name} looks like a secret, and its value would be stored and shown. Leave it to the worker, "
                    "under env, headers or a key that ends in _env. If it is no secret, rename it or write its value."
                )
            elif (value := variables.get(name) or default) is None:
                cause = f"The environment variable {name} is {'empty' if name in variables else 'not set'}."
            else:
                self.filled |= {name} if variables.get(name) else set()
                return value
            raise self._malformed(f"{cause} To keep ${{ as text, write $${{.", event)

        return _VARIABLE.sub(filled, text)

    def _unknown_tag(self, event: Any) -> Malformed:
        tag = event.tag.replace(_TAG, "!!")
        return self._malformed(f"The tag {tag!r:.80} is not supported. If it is text, put it in quotes.", event)

    def _malformed(self, cause: str, event: Any) -> Malformed:
        return Malformed(cause, event.start_mark.line + 1)

    def _syntax_error(self, error: MarkedYAMLError) -> Malformed:
        mark = error.problem_mark or error.context_mark
        cause = _quoting_advice(mark)
        if not cause and re.search(r"[\[{].*\$\{", _line_at(mark)):
            cause = "Inside { } or [ ], a value with ${ needs quotes."
        if not cause and "\t" in _line_at(mark):
            cause = "This line has a tab where YAML takes only spaces."
        if not cause:
            began = error.context_mark and error.context_mark.line != mark.line
            context = f", {error.context} from line {error.context_mark.line + 1}" if began else ""
            cause = f"It is not valid YAML: {error.problem}{context}.{_likely_culprit(mark)}"
        return Malformed(cause, mark.line + 1)


def content_of(path: str | os.PathLike[str]) -> bytes:
    name = printable(os.fspath(path))
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"{name} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    return content


def read(path: str | os.PathLike[str], *, variables: Mapping[str, str] | None = None) -> Any:
    """The file's value, for a caller that has no use for the lines of its parts."""
    document = Document(variables=variables)
    try:
        document.load(content_of(path))
    except Malformed as error:
        line = f", line {error.line}" if error.line else ""
        raise InvalidInput(f"{os.fspath(path)}{line}: {error}") from None
    return document.root


def _is_the_workers(place: Place) -> bool:
    """A variable here is left for the worker or its shell, so that a secret never reaches the ledger."""
    keys = [key for key in place[2:] if isinstance(key, str) and key != "<<"]
    return keys[:1] != ["args"] and (keys == ["shell"] or not {"env", "headers"}.isdisjoint(keys[-2:]))


def _is_masked(value: str, variable: re.Match[str], place: Place) -> bool:
    """Whether it would be taken for a secret, by its shape, its key or the text around it."""
    start, end = variable.span()
    text = variable.string[max(0, start - _NEARBY) : start] + value + variable.string[end : end + _NEARBY]
    [shown] = redact({str(place[-1]) if place else "": text}).values()
    return value not in shown


def _is_blank(event: Any) -> bool:
    """The empty document that a stray `---` makes."""
    return isinstance(event, events.ScalarEvent) and not event.value and not event.style


def _joined(text: str) -> str:
    """JSON writes an emoji as two escapes, which ruamel leaves apart. A lone half is left for the checks to refuse."""
    if not text.isascii():
        with suppress(UnicodeDecodeError):
            return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    return text


def _line_at(mark: Any) -> str:
    text: str = mark.buffer
    before = text[max(0, mark.pointer - 200) : mark.pointer].rpartition("\n")[2]
    return (before + text[mark.pointer : mark.pointer + 200].partition("\n")[0]).rstrip("\r\0")


def _likely_culprit(mark: Any) -> str:
    """These read as ordinary text, so the parser stumbles only a line or two later."""
    lines = mark.buffer[max(0, mark.pointer - 400) : mark.pointer].split("\n")[-3:]
    if any("\N{NO-BREAK SPACE}" in line for line in lines):
        return " This line or one just above has a no-break space; type a plain space there."
    if any(line.lstrip().startswith("//") for line in lines):
        return " A comment starts with #, not //."
    return ""


def _quoting_advice(mark: Any) -> str | None:
    if found := _NEEDS_QUOTES.search(_line_at(mark)):
        key, value = found.groups()
        return f'A value that starts with {value[0]} needs quotes in YAML. Write {key}: "{value}".'
    return None
