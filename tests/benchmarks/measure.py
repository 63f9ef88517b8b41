"""Timing whole processes. This process stays small, because a child's peak memory starts from its parent's."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


def ours(arguments):
    return [str(Path(sys.executable).with_name("sverify-cli")), *shlex.split(arguments)]


def script(name, *arguments):
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def run(command):
    """Seconds, and peak resident megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{messages.decode()}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


@dataclass
class Job:
    commands: list
    prepare: object = None


@dataclass
class Figure:
    seconds: float
    megabytes: float


def race(jobs, repeat):
    """Run the jobs in turn, so that a noisy moment hits them alike. Gives each one's median time and highest peak."""
    samples = [[] for _ in jobs]
    for _ in range(repeat):
        for job, taken in zip(jobs, samples, strict=True):
            if job.prepare:
                job.prepare()
            os.sync()  # Or one job's unsynced writes would be charged to the next one's fsync.
            times, peaks = zip(*map(run, job.commands), strict=True)
            taken.append((sum(times), max(peaks)))
    return [Figure(statistics.median(each[0] for each in taken), max(each[1] for each in taken)) for taken in samples]
