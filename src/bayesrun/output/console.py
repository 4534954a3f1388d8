"""Show a run of the command as it goes: as text for a person, or as JSON."""

from __future__ import annotations

import codecs
import io
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from bayesrun.errors import BayesError
from bayesrun.evaluator import Evaluator, Request, evaluate
from bayesrun.output.blocks import Line, printable, unstyled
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


class Console(ABC):
    def __init__(self) -> None:
        self.faults: list[BayesError] = []
        self._models: list[Evaluator] = []
        self._outcomes: list[Reply | Failure] = []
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
            page.write(self._models, self._outcomes)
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

    def loaded(self, evaluator: Evaluator) -> None:
        self._models.append(evaluator)

    def found(self, outcome: Reply | Failure) -> None:
        """A cause that stops several queries is shown once."""
        self._outcomes.append(outcome)
        if isinstance(outcome, Reply):
            self._show_answer(outcome)
            return
        for fault in outcome.error.faults:
            if not any((fault.message, fault.span) == (known.message, known.span) for known in self.faults):
                self.faults.append(fault)
                self._show_fault(fault)

    @abstractmethod
    def _show_answer(self, answer: Reply) -> None: ...

    @abstractmethod
    def _show_fault(self, fault: BayesError) -> None: ...

    @abstractmethod
    def notes(self, notes: Iterable[str]) -> None: ...

    @abstractmethod
    def checked(self, file: str, variables: int, queries: int) -> None: ...

    @abstractmethod
    def wrote(self, path: str) -> None: ...


class JsonConsole(Console):
    def __init__(self) -> None:
        super().__init__()
        self._answers: list[dict[str, Any]] = []
        self._notes: list[str] = []

    def run(self, request: Request, settings: Settings, report: str | None) -> None:
        import json

        super().run(request, settings, report)
        whole = {"answers": self._answers, "notes": self._notes, "errors": [fault.to_json() for fault in self.faults]}
        print(json.dumps(whole, allow_nan=False, check_circular=False))

    def _show_fault(self, fault: BayesError) -> None:
        pass

    def notes(self, notes: Iterable[str]) -> None:
        self._notes += notes

    def _show_answer(self, answer: Reply) -> None:
        self._answers.append(entry := answer.to_json())
        if answer.trace is not None:
            entry["plan"] = [choice._asdict() for choice in answer.trace.choices]
            entry["steps"] = answer.trace.steps
        self._notes += [f"line {answer.line}: {note}" for note in answer.notes]
        if answer.written_to:
            self.wrote(answer.written_to)

    def checked(self, file: str, variables: int, queries: int) -> None:
        pass

    def wrote(self, path: str) -> None:
        self._notes.append(f"wrote {path}")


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

    def _show_fault(self, fault: BayesError) -> None:
        from bayesrun.output.text import fault_lines

        self._print(fault_lines(fault), sys.stderr)

    def notes(self, notes: Iterable[str]) -> None:
        from bayesrun.output.text import note_line

        if lines := [note_line(note) for note in notes]:
            self._print(lines, sys.stdout)

    def _show_answer(self, answer: Reply) -> None:
        from bayesrun.output.text import answer_lines

        self._print(answer_lines(answer), sys.stdout)

    def checked(self, file: str, variables: int, queries: int) -> None:
        counts = f"{variables} variable{'s' * (variables != 1)}, {queries} quer{'y' if queries == 1 else 'ies'}"
        self._print([[(f"{file}: no faults found ({counts})", "")]], sys.stdout)

    def wrote(self, path: str) -> None:
        self._print([[(f"wrote {path}", "")]], sys.stdout)
