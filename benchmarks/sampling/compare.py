"""Sampling beside CmdStan, PyMC with nutpie, NumPyro and JAGS, on ten posteriordb models.

    python benchmarks/sampling/compare.py FOLDER WORK [--models ...] [--engines ...]

FOLDER holds posteriordb's data files. WORK keeps the caches, each run's files and `results.jsonl`, which gains a line
after each run. The tables show all of that file, so a run may be interrupted or done in parts, and `--engines` with no
names only prints them.

Every engine runs four chains on two cores. bayesrun gets each model as a textbook would write it, and no tuning. The
peers get the forms that their manuals advise (non-centred, QR, labels summed out; conjugate forms for JAGS), with the
data prepared outside their time, a dense or low-rank metric where parameters are correlated, and a short warm-up.
Nobody's rows are collapsed into sufficient statistics by hand.

Effective draws are ArviZ's bulk ESS of the slowest parameter. Every engine compiles its model once, outside the
time, and then runs it with new seeds. The time includes warm-up, sampling, and R-hat and ESS: for bayesrun it is the
whole of `model.draws()`, and the peers' draws are put through bayesrun's checks, which are quicker than ArviZ's. A
second table leaves those checks out of the peers' time, and adds planning and writing out the code to bayesrun's.
The time to checked answers runs from starting a process to its summary with R-hat and ESS. Caches then hold what
another model left there, and nothing of this one.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from engines import Bayesrun, CmdStan, Engine, Failure, Jags, NumPyro, PyMC, call, primer
from job import Job
from posteriors import POSTERIORS
from report import DEFAULT, NUTS, START, TITLES, Record, record, report


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--models", nargs="*", choices=[START, *POSTERIORS], default=[START, *POSTERIORS])
    parser.add_argument("--engines", nargs="*", choices=TITLES, default=list(TITLES))
    parser.add_argument("--draws", type=int, default=1000, help="in each chain")
    parser.add_argument("--cap", type=float, default=30, help="seconds for one engine on one model")
    parser.add_argument("--cmdstan", default=os.environ.get("CMDSTAN", "cmdstan"), help="its folder; make reads CXX")
    parser.add_argument("--python", default=sys.executable, help="one that has PyMC, nutpie and NumPyro")
    parser.add_argument("--jags", default="jags")
    return parser.parse_args()


def new_job(name: str, label: str, options: argparse.Namespace) -> Job:
    folder, posterior = options.work / label, POSTERIORS[name]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    data = posterior.data(options.folder)
    return Job(name, posterior, options.folder / posterior.file, data, options.draws, options.cap, folder)


def starting(engine: Bayesrun, job: Job) -> Record:
    """The command with an empty cache, then with only the kernels there, in turn with importing NumPy."""
    (first, _), pairs = engine.command(job, job.folder / "empty"), []
    for number in range(3):
        ours, _ = engine.command(job, shutil.copytree(engine.primed, job.folder / f"cache{number}"))
        pairs.append((ours, call([sys.executable, "-c", "import numpy"], job, time.time() + job.cap)))
    new, numpy = map(statistics.median, zip(*pairs, strict=True))
    return {"first": first, "new": new, "numpy": numpy}


def sampling(engine: Engine, job: Job) -> Record:
    return record(engine.measure(job), job.posterior.parameters)


def keep(results: Path, model: str, engine: str, measure: Callable[[], Record]) -> None:
    try:
        found = measure()
    except Failure as failure:
        found = {"failure": str(failure)}
    with results.open("a") as file:
        print(json.dumps({"model": model, "engine": engine} | found), file=file)
    brief = {name: round(value, 3) if isinstance(value, float) else value for name, value in found.items()}
    print(model, engine, *(f"{k}={v}" for k, v in brief.items() if v and not isinstance(v, list)), file=sys.stderr)


def compare(options: argparse.Namespace, results: Path) -> None:
    available = {
        NUTS: Bayesrun("nuts"),
        DEFAULT: Bayesrun(None),
        "cmdstan": CmdStan(Path(options.cmdstan).resolve()),
        "pymc": PyMC(options.python),
        "numpyro": NumPyro(options.python),
        "jags": Jags(options.jags),
    }
    engines = {name: available[name] for name in options.engines}
    for name, engine in engines.items():
        job = primer(options.work / f"primer-{'bayesrun' if isinstance(engine, Bayesrun) else name}")
        try:
            engine.prime(job)
        except Failure:
            sys.exit(f"{TITLES[name]} does not run: see {job.folder / 'errors.log'}")
    for model in options.models:
        for name, engine in engines.items():
            label = f"{model}-{name}"
            if model != START:
                keep(results, model, name, partial(sampling, engine, new_job(model, label, options)))
            elif isinstance(engine, Bayesrun):
                keep(results, model, name, partial(starting, engine, new_job("eight_schools", label, options)))


def main() -> None:
    options = arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    results = options.work / "results.jsonl"
    results.touch()
    with suppress(KeyboardInterrupt):
        compare(options, results)
    print(report(map(json.loads, results.read_text().splitlines())))


if __name__ == "__main__":
    main()
