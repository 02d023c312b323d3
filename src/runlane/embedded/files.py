"""Small files and directories that are private, and that a crash cannot leave half written."""

import os
from contextlib import suppress
from pathlib import Path


def open_private(path: str, flags: int) -> int:
    """An `opener` whose new files are their owner's alone, whatever the umask."""
    return os.open(path, flags, 0o600)


def hide_from_git(directory: Path) -> None:
    (directory / ".gitignore").touch(0o644)
    (directory / ".gitignore").write_text("*\n")


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=open_private) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read_path(record: Path) -> Path:
    return Path(os.fsdecode(record.read_bytes().removesuffix(b"\n")))


def write_path(record: Path, path: Path) -> None:
    write_atomically(record, os.fsencode(path) + b"\n")


def make_passable(directory: Path) -> None:
    """Make a directory unless it exists. Root's lets the server's account pass through, but not look around."""
    mode = 0o711 if os.geteuid() == 0 else 0o700
    with suppress(FileExistsError):
        directory.mkdir(mode, parents=True)
        directory.chmod(mode)  # whatever the umask


def flush(path: Path) -> None:
    """Put a file or a directory on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
