"""Reads the files for `apply`, saying where each fault is."""

import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runlane.ledger.sections import MOST_FAULTS_SHOWN, Entry, refusal
from runlane.platform.applyfile.joining import OWN_KEYS, Joined
from runlane.platform.applyfile.model import NESTED, WITH_ENTRIES, ApplyFile
from runlane.platform.yamlfile import Document, Malformed, content_of
from runlane.schemas.errors import InvalidInput
from runlane.schemas.spec import SUBJECT, Fault, Place, faults
from runlane.schemas.values import printable

_ORIGIN = re.compile(r'^\[remote "origin"\][^\[]*?\burl *=.*[/:]([\w.-]+?)(?:\.git)?/?\s*$', re.MULTILINE)


def read(*paths: str | os.PathLike[str]) -> ApplyFile:
    """Of a directory, the YAML and JSON files that are directly in it."""
    files = {os.path.abspath(file): file for path in paths for file in _files(os.fspath(path))}
    documents = {_loaded(content_of(file), file): _source(file) for file in files.values()}
    return _validated(documents, {f"{_source(path)}/" for path in paths if os.path.isdir(path)})


def parse(content: bytes, name: str) -> ApplyFile:
    """`name` is what errors call the file. They give one fault on each line."""
    return _validated({_loaded(content, name): name}, set())


def _files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    found = sorted(str(it) for it in Path(path).glob("[!.]*") if it.suffix.lower() in (".yaml", ".yml", ".json"))
    if not (found := [it for it in found if not it.endswith(".schema.json")]):
        raise InvalidInput(printable(f"{path} has no .yaml, .yml or .json file."))
    return found


def _source(given: str | os.PathLike[str]) -> str | None:
    """In a repository, the path from its name on, which every checkout shares. Elsewhere, the machine and the path."""
    path = Path(os.path.abspath(given))
    if path.parts[1:2] in (("dev",), ("proc",)) and path.parts[2:3] != ("shm",):
        return None
    top = next((it for it in (path, *path.parents) if os.path.exists(it / ".git")), None)
    return printable((_repository(top) / path.relative_to(top)).as_posix()) if top else on_this_machine(path.as_posix())


def on_this_machine(path: str) -> str:
    return printable(f"{socket.gethostname()}:{path}")


def _repository(top: Path) -> Path:
    """Its origin's name before its directory's, since many CI services give every checkout the same directory."""
    with suppress(OSError):
        if found := _ORIGIN.search((top / ".git" / "config").read_text("utf-8", "replace")):
            return Path(found[1])
    return Path(top.name)


def _loaded(content: bytes, name: str) -> Document:
    document = Document(name, variables=os.environ)
    try:
        document.load(content)
    except Malformed as error:
        raise InvalidInput(_describe(document, Fault(document.place, str(error)), error.line)) from None
    if (root := document.root) is None:  # more likely a failed export than a wish to change nothing
        raise InvalidInput(printable(f"{name} is empty: it has none of {', '.join(ApplyFile.model_fields)}."))
    try:
        ApplyFile.model_validate({key: root.get(key) for key in OWN_KEYS} if isinstance(root, dict) else root)
    except ValidationError as error:
        raise _refusal([(document, fault) for fault in faults(error)]) from None
    return document


def _validated(paths: Mapping[Document, str | None], directories: set[str]) -> ApplyFile:
    joined = Joined(list(paths))
    found = [*joined.faults, *((document, fault) for document in paths for fault in _ambiguities(document))]
    try:
        file: ApplyFile = ApplyFile.model_validate(joined.root)
    except ValidationError as error:
        for fault in faults(error):
            document, place = joined.origin(fault.place)
            found.append((document, Fault(place, fault.cause)))
    if found:
        raise _refusal(found)
    sources = {document: document.root.get("source") or path for document, path in paths.items()}
    file._own = frozenset([*sources.values(), *directories])
    file._variables = frozenset(name for document in paths for name in document.filled)
    for (section, *within, key), document in joined.entries.items():
        # Of the places in a nested section, the first has the entries that are stored.
        is_stored = section in WITH_ENTRIES or (section, *within) == next(it for it in NESTED if it[0] == section)
        if is_stored and (source := sources[document]):
            entry = getattr(file, str(section))[key] if isinstance(key, int) else None
            file._source_of[Entry(str(section), getattr(entry, "id", str(key)), getattr(entry, "tenant", None))] = (
                source
            )
    return file


def _refusal(found: list[tuple[Document, Fault]]) -> InvalidInput:
    """A fault in a default is told once, however many entries have it."""
    lines = {(document, fault): document.line_of(fault.place) for document, fault in found}
    first = sorted(lines, key=lambda it: (it[0].name, lines[it] or 0))[:MOST_FAULTS_SHOWN]
    return refusal([_describe(*it, lines[it]) for it in first], len(lines))


def _ambiguities(document: Document) -> Iterator[Fault]:
    """What the models would take, but the author may have meant otherwise."""
    for section in ApplyFile.model_fields:
        if document.root.get(section, ...) is None:
            fill = "[] for an empty list or {} for an empty mapping"
            fill = {"retention": "a time such as 30d", "ledger": "a name", "source": "a name"}.get(section, fill)
            yield Fault((section,), f"{SUBJECT} has nothing under it. Write {fill}, or leave it out.")
    for place, text, value in document.doubtful:
        if "args" in place[2:-1] and value == text:
            yield Fault(
                place, f'{SUBJECT} is an unquoted date, and arguments are JSON, which has none. Write "{text}".'
            )
        elif "args" in place[2:-1]:
            yield Fault(place, f'{SUBJECT} would become the number {value}. Quote it, as "{text}", or write {value}.')


def _describe(document: Document, fault: Fault, line: int | None) -> str:
    where = [document.name, f"line {line}"] if line else [document.name]
    place = fault.place
    if place[:2] in NESTED and len(place) > 2:
        place = (f"{place[0]}.{place[1]}", *place[2:])
    if entry := _entry(document.root, place):
        where.append(entry)
    sentence = Fault(place, fault.cause).sentence(skip=2 if entry else 0, whole="the entry" if entry else "the file")
    if sentence.endswith(("must be text, not int.", "must be text, not float.", "must be text, not bool.")):
        sentence += " Put it in quotes."
    return printable(f"{', '.join(where)}: {sentence}")


def _entry(root: Any, place: Place) -> str | None:
    """An entry is known by its key or its id, or else by its position."""
    if len(place) < 2 or not isinstance(root, dict):
        return None
    section, key = place[:2]
    if isinstance(key, str):
        return f"{section!s:.60} entry {key!r:.80}"
    entries = root.get(section)
    entry = entries[key] if isinstance(entries, list) and key < len(entries) else None
    if isinstance(entry, dict) and isinstance(entry.get("id"), str) and entry["id"]:
        return f"{section!s:.60} entry {entry['id']!r:.80}"
    return f"{section!s:.60} entry {key + 1}"
