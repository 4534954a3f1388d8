"""The front door in IPython and Jupyter: the `%%bayes` cell magic, which `%load_ext bayesrun` adds."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bayesrun.answers import Answer, Answers
from bayesrun.api import Model, read_model
from bayesrun.arguments import add_settings, keywords
from bayesrun.errors import BayesError, DataError, ModelError, did_you_mean, located, raise_all
from bayesrun.formats.files import FileLoader
from bayesrun.formats.values import from_python
from bayesrun.model.declarations import Declarations
from bayesrun.output.blocks import unstyled
from bayesrun.output.text import fault_lines
from bayesrun.syntax import nodes as ast
from bayesrun.syntax.parser import parse


class CellError(BayesError):
    """Stops the notebook, as any error does, but IPython shows the located messages in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [unstyled(line) for fault in self.faults for line in fault_lines(fault)]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ModelError(f"%%bayes: {message}", hint="`%%bayes?` lists the options")


def _name(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"`{text}` is not a Python name")
    return text


def _pair(text: str) -> tuple[str, str]:
    name, _, variable = text.partition("=")
    return name, _name(variable or name)


def _options(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("answers", nargs="?")
    parser.add_argument("--model", type=_name)
    parser.add_argument("--data", action="append", default=[], type=_pair)
    parser.add_argument("--quiet", action="store_true")
    parser.add_argument("--draws", type=int)
    add_settings(parser)
    try:
        options = parser.parse_args(shlex.split(line, comments=True))
        _name(options.answers or "_")  # last, since the value of a misspelt option would be taken for it
    except (ValueError, argparse.ArgumentTypeError) as error:
        parser.error(str(error)[0].lower() + str(error)[1:])
    return options


def register(shell: Any) -> None:
    def bayes(line: str, cell: str) -> None:
        """Answer the queries of the cell. A `data y` with no value takes the notebook's variable `y`.

        %%bayes [ANSWERS] [--model MODEL] [options]

        ANSWERS, --model MODEL   keep the answers, or the model, in a variable of this name
        --data NAME=VARIABLE     give a `data` statement this variable's value
        --cluster ADDRESS        an address, `local`, or the name of a variable that holds a Dask Client
        --quiet                  show nothing but faults
        --method M, --draws N, --seed N, --unchecked, --threads N, --max-time SECONDS, --max-memory SIZE
        """
        try:
            _run(_options(line), cell, shell.user_ns)
        except BayesError as error:
            name = error.span.text if error.span and error.message.endswith("is not declared") else ""
            hint = f"add the line `data {name}`, for the notebook's variable" if name in shell.user_ns else error.hint
            shown = CellError(error.message, error.span, hint)
            shown.others = error.others
            raise shown from None

    shell.register_magic_function(bayes, "cell")


def _run(options: argparse.Namespace, cell: str, variables: dict[str, Any]) -> None:
    from IPython.display import display

    # Later cells must not take the results of an earlier run for this one's.
    variables.update(dict.fromkeys(filter(None, (options.answers, options.model))))
    # Lines are counted as the editor counts them, from the one that has `%%bayes`.
    declarations = Declarations(parse("\n" + cell, "<cell>"), FileLoader(Path.cwd()))
    data = _data(declarations, options.data, variables)
    cluster = options.cluster if options.cluster == "local" else variables.get(options.cluster, options.cluster)
    model = read_model(lambda: declarations, data, options.max_memory, cluster)
    shown: Model | Answers = model
    faults: list[BayesError] = []
    if options.model:
        variables[options.model] = model
    if declarations.queries or options.answers or not options.model:
        attempts = list(model.attempts(draws=options.draws, **keywords(options)))
        faults = [attempt for attempt in attempts if isinstance(attempt, BayesError)]
        shown = Answers([attempt for attempt in attempts if isinstance(attempt, Answer)], model.notes)
        if options.answers and not faults:
            variables[options.answers] = shown
    if shown and not options.quiet:
        display(shown)  # type: ignore[no-untyped-call]
    raise_all(faults)


def _data(declarations: Declarations, pairs: Sequence[tuple[str, str]], variables: dict[str, Any]) -> dict[str, Any]:
    """A value that is written in the cell is replaced only on request."""
    statements = {own.name.name: own for own in declarations.statements if isinstance(own, ast.Data)}
    sources = {name: name for name, own in statements.items() if own.value is None} | dict(pairs)
    data, faults = {}, []
    for name, variable in sources.items():
        try:
            with located(statements[name].name.span if name in statements else None):
                if variable not in variables:
                    otherwise = f"set it in an earlier cell, or add `--data {name}=VARIABLE`"
                    hint = did_you_mean(variable, variables) or otherwise
                    raise DataError(f"the notebook has no variable `{variable}`", hint=hint)
                data[name] = from_python(variables[variable], name)
        except BayesError as error:
            faults.append(error)
    raise_all(faults)
    return data
