"""Where each source, view and sink stands in the drawing of what feeds what."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from orderloom.events.subscriptions.reports import SubscriptionStatus
from orderloom.views.reports import ViewStatus

Kind = Literal["source", "view", "sink"]
_Id = tuple[Kind, str]

BOX_WIDTH, BOX_HEIGHT = 184, 30
_COLUMN, _ROW = 248, 44


@dataclass(frozen=True)
class Box:
    kind: Kind
    name: str
    fresh: bool
    x: int
    y: int


@dataclass(frozen=True)
class Arrow:
    start: Box
    end: Box

    @property
    def path(self) -> str:
        """It passes the columns between its ends in a gap between two rows of boxes."""
        x, y = self.start.x + BOX_WIDTH, self.start.y + BOX_HEIGHT // 2
        end_y, gap = self.end.y + BOX_HEIGHT // 2, _COLUMN - BOX_WIDTH
        path = f"M{x} {y}"
        if self.end.x - x > gap:
            lane = self.end.y + (BOX_HEIGHT + _ROW) // 2
            path += f"{_curve(x, y, x + gap, lane)}H{self.end.x - gap}"
            x, y = self.end.x - gap, lane
        return path + _curve(x, y, self.end.x, end_y)


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    arrows: list[Arrow]
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT

    @property
    def width(self) -> int:
        return max(box.x for box in self.boxes) + BOX_WIDTH

    @property
    def height(self) -> int:
        return max(box.y for box in self.boxes) + _ROW


def lineage_of(views: Sequence[ViewStatus], sinks: Sequence[SubscriptionStatus]) -> Drawing:
    """Each box stands in the first column after all that feed it, and near them."""
    feeders: dict[_Id, list[_Id]] = {}
    for view in views:
        sources: list[_Id] = [("source", name) for name in view.sources]
        feeders |= {source: [] for source in sources}
        feeders["view", view.name] = [*sources, *(("view", name) for name in view.reads)]
    feeders |= {("sink", sink.name): [("view", sink.name.partition(".")[0])] for sink in sinks}
    late = {("view", each.name) for each in views if not each.fresh}
    late |= {("sink", each.name) for each in sinks if not each.fresh}

    boxes: dict[_Id, Box] = {}
    x = 0
    while column := [
        (fmean([boxes[each].y for each in its if each in boxes] or [0]), id)
        for id, its in feeders.items()
        if id not in boxes and all(each in boxes or each not in feeders for each in its)
    ]:
        for row, (_, id) in enumerate(sorted(column)):
            boxes[id] = Box(*id, id not in late, x, row * _ROW)
        x += _COLUMN
    arrows = [
        Arrow(boxes[each], boxes[id]) for id in boxes for each in feeders[id] if each in boxes
    ]
    return Drawing(list(boxes.values()), arrows)


def _curve(x: int, y: int, end_x: int, end_y: int) -> str:
    middle = (x + end_x) // 2
    return f"C{middle} {y} {middle} {end_y} {end_x} {end_y}"
