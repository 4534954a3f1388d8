"""The command's front door. It imports nothing until it can catch Ctrl-C."""

import os
import sys

ANSWERED, FAULT, WITHHELD, INTERRUPTED, CLOSED_PIPE = 0, 1, 3, 130, 141


def main(arguments: list[str] | None = None) -> int:
    try:
        from bayesrun.limits import interruptible

        with interruptible():
            try:
                return _command(arguments)
            finally:
                sys.stdout.flush()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        from contextlib import suppress

        with suppress(OSError):  # or Python would try the same write again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return CLOSED_PIPE
        print(f"bayesrun: {error}", file=sys.stderr)
        return FAULT


def _command(arguments: list[str] | None) -> int:
    from bayesrun.arguments import command_parser, keywords

    options = (parser := command_parser()).options(arguments)
    if arguments is None:
        _spare_the_collector(also_at_exit=not (options.cluster or options.report or options.draws))
    # Work is spread by our own threads, and starting BLAS's takes longer than most runs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from bayesrun.errors import BayesError, WithheldError
    from bayesrun.evaluator import Request
    from bayesrun.output.console import JsonConsole, TextConsole
    from bayesrun.queries.options import budget_of, settings_of

    console = JsonConsole() if options.json else TextConsole()
    try:
        settings = settings_of(budget_of(options.max_memory)._replace(progress=console.progress), **keywords(options))
    except BayesError as error:
        parser.refuse(error)
    console.run(Request(*(getattr(options, name) for name in Request._fields)), settings, options.report)
    if all(isinstance(fault, WithheldError) for fault in console.faults):
        return WITHHELD if console.faults else ANSWERED
    return FAULT


def _spare_the_collector(also_at_exit: bool) -> None:
    """For a process that is ours: searching a large model for cycles would double its time.

    Dask, Matplotlib and NetCDF need the last collection.
    """
    import atexit
    import gc

    gc.set_threshold(50_000, 20, 100)
    if also_at_exit:
        atexit.register(gc.freeze)
