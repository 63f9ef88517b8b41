"""Timing whole processes. This process stays small, because a child's peak memory starts from its parent's."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent


def ours(arguments):
    return [str(Path(sys.executable).with_name("sverify-cli")), *shlex.split(arguments)]


def script(name, *arguments):
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def run(command):
    """The command's seconds, peak resident megabytes and seconds of CPU. Status 1 says "they differ" for `diff`."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != (command[1] == "diff"):
        sys.exit(f"{shlex.join(command)} failed:\n{messages.decode()}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Figure(seconds, megabytes, usage.ru_utime + usage.ru_stime)


@dataclass
class Job:
    commands: list
    prepare: object = None


@dataclass
class Figure:
    seconds: float
    megabytes: float
    cpu_seconds: float


def race(jobs, repeat):
    """Run the jobs in turn, so that a noisy moment hits them alike. Gives each one's median times and highest peak."""
    samples = [[] for _ in jobs]
    for _ in range(repeat):
        for job, taken in zip(jobs, samples, strict=True):
            if job.prepare:
                job.prepare()
            os.sync()  # Or one job's unsynced writes would be charged to the next one's fsync.
            taken.append(_together(list(map(run, job.commands)), sum))
    return [_together(taken, statistics.median) for taken in samples]


def _together(figures, combine):
    seconds, megabytes, cpu_seconds = zip(*map(astuple, figures), strict=True)
    return Figure(combine(seconds), max(megabytes), combine(cpu_seconds))


def compare(work, job, other_name, other, repeat):
    mine, theirs = race([job, other], repeat)
    cells = [work, f"{mine.seconds:.2f} s", f"{mine.megabytes:.0f} MB", other_name]
    cells += [f"{theirs.seconds:.2f} s", f"{theirs.megabytes:.0f} MB", f"{mine.seconds / theirs.seconds:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return mine


def heading(title):
    print(f"\n### {title}\n\n| Work | Time | Peak | Against | Time | Peak | Ratio |\n|---|--:|--:|---|--:|--:|--:|")


def peer(job, *arguments, prepare=None):
    return Job([script("peers.py", job, *arguments)], prepare)


def require_lines(*counts):
    """A quick answer is worth nothing if it is another answer. Each count is a file, or a number of lines."""
    if len({each if isinstance(each, int) else Path(each).read_bytes().count(b"\n") for each in counts}) != 1:
        sys.exit(f"the answers disagree: {counts}")


def remove(name):
    shutil.rmtree(name, ignore_errors=True)


def copy(old, new):
    """Neither store changes a file in place, so hard links make a copy."""
    remove(new)
    shutil.copytree(old, new, copy_function=os.link)


def from_state(name):
    return partial(copy, name, ".sverify")
