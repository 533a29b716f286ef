"""Prints a run as the tables of docs/performance.md: our best time, and how many times faster that is."""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.job import OURS

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def pytest_addoption(parser):
    parser.addoption("--update-docs", action="store_true", help="replace the tables of these jobs in the manual")
    parser.addoption("--only-ours", action="store_true", help="leave the peers out")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--only-ours"):
        items[:] = [item for item in items if item.callspec.params["name"] == OURS]


def pytest_terminal_summary(terminalreporter, config):
    jobs = defaultdict(lambda: defaultdict(dict))
    for run in config._benchmarksession.benchmarks:
        if run.stats.data:
            info = run.extra_info
            jobs[info["job"]][info["case"]][info["contestant"]] = run.stats.min * info["scale"]
    for job, cases in jobs.items():
        peers = [name for name in dict.fromkeys(name for times in cases.values() for name in times) if name != OURS]
        lines = [[job, "ms", *peers], ["---"] * (2 + len(peers))]
        for case, times in cases.items():
            if OURS in times:
                ratios = [f"{figure(times[peer] / times[OURS])}x" if peer in times else "" for peer in peers]
                lines.append([case, figure(1e3 * times[OURS]), *ratios])
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        terminalreporter.write(f"\n{table}")
        if config.getoption("--update-docs"):
            replace_table(job, table)


def replace_table(title, table, name=PAGE.name):
    path, pattern = PAGE.with_name(name), rf"^\| {re.escape(title)} \|.*\n(\|.*\n)*"
    page, found = re.subn(pattern, table, path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    path.write_text(page if found else f"{page}\n{table}", encoding="utf-8")


def figure(value):
    return f"{value:.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"
