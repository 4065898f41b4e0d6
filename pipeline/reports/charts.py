"""The geometry of charts. `templates/parts.html` draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH = 460
LEFT, RIGHT, TOP = 54, WIDTH - 16, 12

Ticks = list[tuple[float, str]]


def compact(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.10g}{suffix}"
    return f"{value:.10g}"


def points(share: float | None) -> str:
    """A score from 0 to 1 as it is usually quoted."""
    return "–" if share is None else f"{100 * share:.1f}"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def percent(value: float) -> str:
    return f"{100 * value:.10g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Ticks
    logarithmic: bool = False

    def at(self, value: float, start: float, end: float) -> float:
        scale = math.log if self.logarithmic else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(start + min(max(share, 0), 1) * (end - start), 1)


def linear(title: str, values: Sequence[float], show: Callable[[float], str] = compact, least_step: float = 0) -> Axis:
    """An axis that spans the values, with about five round ticks."""
    low, high = min(values), max(values)
    rough = max((high - low or abs(high) / 10 or 1) / 5, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = unit * next(multiple for multiple in (1, 2, 5, 10) if multiple * unit >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    if first == last:
        first, last = (first - 1, last) if first > 0 else (first, last + 1)
    return Axis(title, first * step, last * step, [(each * step, show(each * step)) for each in range(first, last + 1)])


def logarithmic(title: str, values: Sequence[float]) -> Axis:
    low, high = min(values) / 1.3, max(values) * 1.3
    multiples = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [multiple * 10.0**power for power in powers for multiple in multiples]
    return Axis(title, low, high, [(tick, compact(tick)) for tick in ticks if low <= tick <= high], logarithmic=True)


def ordinal(title: str, labels: Sequence[str], most: int = 6) -> Axis:
    """An axis of the positions 0, 1, ..."""
    ticks: Ticks = [(at, labels[at]) for at in range(len(labels) - 1, -1, -math.ceil(len(labels) / most))]
    return Axis(title, -0.5, len(labels) - 0.5, ticks)


class Point(NamedTuple):
    x: float
    y: float
    tip: str
    label: str = ""
    interval: tuple[float, float] | None = None  # of y
    ringed: bool = False


class Series(NamedTuple):
    name: str
    points: Sequence[Point]
    shape: str = "line"  # or "bars", "dots" or "guide"


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_axis: Axis
    y_axis: Axis
    series: Sequence[Series]
    note: str = ""
    height: int = 260

    @property
    def bottom(self) -> int:
        return self.height - 44

    def x(self, value: float) -> float:
        return self.x_axis.at(value, LEFT, RIGHT)

    def y(self, value: float) -> float:
        return self.y_axis.at(value, self.bottom, TOP)

    def bar_width(self, series: Series) -> float:
        return round(min(0.8 * (RIGHT - LEFT) / len(series.points), 44), 1)

    def labels(self) -> list[Label]:
        """Each point's label beside it, where that covers no point and no other label."""
        drawn = [point for series in self.series for point in series.points]
        boxes = [(self.x(point.x) - 5, self.y(point.y) - 5, 10.0, 10.0) for point in drawn]
        labels = []
        for point in filter(lambda point: point.label, drawn):
            x, y, width = self.x(point.x), self.y(point.y), 6.4 * len(point.label)
            for left, top in ((left, y - 6 + rise) for rise in (0, -12, 12) for left in (x + 8, x - 8 - width)):
                clear = all(left > a + w or left + width < a or top > b + h or top + 11 < b for a, b, w, h in boxes)
                if clear and left > LEFT and left + width < WIDTH and 0 < top < self.bottom - 11:
                    boxes.append((left, top, width, 11.0))
                    at, anchor = (x + 8, "start") if left > x else (x - 8, "end")
                    labels.append(Label(at, top + 10, point.label, anchor))
                    break
        return labels
