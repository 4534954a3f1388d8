"""The options of the command, and those that the `%%bayes` magic shares with it."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from bayesrun.errors import did_you_mean
from bayesrun.version import __version__

_WRONG_USAGE = 2


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", help="use this method for every query that names none")
    add("--seed", type=int, help="for Monte Carlo methods and `learn`; the default is fixed")
    add("--unchecked", action="store_true", help="print Monte Carlo answers even if they fail their checks")
    add("--threads", type=int, metavar="N", help="the default is one for each core")
    add("--cluster", metavar="ADDRESS", help="spread rows, chains and restarts over Dask; `local` starts it here")
    add("--max-memory", metavar="SIZE", help="such as 4G; the default is half of what is available")
    add("--max-time", type=float, metavar="SECONDS", help="give up on answers that would take longer")


def keywords(options: argparse.Namespace) -> dict[str, Any]:
    """Those of the settings that a query takes in Python."""
    return {name: getattr(options, name) for name in ("method", "seed", "unchecked", "threads", "max_time")}


class Parser(argparse.ArgumentParser):
    def options(self, arguments: Sequence[str] | None) -> argparse.Namespace:
        options = self.parse_intermixed_args(arguments)
        if options.compare != bool(options.rivals):
            self.error("--compare needs two files or more" if options.compare else "only --compare takes several files")
        if options.compare and (options.query or options.output or options.save or options.draws):
            self.error("--compare cannot go with --query, --output, --save or --draws")
        if options.report and (options.check or options.plan):
            self.error("--report cannot go with --check or --plan, which give no answers")
        return options

    def refuse(self, message: object) -> NoReturn:
        self.exit(_WRONG_USAGE, f"bayesrun: {message}\n")

    def error(self, message: str) -> NoReturn:
        unknown = message.removeprefix("unrecognized arguments: ")
        hint = unknown != message and did_you_mean(unknown.partition(" ")[0], self._option_string_actions)
        self.refuse(f"{message}\n  hint: {hint or 'see `bayesrun --help`'}")


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise argparse.ArgumentTypeError(f"`{text}` is not NAME=VALUE")
    return name.strip(), value


def command_parser() -> Parser:
    parser = Parser(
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
    pairs: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
    add("--data", **pairs, metavar="NAME=FILE", help="read a data statement's value from a file")
    add("--set", **pairs, metavar="NAME=VALUE", help="replace a data statement's value")
    stage = parser.add_mutually_exclusive_group().add_argument
    stage("--check", action="store_true", help="check the model and its queries, and stop")
    stage("--plan", action="store_true", help="say which method each query would use and why, without running it")
    stage("--steps", action="store_true", help="show the derivation of each answer")
    stage("--compare", action="store_true", help="compare several FILEs of the same data by their evidence and LOO")
    add_settings(parser)
    add("--output", metavar="FILE", help="write the rows of `given each` or `sample` as CSV, TSV, Parquet or FOLDER/")
    add("--save", metavar="FILE", help="write the network in the format of the extension, or as .bayes or .dot")
    add("--draws", metavar="FILE", help="write posterior draws as NetCDF, for ArviZ")
    add("--report", metavar="FILE", help="write one self-contained HTML page, with pictures")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser
