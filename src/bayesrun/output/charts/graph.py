"""A model's graph as a chart. Lengths are in points, and y runs down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias
from unicodedata import east_asian_width

import numpy as np

from bayesrun.algebra.operations import Floats
from bayesrun.output.charts.layout import Point, lay_out, ranked
from bayesrun.output.charts.style import BLUE, GREY, INK, PALE, percent, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

_NAME, _SMALL, _ROW, _INSET, _SKETCH = 9.0, 8.0, 11.0, 6.0, 18.0
_MOST_STATES, MOST_IN_FULL, _LONGEST_NAME, _LOOP = 6, 60, 24, 13.0
_FILLS = {"chance": "white", "decision": "#dff0e6", "utility": "#fdebcf", "factor": INK}
_SHADED, _BAR, _SHADED_BAR = "#d3d8dd", "#9cc5e8", "#a4adb6"

Kind: TypeAlias = Literal["chance", "decision", "utility", "factor"]


class Node(NamedTuple):
    """`plate` has the labels along each axis of an array. `sketch` is the outline of a density."""

    name: str
    kind: Kind = "chance"
    plate: tuple[Sequence[Any], ...] = ()
    remark: str = ""
    seen: bool = False
    asked: bool = False
    chances: Sequence[tuple[str, float]] = ()
    sketch: Floats | None = None


class Link(NamedTuple):
    """A `lagged` link comes from an earlier step, and an `informs` link says what a decision knows."""

    tail: str
    head: str
    kind: Literal["causes", "lagged", "informs", "undirected"] = "causes"


@cache
def _advance(character: str, bold: bool) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    if not character.isascii():
        return 1.05 if east_asian_width(character) in "WF" else 0.78
    font = FontProperties(family="DejaVu Sans", weight="bold" if bold else "normal", size=1)
    return float(text_to_path.get_text_width_height_descent(f"|{character}|", font, False)[0]) - 0.66


def _width(text: str, size: float, bold: bool = False) -> float:
    return size * sum(_advance(character, bold) for character in text)


def _rows(node: Node) -> list[tuple[str, float]]:
    """The likeliest states in their own order, and the rest together."""
    chances = [(shortened(state, 16), chance) for state, chance in node.chances]
    if len(chances) <= _MOST_STATES:
        return chances
    kept = sorted(sorted(range(len(chances)), key=lambda at: -chances[at][1])[: _MOST_STATES - 1])
    rest = sum(chance for at, (_, chance) in enumerate(chances) if at not in kept)
    return [*(chances[at] for at in kept), (f"{len(chances) - len(kept)} others", rest)]


class Graph:
    """In a large graph a node has only its name, over a column for each state."""

    name = "the model"

    def __init__(self, nodes: Sequence[Node], links: Sequence[Link]) -> None:
        self.compact = len(nodes) > MOST_IN_FULL
        self.nodes, numbers = nodes, {node.name: at for at, node in enumerate(nodes)}
        self.looped = {numbers[link.head] for link in links if link.tail == link.head}
        self.links = sorted((link for link in links if link.tail != link.head), key=lambda link: link.kind == "lagged")
        self.edges = [(numbers[link.tail], numbers[link.head]) for link in self.links]
        self.sizes = np.array(list(map(self._size, nodes)))
        plates = list(dict.fromkeys(node.plate for node in nodes if node.plate))
        widths = Counter[int]()
        for rank, (width, _) in zip(ranked(len(nodes), self.edges), self.sizes.tolist(), strict=True):
            widths[rank] += width + 12
        # A page scrolls down, so a graph that is much wider than it is deep is laid on its side.
        self.sideways = not plates and max(widths.values()) > max(900, len(widths) * (self.sizes[:, 0].max() + 50))
        self.turn = slice(None, None, -1 if self.sideways else 1)
        room = self.sizes + [[2 * _LOOP * (at in self.looped), 0] for at in range(len(nodes))]
        layout = lay_out(
            (room + [[0, 26 * bool(node.plate)] for node in nodes])[:, self.turn].tolist(),
            self.edges,
            [plates.index(node.plate) if node.plate else None for node in nodes],
            20 if plates or (self.compact and not self.sideways) else 26,
            self.compact,
        )
        self.centres = np.array(layout.centres)[:, self.turn]
        self.routes = [route[:, self.turn] for route in self._attached(layout.routes)]
        lows, highs = self.centres - room / 2, self.centres + room / 2
        self.plates = []
        for plate in plates:
            inside = [node.plate == plate for node in nodes]
            label = " × ".join(f"{len(labels):,}" for labels in plate)
            self.plates.append((label, lows[inside].min(0) - 8, highs[inside].max(0) + np.array([8, 15])))
        corners = np.vstack([lows, highs, *self.routes, *(corner for plate in self.plates for corner in plate[1:])])
        self.low, self.high = corners.min(0) - 4, corners.max(0) + 4

    @property
    def size(self) -> tuple[float, float]:
        width, height = (self.high - self.low) / 72
        return width, height

    def _size(self, node: Node) -> Point:
        if node.kind == "factor":
            return 8, 8
        width, height = _width(shortened(node.name, _LONGEST_NAME), _NAME, not self.compact), _NAME + 10
        if self.compact:
            height += 8 * bool(node.chances)
        else:
            rows = _rows(node)
            texts = [node.remark, *(f"{state}  100%" for state, _ in rows)]
            width = max(width, 44 if rows or node.sketch is not None else 18, *(_width(own, _SMALL) for own in texts))
            height += _ROW * (len(rows) + bool(node.remark)) + _SKETCH * (node.sketch is not None)
        return (1.5 * width + 20, 1.9 * height) if node.kind == "utility" else (width + 2 * _INSET + 2, height)

    def _attached(self, routes: list[list[Point]]) -> list[Floats]:
        """Each route, run on to the rim of its nodes. Those that meet one side of a node are spread along it."""
        sizes, centres = self.sizes[:, self.turn], self.centres[:, self.turn]
        whole = [np.array([route[0], *route, route[-1]]) for route in routes]
        sides: dict[tuple[int, float], list[tuple[float, int, int]]] = {}
        for at, (route, edge) in enumerate(zip(routes, self.edges, strict=True)):
            for node, end, (x, y) in (edge[0], 0, route[1]), (edge[1], -1, route[-2]):
                sides.setdefault((node, np.sign(y - centres[node, 1])), []).append((x, at, end))
        for (node, side), ends in sides.items():
            (width, height), (x, y) = sizes[node], centres[node]
            step = min(11, max(width - 18, width / 3) / len(ends))
            for place, (_, at, end) in enumerate(sorted(ends)):
                shift = step * (place - (len(ends) - 1) / 2)
                slope = 1 - 2 * abs(shift) / width if self.nodes[node].kind == "utility" else 1
                whole[at][end] = x + shift, y + side * slope * height / 2
                whole[at][1 if end == 0 else -2, 0] = x + shift
        return whole

    def draw(self, ax: Axes) -> None:
        from matplotlib.collections import PathCollection

        ax.set(xlim=(self.low[0], self.high[0]), ylim=(self.high[1], self.low[1]), aspect="equal")
        ax.set_axis_off()
        room = np.array(ax.get_position(original=True).transformed(ax.figure.transSubfigure).size) / ax.figure.dpi
        scale = float(min(room / self.size))

        def shapes(paths: Sequence[Path], width: Any = 0.0, **style: Any) -> None:
            collection = PathCollection(paths, linewidths=scale * np.asarray(width), clip_on=False, zorder=1, **style)
            ax.add_collection(collection, autolim=False)

        def write(x: float, y: float, text: str, size: float, ha: str = "center", **style: Any) -> None:
            ax.text(x, y + 0.35 * size, text, fontsize=size * scale, ha=ha, in_layout=False, **{"color": INK, **style})

        shapes([_box(low, high, 5) for _, low, high in self.plates], 0.8, facecolors="#f6f8fa", edgecolors="#a9b2bb")
        for label, _, (x, y) in self.plates:
            write(x - 4, y - 7, label, _SMALL, "right", color=GREY)
        curves, heads = self._curves()
        for dashed in False, True:
            lines = [curve for curve, own in curves if own == dashed]
            shapes(lines, 0.9, facecolors="none", edgecolors=GREY, linestyles=[(0, (3, 2))] if dashed else "-")
        shapes(heads, facecolors="#4c5661")
        shapes(
            list(map(self._rim, range(len(self.nodes)))),
            [2.0 if node.asked else 0.9 for node in self.nodes],
            facecolors=[_SHADED if node.seen else _FILLS[node.kind] for node in self.nodes],
            edgecolors=[BLUE if node.asked else "#4c5661" for node in self.nodes],
        )
        marks = [mark for at in range(len(self.nodes)) for mark in self._contents(at, write)]
        shapes([path for path, _ in marks], facecolors=[colour for _, colour in marks])

    def _rim(self, at: int) -> Path:
        node, centre, half = self.nodes[at], self.centres[at], self.sizes[at] / 2
        if node.kind == "utility":
            return _polygon(centre + half * [[-1, 0], [0, -1], [1, 0], [0, 1]])
        return _box(centre - half, centre + half, 9.5 if node.kind == "chance" else 0)

    def _contents(self, at: int, write: Any) -> list[tuple[Path, str]]:
        """Letter a node, and return its bars."""
        node, (x, y), (width, height) = self.nodes[at], self.centres[at], self.sizes[at]
        left, inner = x - width / 2 + _INSET, width - 2 * _INSET
        if node.kind == "factor":
            return []
        y = y if node.kind == "utility" else y - height / 2 + 9.5
        write(x, y, shortened(node.name, _LONGEST_NAME), _NAME, weight="normal" if self.compact else "bold")
        if self.compact:
            step = min(9, inner / max(1, len(node.chances)))
            most = max((chance for _, chance in node.chances), default=1)
            left, floor = x - step * len(node.chances) / 2, y + 15
            return [
                (_box((left + step * k, floor - 0.5 - 8.5 * chance / most), (left + step * (k + 0.85), floor)), BLUE)
                for k, (_, chance) in enumerate(node.chances)
            ]
        marks, y = [], y + 1.5
        if node.sketch is not None:
            y += _SKETCH
            xs, ys = np.linspace(left, left + inner, len(node.sketch)), y + 4 - 16 * node.sketch / node.sketch.max()
            marks.append((_polygon([(left, y + 4.5), *zip(xs, ys, strict=True), (left + inner, y + 4.5)]), _BAR))
        if node.remark:
            write(x, y := y + _ROW, node.remark, _SMALL, color=INK if node.seen else "#4c5661")
        for state, chance in _rows(node):
            y += _ROW
            if not node.seen:
                marks.append((_box((left, y - 5), (left + inner, y + 5)), PALE + "40"))
            marks.append((_box((left, y - 5), (left + inner * chance, y + 5)), _SHADED_BAR if node.seen else _BAR))
            write(left + 1.5, y, state, _SMALL, "left")
            write(left + inner - 1.5, y, percent(chance), _SMALL, "right")
        return marks

    def _curves(self) -> tuple[list[tuple[Path, bool]], list[Path]]:
        """Each edge with whether it is dashed, and the arrowheads."""
        from matplotlib.path import Path

        curves, heads, down = [], [], np.array([0.0, 1.0])[self.turn]
        drawn = set[tuple[float, ...]]()
        for link, route in zip(self.links, self.routes, strict=True):
            points = route.copy()
            if link.kind != "undirected":
                way = down * np.sign((points[-1] - points[0]) @ down)
                heads.append(_arrowhead(points[-1], way))
                points[-2] -= way * max(0, 5 - (points[-1] - points[-2]) @ way)
                points[-1] -= 5 * way
            # Bundled edges have stretches in common, which are drawn once.
            stretches = [(*start, *end) for start, end in pairwise(points.tolist())]
            first = max((at + 1 for at, own in enumerate(stretches[:-1]) if own in drawn), default=0)
            bends = [points[first]]
            for start, end in pairwise(points[first:]):
                reach = down * (end - start) * 0.45
                bends += [start + reach, end - reach, end]
            curve = Path(bends, [Path.MOVETO, *[Path.CURVE4] * (len(bends) - 1)])
            drawn.update(stretches)
            curves.append((curve, link.kind in ("lagged", "informs")))
        for at in sorted(self.looped):
            side = self.centres[at] + [self.sizes[at, 0] / 2, 0]
            loop = side + np.array([[0, 6], [1.7 * _LOOP, 14], [1.7 * _LOOP, -11], [4, -6]])
            curves.append((Path(loop, [Path.MOVETO, *[Path.CURVE4] * 3]), True))
            heads.append(_arrowhead(side - [0, 5], np.array([-0.97, 0.24])))
        return curves, heads


def _polygon(points: Any) -> Path:
    from matplotlib.path import Path

    return Path([*points, points[0]], closed=True)


def _arrowhead(tip: Floats, way: Floats) -> Path:
    across = 2.6 * way[::-1] * [1, -1]
    return _polygon([tip, tip - 6 * way + across, tip - 6 * way - across])


def _box(low: Any, high: Any, rounding: float = 0) -> Path:
    from matplotlib.patches import BoxStyle

    (left, top), (right, bottom) = low, high
    if rounding:
        return BoxStyle.Round(0, rounding)(left, top, right - left, bottom - top, 1)
    return _polygon([(left, top), (right, top), (right, bottom), (left, bottom)])
