"""Static SVG for the health page. svg.py escapes nothing, so all text goes through `escape`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean

import svg
from markupsafe import Markup, escape

_WIDTH, _HEIGHT = 1000, 100
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW = 176, 42, 232, 54
_LONGEST_NAME = 21


def _stretched(label: str, elements: list[svg.Element]) -> Markup:
    """It takes the size that the page gives it, so its labels are the page's."""
    box, extra = svg.ViewBoxSpec(0, 0, _WIDTH, _HEIGHT), {"preserveAspectRatio": "none", "role": "img"}
    return Markup(svg.SVG(xmlns=None, viewBox=box, extra=extra | {"aria-label": escape(label)}, elements=elements))


def steps(label: str, values: Sequence[int | None]) -> Markup:
    """A value for each span of equal length, from zero up. Those before the first that is known are None."""
    top = max(filter(None, values), default=1)
    line: list[svg.PathData] = []
    for number, (before, value) in enumerate(pairwise([None, *values])):
        if value is not None and value != before:
            x, y = round(number * _WIDTH / len(values)), round(_HEIGHT * (1 - value / top))
            line += [svg.H(x), svg.V(y)] if line else [svg.M(x, y)]
    line = [*(line or [svg.M(_WIDTH, _HEIGHT)]), svg.H(_WIDTH)]
    left = round(values.count(None) * _WIDTH / len(values))
    area = svg.Path(class_=["area"], d=[*line, svg.V(_HEIGHT), svg.H(left), svg.Z()])
    return _stretched(label, [area, svg.Path(class_=["line"], d=line)])


def bars(label: str, changes: Sequence[tuple[int, ...]]) -> Markup:
    """Of rows added, updated and removed: solid above the axis, hollow on top of those, and solid below it."""
    up = max((added + updated for added, updated, _ in changes), default=0)
    scale = _HEIGHT / max(up + max((removed for *_, removed in changes), default=0), 1)
    axis, pitch = round(up * scale) if any(map(any, changes)) else _HEIGHT, _WIDTH // max(len(changes), 20)
    paths: dict[str, list[svg.PathData]] = {"added": [], "updated": [], "removed": []}
    for number, counts in enumerate(changes, -len(changes)):
        added, updated, removed = (count and max(round(count * scale), 2) for count in counts)
        x, width = _WIDTH + number * pitch, round(pitch * 0.7)
        for kind, y, height in zip(paths, (axis, axis - added, axis), (-added, -updated, removed), strict=True):
            if height:
                paths[kind] += [svg.M(x, y), svg.h(width), svg.v(height), svg.h(-width), svg.Z()]
    axis_line = svg.Path(class_=["axis"], d=[svg.M(0, axis), svg.H(_WIDTH)])
    return _stretched(label, [axis_line, *(svg.Path(class_=[kind], d=path) for kind, path in paths.items())])


def graphs(inputs: Mapping[str, Sequence[str]], captions: Mapping[str, tuple[str, str]]) -> list[Markup]:
    """One for each group of connected tables. A caption is a table's state, and the class that colours it."""
    groups = {name: {name} for name in captions}
    for view, names in inputs.items():
        joined = groups[view].union(*(groups[name] for name in names))
        groups |= dict.fromkeys(joined, joined)
    distinct = {min(group): group for group in groups.values() if len(group) > 1}
    return [_graph({name: inputs.get(name, ()) for name in sorted(group)}, captions) for group in distinct.values()]


def _graph(inputs: Mapping[str, Sequence[str]], captions: Mapping[str, tuple[str, str]]) -> Markup:
    depths = dict.fromkeys(inputs, 0)
    with suppress(CycleError):  # Dropping and remaking views can leave a circle of them.
        for name in TopologicalSorter(inputs).static_order():
            depths[name] = max((depths[each] + 1 for each in inputs[name]), default=0)
    # A link has a slot in each column that it crosses, so that it never runs behind another table.
    routes = [
        [*((name, column) for column in range(depths[name], max(depths[view], depths[name] + 1))), (view, depths[view])]
        for view in sorted(inputs, key=depths.__getitem__)
        for name in inputs[view]
    ]
    links = list(dict.fromkeys(link for route in routes for link in pairwise(route)))
    rows = _rows(links)
    elements: list[svg.Element] = []
    for start, end in links:
        (x, y), (to_x, to_y) = (
            (slot[1] * _COLUMN, round(rows[slot] * _ROW + _NODE_HEIGHT / 2)) for slot in (start, end)
        )
        bend = (x + _NODE_WIDTH + to_x) // 2
        path = [svg.M(x, y), svg.h(_NODE_WIDTH), svg.C(bend, y, bend, to_y, to_x, to_y)]
        elements.append(svg.Path(class_=["link", captions[start[0]][1]], d=path))
    for name, depth in depths.items():
        elements.append(_node(name, *captions[name], depth * _COLUMN, round(rows[name, depth] * _ROW)))
    width, height = max(depths.values()) * _COLUMN + _NODE_WIDTH, round(max(rows.values()) * _ROW) + _NODE_HEIGHT
    return Markup(svg.SVG(xmlns=None, width=width, height=height, elements=elements))


_Slot = tuple[str, int]


def _rows(links: Sequence[tuple[_Slot, _Slot]]) -> dict[_Slot, float]:
    """Each slot is as near to the middle of those that feed it as the others in its column allow."""
    feeders: dict[_Slot, list[_Slot]] = {slot: [] for link in links for slot in link}
    for start, end in links:
        feeders[end].append(start)
    rows: dict[_Slot, float] = {}
    for column in sorted({column for _, column in feeders}):
        slots = (slot for slot in feeders if slot[1] == column)
        wanted = {slot: fmean([rows[each] for each in feeders[slot] if each in rows] or [0]) for slot in slots}
        free = 0.0
        for slot in sorted(wanted, key=wanted.__getitem__):
            rows[slot] = max(wanted[slot], free)
            free = rows[slot] + 1
    return rows


def _node(name: str, state: str, tone: str, x: int, y: int) -> svg.Element:
    short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
    return svg.A(
        href=f"#table-{escape(name)}",
        class_=[tone],
        elements=[
            svg.Title(text=escape(name)),
            svg.Rect(x=x, y=y, width=_NODE_WIDTH, height=_NODE_HEIGHT, rx=8),
            svg.Text(x=x + 12, y=y + 18, text=escape(short)),
            svg.Text(x=x + 12, y=y + 33, class_=["state"], text=escape(state)),
        ],
    )
