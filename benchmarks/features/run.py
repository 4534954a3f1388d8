"""Every feature at a usual size and at ten times that, through the command and through Python.

    python benchmarks/features/run.py [WORD ...] [--seed N]

Words choose the jobs whose names contain one. Each input is drawn afresh from the seed, so another seed gives inputs
that nothing was tuned to. The command is timed as a whole process with a warm cache, and Python from `bayesrun.load`
to every answer's `value`, in a process that has done the small job once. Growth is that of Python's time, since the
command's start-up would hide it. Peers are in the other scripts.
"""

import argparse
import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import bayesrun

sys.path.insert(0, str(Path(__file__).parent))
import network_jobs  # noqa: F401
import statistical_jobs  # noqa: F401
from jobs import JOBS, Job

PATIENCE = 60


def write(job: Job, folder: Path) -> Path:
    import pandas as pd

    folder.mkdir()
    for name, content in job.files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        elif callable(content):
            content(folder / name)
        elif name.endswith(".parquet"):
            pd.DataFrame(content).to_parquet(folder / name)
        else:
            pd.DataFrame(content).to_csv(folder / name, index=False)
    (folder / "model.bayes").write_text(job.text)
    return folder / "model.bayes"


def run_command(model: Path, options: list[str], processor: bool) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "bayesrun", model.name, *options]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, cwd=model.parent, stdout=subprocess.DEVNULL, stderr=errors)
        (timer := threading.Timer(PATIENCE, process.kill)).start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        if status:
            errors.seek(0)
            raise RuntimeError(errors.read().decode()[-600:] or f"not done in {PATIENCE} s")
    return usage.ru_utime + usage.ru_stime if processor else time.perf_counter() - start, usage.ru_maxrss / 1024


def run_python(job: Job, model: Path, processor: bool) -> float:
    clock = time.process_time if processor else time.perf_counter
    gc.collect()  # what earlier jobs left
    start = clock()
    job.call(bayesrun.load(model), model.parent)
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processor-time", action="store_true", help="for a computer that is busy with other work")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the inputs, for profiling")
    options = parser.parse_args()
    print("| job | size | command, s | at 10x | Python, ms | at 10x | growth | peak, MB | at 10x |")
    print("| --- |" + " ---: |" * 8)
    # A child's peak memory starts from its parent's, so a process that stays small starts the commands.
    with multiprocessing.get_context("spawn").Pool(1) as launcher, tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        root.mkdir(parents=True, exist_ok=True)
        for make, name, size, unit in JOBS:
            if options.words and not any(word in name for word in options.words):
                continue
            jobs = [make(n, np.random.default_rng(options.seed)) for n in (size, 10 * size)]
            models = [write(job, root / f"{make.__name__}_{at}") for at, job in enumerate(jobs)]
            runs = [(jobs[at], models[at]) for at in (0, 0, 1)]
            try:
                _, (small, low), (large, high) = [
                    launcher.apply(run_command, (model, job.options, options.processor_time)) for job, model in runs
                ]
            except RuntimeError as error:
                print(f"| {name} | {size:,} {unit} | failed: {' '.join(str(error).split())} |", flush=True)
                continue
            _, short, long = [1000 * run_python(job, model, options.processor_time) for job, model in runs]
            times = f"{small:.2f} | {large:.2f} | {short:,.0f} | {long:,.0f} | {long / short:.1f}"
            print(f"| {name} | {size:,} {unit} | {times} | {low:.0f} | {high:.0f} |", flush=True)


if __name__ == "__main__":
    main()
