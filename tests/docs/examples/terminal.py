"""Gives the manual's commands to bash, in the test's own folder and on its own ledger."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import PATIENCE, until


class Terminal:
    def __init__(self, fleet):
        self.fleet, self.folder, self.env = fleet, fleet.directory, fleet.env
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "no_proxy": "127.0.0.1"}
        del self.env["RUNLANE_LEASE_SECONDS"]  # a reader has the default

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def run(self, command, *, typed="", status=0, timeout=PATIENCE):
        """Gives what the command printed."""
        done = subprocess.run(
            ["bash", "-ec", command],
            input=typed,
            capture_output=True,
            text=True,
            timeout=timeout,
            env=self.env,
            cwd=self.folder,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    def assign(self, command):
        """Runs `NAME=...` or `export NAME=...`, keeps the variable for later commands, and gives its value."""
        name = re.match(r"(?:export )?(\w+)=", command)[1]
        self.env[name] = self.run(f'{command}\nprintf %s "${name}"')
        return self.env[name]

    def start(self, command, ready):
        """Starts a `runlane` command that does not end, and gives the match of `ready` in its output."""
        program, *arguments = shlex.split(command.removesuffix(" &"))
        assert program == "runlane"
        process = self.fleet.start(*arguments)
        until(lambda: re.search(ready, process.output) or process.poll() is not None, command)
        assert process.poll() is None, process.output
        return re.search(ready, process.output)

    def serve(self, command):
        """Starts `runlane dev` or `runlane serve` on a free port, and gives its address."""
        return self.start(f"{command} --port 0", r"(?:Console:|Serving on) (http://[\d.]+:\d+)")[1]
