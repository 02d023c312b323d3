"""Each benchmark of runlane against itself runs to its end at a tiny size, and prints a table. No timing is judged."""

import re
from functools import partial

import pytest
import uvloop

from benchmarks import families, features, growth, limits, rig, soak, startup
from runlane.ledger import scratch

pytestmark = [pytest.mark.benchmarks, pytest.mark.feature]

SIZES = {
    families: {"FEW": 2, "JOINS": 3, "MANY": 4, "CROWD": 3, "ROUNDS": (2, 21)},
    features: {"SECONDS_EACH": 0.01, "BURSTS": (10,), "LEDGERS": (1800, 1860)},
    growth: dict.fromkeys(
        ("WINDOW", "HEAD_START", "LARGE", "SESSIONS", "SINGLES", "TENANTS", "TENANTS_WINDOW", "BATCH"), 5
    ),
    limits: {"KEYS": 5},
    soak: {"MINUTE": 0.1, "HELD_MINUTES": 1, "STEADY_MINUTES": 1, "RETENTION": "1h", "BATCH": 10},
}
PARTS = {f"{module.__name__} {name}": part for module in SIZES for name, part in module.PARTS.items()}


@pytest.mark.parametrize("name", PARTS)
def test_a_part_runs_to_its_end(name, server, monkeypatch, tmp_path, capsys):
    async def until_claimed(self, runs, every=0.02):
        """So small a backlog may be gone before its rate is taken."""
        await self.enqueue(runs - await self.claims())
        await waiting(self, runs, every)

    waiting, starting, url = rig.Rig.until_claimed, startup.milliseconds, server.start()
    for module, sizes in SIZES.items():
        for size, value in sizes.items():
            monkeypatch.setattr(module, size, value)
    monkeypatch.setattr(soak, "PLOT", tmp_path / "soak.svg")
    monkeypatch.setattr(rig.Rig, "until_claimed", until_claimed)
    monkeypatch.setattr(rig, "fresh_database", partial(rig.fresh_database, template=scratch._template(url)))
    monkeypatch.setattr(startup, "milliseconds", lambda arguments, _: starting(arguments, ""))  # with cached bytecode

    uvloop.run(PARTS[name](url, 1))
    assert re.search(r"---: \|.*\n\|.*\d", capsys.readouterr().out)
