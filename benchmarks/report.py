"""The results as Markdown, with the machine that they came from."""

import os
import platform
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.processes import System
from benchmarks.results import Results
from benchmarks.workloads import QUICK_DIVISOR, SLOW_HANDLERS, Metric, Workload


def describe_machine(postgres_version: str, systems: Sequence[System]) -> dict[str, str]:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Processor": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "Memory": f"{memory:.1f} GiB",
        "Operating system": platform.platform(),
        "Python": platform.python_version(),
        "PostgreSQL": postgres_version,
        **{system.title: f"{system.version}, on uvloop {system.uvloop}" for system in systems},
    }


def markdown(
    results: Results, systems: Sequence[System], workloads: Sequence[Workload], machine: dict[str, str]
) -> str:
    runs = ", ".join(f"{results.repeats(system.name)} of {system.title}" for system in systems)
    method = f"Medians, with the lowest and highest in brackets. Runs: {runs}. A ratio above 1 favours runlane."
    if results.quick:
        method += f" This quick run has 1/{QUICK_DIVISOR} of the tasks, so its figures say nothing about speed."
    sections = [
        method,
        _figures(results, systems, workloads),
        _targets(results, systems),
        _checks(results, systems),
        "\n".join(f"- {name}: {value}" for name, value in machine.items()),
    ]
    return "\n\n".join(sections)


def _figures(results: Results, systems: Sequence[System], workloads: Sequence[Workload]) -> str:
    rows = [
        [metric.label, *(_cell(results, system, workload, metric) for system in systems)]
        for workload in workloads
        for metric in workload.metrics
    ]
    return _table(["", *(system.title for system in systems)], rows)


def _cell(results: Results, system: System, workload: Workload, metric: Metric) -> str:
    values = results.values(system.name, metric)
    if not values:
        return workload.excuse(system) or "FAILED"
    return f"{_number(statistics.median(values))} ({_number(min(values))} to {_number(max(values))})"


def _targets(results: Results, systems: Sequence[System]) -> str:
    rows = [
        [it.target, _times(it.measured), it.word, f"{_times(it.against_best)} {it.best_peer}".strip()]
        for it in results.verdicts(systems)
    ]
    return _table(["Target", "Measured", "Verdict", "Against the best peer"], rows)


def _checks(results: Results, systems: Sequence[System]) -> str:
    if not results.failures:
        return (
            f"In every run, {SLOW_HANDLERS.name} included, each task ran once and each session kept its order"
            f" ({', '.join(system.title for system in systems)})."
        )
    return "\n".join(
        f"- FAILED: {system}, {workload}: {reason.splitlines()[0]}" for system, workload, reason in results.failures
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"
