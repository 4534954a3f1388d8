"""The command's front door."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from bayesrun import __version__
from bayesrun.errors import BayesError, DataError, WithheldError, did_you_mean
from bayesrun.limits import Budget, interruptible, memory_size

if TYPE_CHECKING:
    from bayesrun.backends.trace import Trace
    from bayesrun.evaluator import Evaluator
    from bayesrun.model.inputs import DataValue
    from bayesrun.output.page import Page
    from bayesrun.output.report import Report
    from bayesrun.posteriors.base import Settings
    from bayesrun.queries.answer import Answer
    from bayesrun.queries.statement import Query
    from bayesrun.syntax import nodes as ast

ANSWERED, FAULT, USAGE, WITHHELD, INTERRUPTED, CLOSED_PIPE = 0, 1, 2, 3, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = (
            did_you_mean(message.rpartition(": ")[2].split(" ")[0], self._option_string_actions)
            if "unrecognized" in message
            else None
        )
        self.exit(USAGE, f"bayesrun: {message}\n  hint: {hint or 'see `bayesrun --help`'}\n")


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise argparse.ArgumentTypeError(f"`{text}` is not NAME=VALUE")
    return name.strip(), value


def _parser() -> _Parser:
    parser = _Parser(
        prog="bayesrun",
        usage="%(prog)s FILE [-q QUERY] [options]",
        description="Answer the queries of a .bayes file, or queries about a network, exactly wherever possible.",
        epilog="exit status: 0 answered, 1 a fault in the model or data, 2 wrong usage, 3 an answer was withheld",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a .bayes file; a network (.bif .xml .net .xdsl .uai); or - for standard input")
    add("rivals", metavar="FILE", nargs="*", default=[], help=argparse.SUPPRESS)
    add("-q", "--query", action="append", default=[], help="ask this in place of the file's queries; may be repeated")
    add("--json", action="store_true", help="print the answers, notes and errors as JSON")
    add(
        "--data",
        action="append",
        default=[],
        type=_pair,
        metavar="NAME=FILE",
        help="read a data statement's value from a file",
    )
    add("--set", action="append", default=[], type=_pair, metavar="NAME=VALUE", help="replace a data statement's value")
    stage = parser.add_mutually_exclusive_group().add_argument
    stage("--check", action="store_true", help="check the model and its queries, and stop")
    stage("--plan", action="store_true", help="say which method each query would use and why, without running it")
    stage("--steps", action="store_true", help="show the derivation of each answer")
    stage("--compare", action="store_true", help="compare several FILEs of the same data by their evidence and LOO")
    add("--method", help="use this method for every query that names none")
    add("--seed", type=int, help="for Monte Carlo methods and `learn`; the default is fixed")
    add("--unchecked", action="store_true", help="print Monte Carlo answers even if they fail their checks")
    add("--threads", type=int, metavar="N", help="the default is one for each core")
    add("--cluster", metavar="ADDRESS", help="spread rows, chains and restarts over Dask; `local` starts it here")
    add("--max-memory", metavar="SIZE", help="such as 4G; the default is half of what is available")
    add("--max-time", type=float, metavar="SECONDS", help="give up on answers that would take longer")
    add("--output", metavar="FILE", help="write the rows of `given each` or `sample` as CSV, TSV, Parquet or FOLDER/")
    add("--save", metavar="FILE", help="write the network in the format of the extension, or as .bayes or .dot")
    add("--draws", metavar="FILE", help="write posterior draws as NetCDF, for ArviZ")
    add("--report", metavar="FILE", help="write one self-contained HTML page, with pictures")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with interruptible():
            try:
                return _command(arguments)
            finally:
                sys.stdout.flush()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        with suppress(OSError):  # or Python would try the same write again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return CLOSED_PIPE
        print(f"bayesrun: {error}", file=sys.stderr)
        return FAULT


def _command(arguments: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.compare != bool(options.rivals):
        parser.error("--compare needs two files or more" if options.compare else "only --compare takes several files")
    if options.compare and (options.query or options.output or options.save or options.draws):
        parser.error("--compare cannot go with --query, --output, --save or --draws")
    if options.report and (options.check or options.plan):
        parser.error("--report cannot go with --check or --plan, which give no answers")
    if arguments is None:  # The process is ours, and searching a large model for cycles would double its time.
        gc.set_threshold(50_000, 20, 100)
        if not (options.cluster or options.report or options.draws):  # whose libraries need the last collection
            atexit.register(gc.freeze)
    # Work is spread by our own threads, and starting BLAS's takes longer than most runs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from bayesrun.output.report import JsonReport, TextReport

    report = JsonReport() if options.json else TextReport()
    try:
        settings = _settings(options, report)
    except BayesError as error:
        parser.exit(USAGE, f"bayesrun: {error}\n")
    with report:
        try:
            if options.cluster is not None:
                from bayesrun.cluster.connection import with_cluster

                settings = settings._replace(budget=with_cluster(settings.budget, options.cluster))
            with settings.budget.in_force():
                (_with_page if options.report else _work)(options, settings, report)
        except BayesError as error:
            report.fault(error)
    if all(isinstance(fault, WithheldError) for fault in report.faults):
        return WITHHELD if report.faults else ANSWERED
    return FAULT


def _settings(options: argparse.Namespace, report: Report) -> Settings:
    from bayesrun.posteriors.base import Settings
    from bayesrun.queries.statement import with_options

    budget = Budget() if options.max_memory is None else Budget(memory_size(options.max_memory))
    budget = budget.limited(options.threads, options.max_time)._replace(progress=report.progress)
    return with_options(
        Settings(unchecked=options.unchecked, budget=budget), {"method": options.method, "seed": options.seed}
    )


def _work(options: argparse.Namespace, settings: Settings, report: Report, page: Page | None = None) -> None:
    (_compare if options.compare else _run)(options, settings, report, page)


def _with_page(options: argparse.Namespace, settings: Settings, report: Report) -> None:
    """The page is written whatever happens, so that an earlier one is never taken for this run's."""
    from bayesrun.output.page import Page

    page = Page(options.report, [options.file, *options.rivals], settings, supplied=dict(options.data))
    try:
        _work(options, settings, report, page)
    except BayesError as error:
        report.fault(error)
        page.fault(error)
    page.write()
    report.wrote(options.report)


def _run(options: argparse.Namespace, settings: Settings, report: Report, page: Page | None) -> None:
    from bayesrun.backends.trace import Trace

    for target in filter(None, (options.save, options.output, options.draws)):
        if os.path.realpath(target) == os.path.realpath(options.file):
            raise DataError(f"writing `{target}` would replace the model itself", hint="give another name")
    evaluator = _load(options.file, options, settings)
    if page:
        page.models.append(evaluator)
    only_writes = (options.save or options.draws or options.check) and not evaluator.declarations.queries
    queries = evaluator.lower(_parsed(options.query)) if options.query else [] if only_writes else evaluator.queries
    report.notes(evaluator.model.notes)
    if options.check:
        report.checked(options.file, len(evaluator.model.variables), len(queries))
        return
    if options.output and sum(query.gives_rows for query in queries) != 1:
        raise DataError(
            "--output takes the rows of exactly one query", hint="that is a query with `given each`, or `sample(n)`"
        )
    for query in queries:
        trace = Trace(plan_only=options.plan) if options.plan or options.steps else None
        try:
            answered = _answer(evaluator, query, settings, trace, options.output)
        except BayesError as error:
            report.fault(error)
            if page:
                page.fault(error, query)
        else:
            report.answer(*answered)
            if page:
                page.answer(*answered)
    if options.save and not options.plan:
        evaluator.save(options.save)
        report.notes(["the saved network does not hold what `observe` says"] * bool(evaluator.model.observed))
        report.wrote(options.save)
    if options.draws and not options.plan:
        evaluator.write_draws(options.draws, settings)
        report.wrote(options.draws)


def _compare(options: argparse.Namespace, settings: Settings, report: Report, page: Page | None) -> None:
    from bayesrun.queries.comparison import compare

    models = {file: _load(file, options, settings) for file in (options.file, *options.rivals)}
    report.answer(answer := compare({file: own.planner for file, own in models.items()}, settings), None)
    if page:
        page.models += models.values()
        page.answer(answer)


def _answer(
    evaluator: Evaluator, query: Query, settings: Settings, trace: Trace | None, output: str | None
) -> tuple[Answer, str | None]:
    """With the file that its rows went to, if they did."""
    from bayesrun.queries.rows.sinks import file_sink

    output = output if query.gives_rows else None
    return evaluator.answer(query, settings, trace=trace, sink=file_sink(output) if output else None), output


def _parsed(texts: Sequence[str]) -> list[ast.Query]:
    from bayesrun.syntax.parser import parse_query

    return [parse_query(text, "<query>") for text in texts]


def _load(file: str, options: argparse.Namespace, settings: Settings) -> Evaluator:
    from pathlib import Path

    from bayesrun.evaluator import Evaluator
    from bayesrun.formats.files import FileLoader, read_data, read_declarations, read_standard_input
    from bayesrun.model.declarations import Declarations

    path = Path(file)
    root = read_standard_input() if file == "-" else read_declarations(path)
    data: dict[str, DataValue | ast.Expression] = {name: read_data(own) for name, own in options.data}
    if options.set:
        from bayesrun.syntax.parser import parse_expression

        data.update({name: parse_expression(text, f"--set {name}") for name, text in options.set})
    declarations = Declarations(root, FileLoader(path.parent), os.path.realpath(path))
    return Evaluator(declarations, data, settings.budget, settings.seed)
