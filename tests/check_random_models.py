"""Check bayesrun against an oracle on random models. Each seed is one model; `--show` prints it."""

import argparse
import sys
from collections import Counter

import numpy as np
from random_models.checking import Checker, case_of, kind_of


def _table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _report(checker):
    rows = []
    for kind, count in checker.models.items():
        own = {key[1:]: count for key, count in sorted(checker.answers.items()) if key[0] == kind}
        lists = [
            ", ".join(f"{m} {n}" for (m, chosen), n in own.items() if chosen == wanted) for wanted in (True, False)
        ]
        seconds = ", ".join(f"{key[1]} {spent:.1f}" for key, spent in checker.seconds.most_common() if key[0] == kind)
        rows.append([kind, count, *lists, seconds])
    _table(["kind", "models", "answers by default", "other answers", "CPU seconds"], rows)
    _table(["method", "outcome", "queries"], [[*key, count] for key, count in sorted(checker.unanswered.items())])
    faults = Counter(kind for kind, _ in {(fault.kind, fault.seed) for fault in checker.faults})
    _table(["fault", "models"], faults.most_common() or [["none", 0]])
    if scores := checker.scores:
        beyond = ", ".join(f"{np.mean(np.greater(scores, z)):.2%} beyond {z}" for z in (2, 3, 4))
        print(f"Of {len(scores):,} Monte Carlo numbers, {beyond} standard errors (Normal: 4.55%, 0.27%, 0.01%).")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", help="such as 17, or 0:10000 for a range without its end")
    parser.add_argument("--kinds", nargs="+", help="only these kinds of model")
    parser.add_argument("--chains-every", type=int, default=1, metavar="N", help="run NUTS and Gibbs on one model in N")
    parser.add_argument("--show", action="store_true", help="print each model, its rewording and its true answers")
    options = parser.parse_args()
    checker = Checker(options.chains_every)
    for first, _, end in (text.partition(":") for text in options.seeds):
        for seed in range(int(first), int(end or int(first) + 1)):
            if options.kinds and kind_of(seed).__name__ not in options.kinds:
                continue
            for rng in (None, np.random.default_rng(seed)) if options.show else ():
                text, queries, _ = (case := case_of(seed)).written(rng)
                print(
                    text,
                    *(f"query {q}  # {own.truth}" for q, own in zip(queries, case.queries, strict=True)),
                    "",
                    sep="\n",
                )
            for fault in checker.check(seed):
                print(
                    f"{fault.kind}: {kind_of(seed).__name__} {seed}, {fault.method}, {fault.query}: {fault.detail}",
                    flush=True,
                )
    _report(checker)
    return bool(checker.faults)


if __name__ == "__main__":
    sys.exit(main())
