"""What the servers need before they can start: Apache's jars, a class archive, and the loopback library."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from infra.rocketmq.errors import StackError

HERE = Path(__file__).parent


def program(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise StackError(f"`{name}` is not on PATH. Install {package}, then start again.")


def jars() -> Path:
    """The folder of jars, fetched on first use. It is named after the pom, so a new pom gets a new folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "runlane"
    folder = cache / f"rocketmq-{hashlib.sha256((HERE / 'pom.xml').read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "rocketmq.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")  # an interrupted download is never taken for a whole one
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            shutil.copy(HERE / "pom.xml", partial)  # Maven writes beside its pom
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
            _run([program("mvn", "Maven"), "--batch-mode", "--quiet", "--strict-checksums", *goal], partial)
            partial.rename(folder)
    return folder / "lib"


def java() -> list[str]:
    """The start of every Java command. The class archive is used only with the class path that it was made with."""
    unverified = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
    classes = os.pathsep.join(map(str, sorted(jars().glob("*.jar"))))
    return [program("java", "Java 17"), "-XX:+UseSerialGC", *unverified, "-cp", classes]


def class_archive() -> Path:
    """Where this Java keeps the servers' classes ready parsed, which shortens every start but the first."""
    binary = Path(program("java", "Java 17")).resolve()
    return jars().parent / f"classes-{hashlib.sha256(f'{binary} {binary.stat().st_mtime}'.encode()).hexdigest()[:12]}"


def archive_classes(lists: list[Path]) -> None:
    """Make the archive from the lists of classes that the servers have loaded, unless it is there."""
    archive = class_archive()
    if archive.exists() or not all(path.exists() for path in lists):
        return
    lines = (line for path in lists for line in path.read_text().splitlines()[:-1])  # the last may be half written
    names = dict.fromkeys(re.sub(r" id: \d+$", "", line) for line in lines if " source: " not in line)
    merged, partial = lists[0].with_name("all.classes"), archive.with_suffix(f".{os.getpid()}")
    merged.write_text("\n".join(names) + "\n")
    options = ["-Xshare:dump", f"-XX:SharedClassListFile={merged}", f"-XX:SharedArchiveFile={partial}"]
    try:
        _run([*java(), *options], merged.parent)
        partial.replace(archive)
    except StackError:
        partial.unlink(missing_ok=True)  # the servers run without it


def loopback_library(target: Path) -> None:
    fresh = target.with_suffix(".new")  # a running server has the old file mapped
    _run([program("cc", "a C compiler"), "-shared", "-fPIC", "-o", str(fresh), str(HERE / "loopback.c")], HERE)
    fresh.replace(target)


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise StackError(f"`{' '.join(command)}` failed:\n{done.stdout[-2000:]}")
