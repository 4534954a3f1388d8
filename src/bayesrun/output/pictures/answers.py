"""Choose the pictures that fit an answer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bayesrun.algebra.arrays import stack
from bayesrun.algebra.graph import Array
from bayesrun.algebra.operations import Floats
from bayesrun.errors import BayesError
from bayesrun.model.conditions import plain_element
from bayesrun.model.expressions.values import as_text
from bayesrun.model.statements.mentions import mentions
from bayesrun.model.variables import ElementNames, reading
from bayesrun.output.charts.basic import Bars, Forest, Spread
from bayesrun.output.charts.series import Band, Shares, Track
from bayesrun.output.charts.style import SERIES, Picture
from bayesrun.output.numbers import probability
from bayesrun.output.pictures.arrays import MOST_ROWS, Family, extremes, families, matrix_picture, spread_picture
from bayesrun.output.pictures.densities import density, lone_density, marks, number_density
from bayesrun.output.pictures.diagram import timely
from bayesrun.output.pictures.inquiry import Inquiry, looking, reason, without_prior
from bayesrun.output.pictures.predictions import readings
from bayesrun.output.pictures.records import policy_pictures, ranked_picture, record_pictures
from bayesrun.output.pictures.tables import table_picture
from bayesrun.output.values import by_sort
from bayesrun.posteriors.base import Marginal, Posterior
from bayesrun.queries.packed import Assignment, Summaries, Tables, unpacked
from bayesrun.queries.question import numbers_of
from bayesrun.queries.reply import Reply

MOST_PICTURES, _MOST_DENSITIES, _MOST_COMPARED = 12, 8, 1500


def pictures_of(answer: Reply, together: bool = False) -> list[Picture]:
    """Empty for an answer that is best read as a table. With `together`, several numbers share one forest."""
    with looking():
        found: list[Picture] = []
        try:
            found.extend(islice(getattr(_Chooser(answer, together), answer.result.kind, list)(), MOST_PICTURES + 1))
        except BayesError as error:
            found.append(Picture(None, f"A picture is left out: {reason(error)}."))
    if len(found) > MOST_PICTURES:
        found[-1] = Picture(None, f"Only the first {MOST_PICTURES} pictures are drawn; ask about fewer quantities.")
    return found


class _Chooser:
    """Has a method for each kind of answer that has pictures. An unpickled answer has no `inquiry`, only numbers."""

    def __init__(self, answer: Reply, together: bool) -> None:
        self.answer, self.result, self.together = answer, answer.result, together
        self.inquiry = None if answer.origin is None else Inquiry(*answer.origin())
        self.function = self.inquiry.function if self.inquiry else answer.query.partition("(")[0]

    @property
    def with_evidence(self) -> Inquiry | None:
        """The inquiry, if there is a prior to set beside its answer."""
        return self.inquiry if self.inquiry and self.function != "filter" and self.inquiry.has_evidence else None

    @cached_property
    def timely(self) -> set[str]:
        """The names of arrays whose first index is time."""
        if self.inquiry is None:
            return set()
        names = timely(self.inquiry.model)
        named = self.function == "filter" or not names.isdisjoint(mentions(self.inquiry.call))
        for subject in self.inquiry.subjects:
            if not names.isdisjoint(subject.variables) or (named and len(self.inquiry.subjects) == 1):
                names |= {subject.name, f"({subject.name})"}
        return names

    def summary(self) -> Iterator[Picture]:
        found, summary = Picture(None), self.result.numbers
        if self.inquiry and self.inquiry.subjects and self.function != "filter":
            found = density(self.inquiry, *self.inquiry.subjects[0][:2], *marks(summary))
        elif isinstance(self.result.detail, Marginal):
            found = lone_density(self.answer.query, self.result.detail, summary)
        yield found if found.chart else Picture(Forest("", [self.answer.query], _spread(summary[None])))

    def numbers(self) -> Iterator[Picture]:
        values, name = self.result.numbers, self.answer.query
        is_interval = self.function in ("interval", "hdi")
        if values.ndim == is_interval and self.inquiry and (found := number_density(self.inquiry, self.answer)):
            yield found
            if found.chart:
                return
        if not values.ndim and self.function == "P" and np.isfinite(values):
            label = self.inquiry.subjects[0].name if self.inquiry and len(self.inquiry.subjects) == 1 else "the event"
            figure, before = probability(float(values), self.result.mcse), self._before(1)
            yield Picture(Bars("probability", [label], values[None], [figure], before, whole=1))
        elif is_interval and values.shape == (2,):
            yield Picture(Forest("", [name], Spread(values[:1], np.array([np.nan]), values[1:], "interval")))
        elif values.size > 1 and self.inquiry and self.inquiry.subjects:
            yield from self._array(values, name, is_interval)

    def _array(self, values: Floats, name: str, is_interval: bool) -> Iterator[Picture]:
        assert self.inquiry is not None
        subjects = self.inquiry.subjects
        subject, shape = subjects[0], values.shape[: values.ndim - is_interval]
        if self.function in ("Cov", "Corr"):
            if len(subjects) == 2 and values.ndim == 2 == len(subject.value.dims) + 1:
                yield matrix_picture(name, subject.elements, subjects[1].elements, values)
            return
        if shape != subject.value.shape or not shape:
            return
        elements = subject.elements
        if self.function == "P":
            elements = ElementNames(f"({subject.name})", subject.value.labels)
        if len(shape) == 2 and not is_interval and min(shape) > 3:
            yield matrix_picture(name, subject.value.labels[0], subject.value.labels[1], values)
            return
        blank, flat = np.full(math.prod(shape), np.nan), values.reshape(math.prod(shape), -1)
        spread = Spread(flat[:, 0], blank, flat[:, 1], "interval") if is_interval else Spread(blank, flat[:, 0], blank)
        for family in families(elements, self.timely):
            picture = spread_picture(family, spread.at(family.places), family.in_time(self.timely), name)
            if self.function == "P" and isinstance(picture.chart, Band):
                picture = picture._replace(chart=picture.chart._replace(limits=(-0.03, 1.03)))
            yield picture

    def table(self) -> Iterator[Picture]:
        names, outer = self.result.detail
        before = None if outer else self._before(self.result.numbers.size)
        yield table_picture(self.answer, names, outer, before)

    def _before(self, count: int) -> Floats | None:
        """The same probabilities with no evidence, if that is another answer and can be had."""
        if (inquiry := self.with_evidence) is None or not inquiry.subjects:
            return None
        with suppress(BayesError):
            keys = [as_text(subject.value) for subject in inquiry.subjects]
            sizes = [len(key.states or ()) for key in keys]
            if not any(key.dims for key in keys) and math.prod(sizes) == (count if count > 1 else 2):
                table = inquiry.ask_prior(
                    [key.array for key in keys], lambda prior, xs: prior.table([x.expr for x in xs], sizes)
                )
                return np.asarray(table.value).ravel()[-count:]
        return None

    def several(self) -> Iterator[Picture]:
        content = self.result.content
        if isinstance(content, Summaries):
            yield from self._summaries(content.names, content.array)
        elif isinstance(content, Tables):
            yield from self._tables(content.names, [content.states] * len(content), content.array)
        else:
            summaries, tables, numbers = by_sort(self.result.value)
            if summaries:
                yield from self._summaries(list(summaries), numbers_of(list(map(unpacked, summaries.values()))))
            if tables:
                chances = [list(own.values()) for own in tables.values()]
                yield from self._tables(list(tables), list(map(tuple, tables.values())), chances)
            if numbers and not (summaries or tables):
                yield from self._plain_numbers(list(numbers), numbers_of(list(numbers.values())))

    def _plain_numbers(self, names: list[str], values: Floats) -> Iterator[Picture]:
        if self.function in ("mutual_information", "information_value"):
            unit = "bits" if self.function == "mutual_information" else "gain in expected utility"
            yield ranked_picture(unit, names, values, [(self.result.mcse or {}).get(name) for name in names])
        elif self.function != "loo":
            blank = np.full(len(values), np.nan)
            for family in families(names, self.timely):
                if len(family.places) > 1:
                    yield spread_picture(
                        family, Spread(blank, values, blank).at(family.places), family.in_time(self.timely)
                    )

    def _summaries(self, names: Sequence[str], rows: Floats) -> Iterator[Picture]:
        spread, inquiry = _spread(rows), self.inquiry
        if not len(names):
            return
        groups = families(names, self.timely)
        singles = [family for family in groups if len(family.places) == 1]
        if self.together and len(groups) > 1 and len(names) <= MOST_ROWS:
            singles, groups = [], [Family("", "", list(names), np.arange(len(names)), None)]
        elif inquiry and self.function != "filter" and len(singles) <= _MOST_DENSITIES:
            for family in singles:
                if (value := inquiry.single(family.name)) is not None:
                    found = density(inquiry, family.name, value, *marks(rows[family.places[0]]))
                    if found.chart:
                        singles = [other for other in singles if other is not family]
                        yield found
            groups = [family for family in groups if len(family.places) > 1]
        if singles:
            places = np.concatenate([family.places for family in singles])
            groups = [family for family in groups if len(family.places) > 1]
            groups.insert(0, Family("", "", [family.name for family in singles], places, None))
        for family in groups:
            own, in_time = spread.at(family.places), family.in_time(self.timely)
            data = readings(inquiry.model, family) if inquiry and in_time else None
            picture = spread_picture(family, own, in_time, data=data)
            yield self._with_prior(picture.chart) if isinstance(picture.chart, Forest) else picture
            yield from () if in_time or self.together else extremes(family, own)

    def _with_prior(self, forest: Forest) -> Picture:
        def intervals(prior: Posterior, xs: Sequence[Array]) -> Floats:
            return np.array([own.quantile(np.array([0.025, 0.5, 0.975])).value for own in prior.marginals(xs[0])])

        if (inquiry := self.with_evidence) is None:
            return Picture(forest)
        values = [value for value in map(inquiry.single, forest.labels) if value is not None]
        if len(values) < len(forest.labels):
            return Picture(forest)
        try:
            low, median, high = inquiry.ask_prior([stack([value.array for value in values])], intervals).T
        except BayesError as error:
            return Picture(forest, without_prior(error))
        return Picture(forest._replace(prior=Spread(low, median, high)))

    def _tables(self, names: Sequence[str], states: Sequence[tuple[str, ...]], chances: Any) -> Iterator[Picture]:
        rest: list[int] = []
        for family in families(names, self.timely) if len(names) else ():
            own, steps = states[family.places[0]], family.steps
            if steps is None or not (family.in_time(self.timely) or len(steps) * len(own) > MOST_ROWS):
                rest += family.places.tolist()
                continue
            rows = chances[family.places] if isinstance(chances, np.ndarray) else [chances[at] for at in family.places]
            if len(own) <= len(SERIES):
                along = "step" if family.in_time(self.timely) else "index"
                yield Picture(Shares(family.name, along, steps, own, np.asarray(rows)))
            else:
                yield matrix_picture(f"P({family.name})", own, steps.astype(int).tolist(), np.transpose(rows))
        if rest:
            del rest[_MOST_COMPARED:]
            yield self._bars([names[at] for at in rest], [states[at] for at in rest], [chances[at] for at in rest])

    def _bars(self, names: list[str], states: list[tuple[str, ...]], chances: list[Sequence[float]]) -> Picture:
        """Where there are too many, those that the evidence moves most."""
        before, order, caption = self._tables_before(names), list(range(len(names))), ""
        if sum(map(len, states)) > MOST_ROWS:
            if before is not None:
                moves = [np.abs(old - new).sum() for old, new in zip(before, chances, strict=True)]
                order = sorted([at for at in order if moves[at] > 1e-9] or order, key=lambda at: -moves[at])
            del order[max(1, int(np.sum(np.cumsum([len(states[at]) for at in order]) <= MOST_ROWS // 2))) :]
            which = "The first" if before is None else "Those that the evidence moves most"
            caption = f"{which}: {len(order)} of {len(names):,} variables."
        cells = [(at, state) for at in order for state in range(len(states[at]))][:MOST_ROWS]
        errors = self.result.mcse if isinstance(self.result.mcse, dict) else {}
        bars = Bars(
            "probability",
            [states[at][state] for at, state in cells],
            np.array([chances[at][state] for at, state in cells]),
            [probability(chances[at][state], errors.get(names[at], {}).get(states[at][state])) for at, state in cells],
            None if before is None else np.array([before[at][state] for at, state in cells]),
            whole=1,
            headings=["" if state else names[at] for at, state in cells],
        )
        return Picture(bars, caption)

    def _tables_before(self, names: list[str]) -> list[Floats] | None:
        if (inquiry := self.with_evidence) is None:
            return None
        values = [inquiry.single(name) for name in names]
        elements = [place for value in values if value and value.states and (place := plain_element(value.expr))]
        with suppress(BayesError):
            if len(elements) == len(names):
                found = inquiry.ask_prior(reading(elements), lambda prior, _: prior.state_tables(elements))
                return np.split(found.value, np.cumsum([len(variable.outcomes) for variable, _ in elements[:-1]]))
        return None

    def assignment(self) -> Iterator[Picture]:
        if isinstance(content := self.result.content, Assignment) and len(content):
            for family in families(content.names, self.timely):
                states = content.states[family.places[0] if len(content.states) > 1 else 0]
                if family.steps is not None and len(family.steps) > 3 and len(states) <= MOST_ROWS:
                    yield Picture(Track(family.name, family.steps, states, content.array[family.places]))

    def records(self) -> Iterator[Picture]:
        return record_pictures(self.result)

    def policy(self) -> Iterator[Picture]:
        return policy_pictures(self.result)


def _spread(summaries: Floats) -> Spread:
    _, _, median, low, high = np.where(np.isfinite(summaries), summaries, np.nan).T
    return Spread(low, median, high)
