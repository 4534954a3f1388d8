"""The report: one HTML page that holds everything it shows, and has no script."""

from __future__ import annotations

import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bayesrun.errors import DataError, Source, listing
from bayesrun.evaluator import Evaluator
from bayesrun.formats.disk import atomic_write, extension
from bayesrun.model.conditions import NO_CONDITIONS, Conditions
from bayesrun.output.bodies import standing
from bayesrun.output.charts import canvas
from bayesrun.output.charts.graph import Graph
from bayesrun.output.charts.style import WIDTH, Chart, Picture
from bayesrun.output.html.listing import lede, source_html
from bayesrun.output.html.markup import answer_html, block_html, fault_html, notes_html, prose, styles, text, verdict
from bayesrun.output.pictures.answers import pictures_of
from bayesrun.output.pictures.chains import diagnosis
from bayesrun.output.pictures.overview import in_words, overview
from bayesrun.output.pictures.predictions import checks
from bayesrun.planner.situation import Situation
from bayesrun.posteriors.base import Settings
from bayesrun.queries.question import Context
from bayesrun.queries.reply import Failure, Reply
from bayesrun.syntax import nodes as ast
from bayesrun.version import __version__

_MOST_ENTRIES, _MOST_PICTURED = 2000, 40
# In points: graphs too wide to read whole on a phone and at a desk, and the most that is legible on a printed sheet.
_WIDTHS, _SHEET, _MOST_SHEETS = {"wide": 340, "vast": 1050}, (800, 1000), 16
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_RANKS = "Chains that agree have flat rank plots, R-hat below 1.01, and effective sample sizes (ESS) of 400 or more."
_CHECKS = (
    "The data, beside replicates of them drawn from the fitted model. Data that often fall outside the range of the "
    "replicates are a sign of misfit. The same data were used for the fit, so agreement is weak evidence."
)


class Page:
    """It is made before a run, so that one which cannot be written is refused at once."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        files: Sequence[str],
        settings: Settings,
        given: Conditions = NO_CONDITIONS,
        supplied: Mapping[str, str] | None = None,
    ) -> None:
        """`supplied` has the files that replace some of the data."""
        canvas.require_extra()
        if extension(Path(path)) not in (".html", ".htm", ""):  # or a slip could replace a model or its data
            raise DataError(f"a report is an HTML page, so it cannot be called `{path}`", hint="end its name in .html")
        self._path, self._settings, self._given, self._supplied = path, settings, given, supplied or {}
        self._files = ["Report" if file in ("-", "<text>", "") else Path(file).name for file in files]
        self._charts, self._chains_shown = itertools.count(1), False

    def write(self, models: Sequence[Evaluator], outcomes: Sequence[Reply | Failure]) -> None:
        self._models, self._outcomes = models, outcomes
        self._answers = [own for own in outcomes if isinstance(own, Reply)]
        self._errors = [own.error for own in outcomes if isinstance(own, Failure)]
        with self._settings.budget.in_force():
            page = self._html()
        with atomic_write(self._path) as stream:
            stream.write(page.encode())

    def _html(self) -> str:
        sources, title = self._sources(), " and ".join(self._files)
        entries = "".join(self._entry(entry, at < _MOST_PICTURED) for at, entry in enumerate(self._outcomes))
        if len(self._outcomes) > _MOST_PICTURED:
            entries += f"<p class=gap>Only the first {_MOST_PICTURED} answers have pictures.</p>"
        parts = [self._model(name, evaluator) for name, evaluator in zip(self._files, self._models, strict=False)]
        graphs, checked, wholes = ("".join(part[at] for part in parts) for at in range(3))
        explained = f"<p class=explained>{_CHECKS}</p>" * ("<svg" in checked)
        compared = len(self._files) > 1
        sections = {
            "Model": graphs * (not compared),
            "Answers": entries,
            "Models": graphs * compared,
            "Predictive checks": checked and f"{explained}<div class=gallery>{checked}</div>",
            "The whole network": wholes,
            "Source": "".join(map(source_html, sources)),
        }
        about = lede(sources[0]) if sources and not compared else ""
        return "\n".join(
            [
                '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
                f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
                '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">',
                f"<title>{text(title)}</title><style>{styles('answers.css')}{styles('page.css')}</style></head>",
                f"<body class=bayesrun><h1>{text(title)}</h1>",
                f"<p class=lede>{prose(about)}</p>" * bool(about),
                f"<p class=facts>{' · '.join(map(prose, self._facts()))}</p>",
                *self._alarms(),
                *(notes_html(evaluator.model.notes) for evaluator in self._models),
                *(f"<section><h2>{heading}</h2>{body}</section>" for heading, body in sections.items() if body),
                "</body></html>\n",
            ]
        )

    def _facts(self) -> Iterator[str]:
        kinds = Counter(standing(answer).rpartition(", ")[2] for answer in self._answers)
        if count := kinds.total():
            each = (f"{own} {kind}" if len(kinds) > 1 else "all " * (count > 1) + kind for kind, own in kinds.items())
            yield f"{count} answer{'s' * (count > 1)}, {listing(each)}"
        if self._settings.method:
            yield f"method `{self._settings.method}`"
        replaced: Mapping[str, object] = next((evaluator.data for evaluator in self._models), {})
        for name, value in replaced.items():
            if isinstance(value, ast.Expression):
                yield f"`{name}` set to `{value.span.text}`"
            else:
                yield (
                    f"`{name}` from `{Path(file).name}`"
                    if (file := self._supplied.get(name))
                    else f"`{name}` from Python"
                )
        if self._given:
            yield f"given {in_words(self._given)}"
        yield from (f"seed {self._settings.seed}", f"bayesrun {__version__}")

    def _alarms(self) -> Iterator[str]:
        failed = Counter(map(verdict, self._errors))
        if count := failed["withheld"]:
            what = f"{count} answers were withheld, because they" if count > 1 else "An answer was withheld, because it"
            yield f"<p class=alarm>{what} did not pass the checks.</p>"
        if count := failed["error"]:
            yield f"<p class=alarm>This run had {'an error' if count == 1 else f'{count} errors'}, shown below.</p>"
        if self._settings.unchecked:
            yield "<p class=alarm>Checks were turned off: Monte Carlo answers are shown even if they failed them.</p>"

    def _sources(self) -> list[Source]:
        """The model's own file first. One that could not be read is known only through its faults."""
        spans = []
        for evaluator in self._models:
            spans += [evaluator.declarations.span, *(own.span for own in evaluator.declarations.statements)]
        if len(self._models) < len(self._files):
            spans += [fault.span for error in self._errors for fault in error.faults]
        found = {span.source.name: span.source for span in spans if span}
        programs = (".bayes", ".bayes.gz", "<text>", "<stdin>")
        return [source for name, source in found.items() if name.lower().endswith(programs)]

    def _entry(self, answer: Reply | Failure, pictured: bool) -> str:
        if isinstance(answer, Failure):
            words = answer.node.span.text.removeprefix("query").split() if answer.node else ["The run stopped"]
            return fault_html(" ".join(words), answer.error)
        pictures, chains = "", ""
        if pictured:
            pictures = self._gallery(pictures_of(answer))
            if found := diagnosis(answer):
                table = "".join(map(block_html, found.blocks))
                body = f"<div class=figures>{table}<p class=explained>{_RANKS}</p></div>{self._gallery(found.pictures)}"
                # One answer's chains are much like the next's, so only the first and any in doubt start open.
                opened, self._chains_shown = " open" * (not self._chains_shown or not found.sound), True
                summary = f"<summary>Sampling: {found.verdict}</summary>"
                chains = f"<details class=chains{opened}>{summary}<div class=body>{body}</div></details>"
        return answer_html(answer, _MOST_ENTRIES, pictures, chains)

    def _model(self, name: str, evaluator: Evaluator) -> tuple[str, str, str]:
        """Its graph, its checks, and the whole of it if the graph is only a part."""
        context = Context(evaluator.planner, self._settings, Situation(self._given))
        heading = f"<h4>{text(name)}</h4>" * (len(self._files) > 1)
        whose = f"`{name}`. " * (len(self._files) > 1)
        checked = self._gallery([own._replace(caption=whose + own.caption) for own in checks(context, self._answers)])
        first, *rest = map(self._graph, overview(context, self._answers))
        return first and heading + first, checked, "".join(rest)

    def _svg(self, chart: Chart, size: tuple[float, float]) -> tuple[str, str]:
        """The element, and the id of what is in it."""
        name, label = f"chart{next(self._charts)}", text(f"{type(chart).__name__} of {chart.name}")
        box, inside = f"0 0 {72 * size[0]:.1f} {72 * size[1]:.1f}", canvas.svg(chart, size, name)
        return f'<svg viewBox="{box}" role="img" aria-label="{label}"><g id="{name}">{inside}</g></svg>', name

    def _gallery(self, pictures: Sequence[Picture]) -> str:
        """A broad chart is drawn a second time, for narrow screens."""
        figures, gaps = [], []
        for chart, caption in pictures:
            if chart is None:
                gaps.append(f"<p class=gap>{prose(caption)}</p>")
                continue
            sizes = dict.fromkeys([chart.size, (WIDTH, chart.size[1])])
            drawn = "".join(self._svg(chart, size)[0] for size in sizes)
            figures.append(f"<figure{' class=broad' * (len(sizes) > 1)}>{drawn}{_caption(caption)}</figure>")
        return "".join([*figures, *gaps])

    def _graph(self, picture: Picture) -> str:
        graph, caption = picture
        if not isinstance(graph, Graph):
            return f"<p class=gap>{prose(caption)}</p>" * bool(caption)
        (element, name), (width, height) = self._svg(graph, graph.size), (72 * side for side in graph.size)
        kind = " ".join(kind for kind, least in _WIDTHS.items() if width > least) + " tall" * graph.compact
        return (
            f'<figure class="graph {kind}" style="--width:{width * 4 / 3:.0f}px">'
            f"<label><input type=checkbox> Show at full size</label>"
            f"<div class=pane>{element}</div>{_caption(caption)}</figure>{''.join(_sheets(name, width, height))}"
        )


def _caption(words: str) -> str:
    return f"<figcaption>{prose(words)}</figcaption>" * bool(words)


def _sheets(name: str, width: float, height: float) -> Iterator[str]:
    """For print only: a graph that would be too small on one sheet, again in parts that overlap a little."""
    across, down = (math.ceil(side / most / 1.2) for side, most in zip((width, height), _SHEET, strict=True))
    if 1 < across * down <= _MOST_SHEETS:
        for row, column in itertools.product(range(down), range(across)):
            wide, high = width / across, height / down
            box = f"{column * wide - 30:.0f} {row * high - 15:.0f} {wide + 60:.0f} {high + 30:.0f}"
            place = _caption(f"Row {row + 1} of {down}" + f", column {column + 1} of {across}" * (across > 1))
            part = f'<div class=pane><svg viewBox="{box}"><use href="#{name}"/></svg></div>'
            yield f'<figure class="graph sheets" style="--width:{(wide + 60) * 4 / 3:.0f}px">{part}{place}</figure>'
