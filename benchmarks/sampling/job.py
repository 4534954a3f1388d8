"""What one engine is asked to do with one model, and what it hands back. It needs only NumPy, as peers run it too."""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from posteriors import Data, Posterior

CHAINS, CORES = 4, 2
MODELS = Path(__file__).parent / "models"


class Job(NamedTuple):
    name: str
    posterior: Posterior
    file: Path
    data: Data
    draws: int
    cap: float
    folder: Path

    @property
    def warmup(self) -> int:
        """Half of Stan's and NumPyro's default, which these models do not need."""
        return self.draws // 2


class Run(NamedTuple):
    """Seconds of warm-up and sampling, and each parameter's draws with shape (chains, draws, ...)."""

    seconds: float
    draws: dict[str, Any]


class Outcome(NamedTuple):
    """`cold` is the seconds from starting a process to its first checked answers.

    `exact` names the figures, "cold" or "rate", that come from an exact posterior and not from a Markov chain.
    Only bayesrun has `unplanned` runs, whose time includes planning and writing out the code.
    """

    cold: float
    runs: list[Run]
    exact: tuple[str, ...] = ()
    unplanned: Sequence[Run] = ()


def repeated(first: Run, sample: Callable[[int], Run]) -> list[Run]:
    """A very short run is a noisy one, so it is repeated with other seeds."""
    runs = [first]
    while len(runs) < 5 and sum(run.seconds for run in runs) < 0.4:
        runs.append(sample(len(runs) + 1))
    return runs


def serve(work: Callable[[Job, Callable[[], float]], Outcome]) -> None:
    """Do the job in the working folder. `work` is given a clock that started just before this process did."""
    job, started = pickle.loads(Path("job.pickle").read_bytes()), float(sys.argv[1])
    Path("outcome.pickle").write_bytes(pickle.dumps(work(job, lambda: time.time() - started)))
