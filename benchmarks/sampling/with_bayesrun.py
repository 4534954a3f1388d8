"""`model.draws()`, timed on a model that is compiled already, as the peers' are, and on one just loaded."""

import sys
import time
from functools import partial

from job import CHAINS, CORES, MODELS, Outcome, Run, repeated, serve

import bayesrun


def work(job, clock):
    text = (MODELS / f"{job.name}.bayes").read_text().replace("data d\n", f'data d = "{job.file.name}"\n')
    methods = set()

    def load():
        return bayesrun.loads(text, folder=job.file.parent)

    def sample(seed, model=None):
        """A model keeps its plan and its code. Each seed has its own search, warm-up, chains and checks."""
        model = model or load()
        start = time.perf_counter()
        tree = model.draws(draws=CHAINS * job.draws, seed=seed, threads=CORES, **options)
        seconds = time.perf_counter() - start
        methods.add(tree.posterior.attrs["method"])
        return Run(seconds, {name: tree.posterior[name].values for name in job.posterior.parameters})

    options = {"method": sys.argv[2]} if sys.argv[2:] else {}
    sample(0, compiled := load())
    runs = repeated(sample(1, compiled), partial(sample, model=compiled))
    return Outcome(clock(), runs, ("rate",) if methods == {"forward"} else (), repeated(sample(1), sample))


serve(work)
