"""Show a run of the command as it goes: as text for a person, or as JSON."""

from __future__ import annotations

import codecs
import io
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from bayesrun.errors import BayesError
from bayesrun.evaluator import Request, Transcript, evaluate
from bayesrun.output.blocks import Line, printable, unstyled
from bayesrun.output.text import answer_lines, fault_lines, note_line
from bayesrun.posteriors.base import Settings
from bayesrun.queries.options import on_cluster
from bayesrun.queries.reply import Failure, Reply

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.5  # seconds before a progress bar appears
_STAND_INS = dict(zip("█▉▊▋▌▍▎▏▇▆▅▄▃▂▁×", "#####   ##::.._x", strict=True)) | {"±": "+-", "⊥": "_||_", "φ": "phi"}


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """For characters that the terminal lacks. Those of names are escaped, so that names stay distinct."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_STAND_INS.get(character) or ascii(character)[1:-1] for character in lacking), error.end


class Console(Transcript):
    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._started = time.monotonic()

    def run(self, request: Request, settings: Settings, report: str | None) -> None:
        """The page of `report` is written whatever happens, so that an earlier one is never taken for this run's."""
        with self._showing_faults():
            if not report:
                self._evaluate(request, settings)
                return
            from bayesrun.output.html.page import Page

            page = Page(report, [request.file, *request.rivals], settings, supplied=dict(request.data))
            self._evaluate(request, settings)
            page.write(self.models, self.outcomes)
            self.wrote(report)

    def _evaluate(self, request: Request, settings: Settings) -> None:
        with self._showing_faults(), (budget := on_cluster(settings.budget, request.cluster)).in_force():
            evaluate(request, settings._replace(budget=budget), self)

    @contextmanager
    def _showing_faults(self) -> Iterator[None]:
        try:
            yield
        except BayesError as error:
            self.found(Failure(error))
        finally:
            self._clear_progress()

    def progress(self, task: str, done: int, total: int | None) -> None:
        if self._bar is None:
            if time.monotonic() - self._started < _PATIENCE or not sys.stderr.isatty():
                return
            from rich.console import Console as Terminal
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            columns = "{task.description}", BarColumn(), "{task.completed:,}", TimeElapsedColumn()
            self._bar = Progress(*columns, console=Terminal(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(task, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=task, completed=done, total=total)

    def _clear_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar, self._started = None, time.monotonic()


class JsonConsole(Console):
    def run(self, request: Request, settings: Settings, report: str | None) -> None:
        import json

        super().run(request, settings, report)
        answers = [outcome.to_json() for outcome in self.outcomes if isinstance(outcome, Reply)]
        whole = {"answers": answers, "notes": self.notes, "errors": [fault.to_json() for fault in self.faults]}
        print(json.dumps(whole, allow_nan=False, check_circular=False))

    def found(self, outcome: Reply | Failure) -> None:
        super().found(outcome)
        if isinstance(outcome, Reply):
            self.noted(f"line {outcome.line}: {note}" for note in outcome.notes)
            if outcome.written_to:
                self.wrote(outcome.written_to)


class TextConsole(Console):
    """In colour on a terminal, and plain anywhere else."""

    def __init__(self) -> None:
        super().__init__()
        self._blank_line_due = False
        codecs.register_error("bayesrun", _in_ascii)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="bayesrun")

    def _print(self, lines: Sequence[Line], stream: TextIO) -> None:
        self._clear_progress()
        lines = [[], *lines] if self._blank_line_due else lines
        self._blank_line_due = True
        if not stream.isatty():
            stream.write("".join([unstyled(line).rstrip() + "\n" for line in lines]))
            stream.flush()
            return
        from rich.console import Console as Terminal
        from rich.text import Text

        styled = (Text.assemble(*((printable(text), style) for text, style in line)) for line in lines)
        Terminal(file=stream, soft_wrap=True).print(Text("\n").join(styled))

    def noted(self, notes: Iterable[str]) -> None:
        if lines := list(map(note_line, notes)):
            self._print(lines, sys.stdout)

    def found(self, outcome: Reply | Failure) -> None:
        shown = len(self.faults)
        super().found(outcome)
        for fault in self.faults[shown:]:
            self._print(fault_lines(fault), sys.stderr)
        if isinstance(outcome, Reply):
            self._print(answer_lines(outcome), sys.stdout)

    def checked(self, file: str, variables: int, queries: int) -> None:
        counts = f"{variables} variable{'s' * (variables != 1)}, {queries} quer{'y' if queries == 1 else 'ies'}"
        self._print([[(f"{file}: no faults found ({counts})", "")]], sys.stdout)

    def wrote(self, path: str) -> None:
        self._print([[(f"wrote {path}", "")]], sys.stdout)
