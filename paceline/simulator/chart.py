"""Who held the GPUs when: a grid of devices by time, sampled from a report, as text or as a picture."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import groupby
from math import ceil
from string import ascii_letters, digits

from msgspec import Struct

from paceline.events.specs import DEVICE, SECOND
from paceline.events.units import show_duration
from paceline.simulator.report import Report
from paceline.simulator.scenario import Scenario

Grid = list[list[str]]  # each cell is the name of a job, or empty

_LETTERS = ascii_letters + digits
_IDLE, _OTHER = ".", "#"
_WIDTH, _HEIGHT, _LEFT, _ABOVE, _BELOW = 960, 128, 20, 30, 26
_LEGEND_JOBS, _LEGEND_COLUMNS = 12, 4
_GOLDEN_ANGLE = 137.508
_TICK_STEPS = (1, 5, 15, 60, 300, 900, 3600, 7200, 14400, 43200, 86400, 432000, 864000, 2592000, 31536000)
_MOST_TICKS = 12


class Frame(Struct):
    """What the charts of one comparison share. `jobs` are ranked by the GPU time that they held."""

    devices: list[tuple[str, int]]
    span: float
    jobs: dict[str, int]

    @classmethod
    def of(cls, scenario: Scenario, reports: Mapping[str, Report]) -> "Frame":
        nodes = {node.name: node.resources.get("gpu", 0) // DEVICE for node in scenario.all_nodes()}
        runs = [run for report in reports.values() for run in report.runs if run.gpus]
        span = max((run.start if run.end is None else run.end for run in runs), default=0)
        if any(run.end is None for run in runs):
            span = max(span, scenario.until / SECOND) if scenario.until else span * 1.1
        span, held = span or 1, dict[str, float]()
        for run in runs:
            held[run.job] = held.get(run.job, 0) + len(run.gpus) * ((span if run.end is None else run.end) - run.start)
        ranked = sorted(held, key=lambda job: -held[job])
        devices = [(name, device) for name, count in nodes.items() for device in range(count)]
        return cls(devices, span, {job: rank for rank, job in enumerate(ranked)})

    def sample(self, report: Report, rows: int, columns: int) -> Grid:
        """Who held evenly spaced devices, at the middle of each column's time."""
        rows = min(rows, len(self.devices))
        lanes = {self.devices[row * len(self.devices) // rows]: [""] * columns for row in range(rows)}
        for run in report.runs:
            first, end = (
                columns if time is None else min(columns, ceil(time / self.span * columns - 0.5))
                for time in (run.start, run.end)
            )
            for device in run.gpus:
                if lane := lanes.get((run.node, device)):
                    lane[first:end] = [run.job] * (end - first)
        return list(lanes.values())

    def letter(self, job: str) -> str:
        return _IDLE if not job else _LETTERS[self.jobs[job]] if self.jobs[job] < len(_LETTERS) else _OTHER

    def colour(self, job: str) -> str:
        rank = self.jobs[job]
        return f"hsl({(210 + rank * _GOLDEN_ANGLE) % 360:.0f},60%,{(45, 60, 72)[rank // 4 % 3]}%)"


def _time(seconds: float) -> str:
    return show_duration(round(seconds) * SECOND)


def text_chart(frame: Frame, reports: Mapping[str, Report], rows: int, columns: int) -> Iterator[str]:
    shown = "each GPU" if rows >= len(frame.devices) else f"{rows} of the {len(frame.devices):,} GPUs"
    yield f"Who held {shown}, from 0s to {_time(frame.span)}:"
    for title, report in reports.items():
        yield from ("", title)
        yield from ("".join(map(frame.letter, lane)) for lane in frame.sample(report, rows, columns))
    legend = [f"{frame.letter(job)} {job}" for job in list(frame.jobs)[:_LEGEND_JOBS]]
    others = ["other marks: smaller jobs"] if len(frame.jobs) > _LEGEND_JOBS else []
    yield from ("", ", ".join([f"{_IDLE} idle", *legend, *others]))


def svg_chart(frame: Frame, reports: Mapping[str, Report]) -> str:
    """A panel for each report, under its key as the title. It loads nothing and runs no script."""
    panel = _ABOVE + _HEIGHT + _BELOW
    legend = list(frame.jobs)[:_LEGEND_JOBS]
    width, height = _WIDTH + 2 * _LEFT, _ABOVE + len(reports) * panel + 20 * ceil(len(legend) / _LEGEND_COLUMNS) + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<title>Who held the GPUs when</title><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT}" y="22" font-size="14">Who held the {len(frame.devices):,} GPUs when. '
        "A row is a GPU and a colour is a job; grey is idle. Point at a bar for its name.</text>",
    ]
    for index, (title, report) in enumerate(reports.items()):
        top = 2 * _ABOVE + index * panel
        parts += [f'<g transform="translate({_LEFT},{top})">', *_panel(frame, title, report), "</g>"]
    for index, job in enumerate(legend):
        x = _LEFT + index % _LEGEND_COLUMNS * _WIDTH // _LEGEND_COLUMNS
        y = _ABOVE + len(reports) * panel + 20 * (index // _LEGEND_COLUMNS) + 10
        parts.append(f'<rect x="{x}" y="{y}" width="12" height="12" fill="{frame.colour(job)}"/>')
        parts.append(f'<text x="{x + 17}" y="{y + 10}">{escape(job[:32])}</text>')
    return "\n".join([*parts, "</svg>\n"])


def html_chart(frame: Frame, reports: Mapping[str, Report]) -> str:
    head = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Who held the GPUs when</title>\n'
    return f"{head}<style>svg {{ max-width: 100%; height: auto }}</style>\n{svg_chart(frame, reports)}</html>\n"


def _panel(frame: Frame, title: str, report: Report) -> Iterator[str]:
    yield f'<text y="-7" font-weight="bold">{escape(title)}</text>'
    grid = frame.sample(report, _HEIGHT, _WIDTH)
    yield f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#eee"/>'
    yield f'<g transform="scale(1,{_HEIGHT / len(grid):.4f})" shape-rendering="crispEdges">'
    paths: dict[str, list[str]] = {}
    for row, lane in enumerate(grid):
        column = 0
        for job, cells in groupby(lane):
            length = len(list(cells))
            paths.setdefault(job, []).append(f"M{column} {row}h{length}v1h-{length}z")
            column += length
    for job, bars in paths.items():
        if job:
            yield f'<path fill="{frame.colour(job)}" d="{"".join(bars)}"><title>{escape(job)}</title></path>'
    yield "</g>"
    step = next((step for step in _TICK_STEPS if frame.span / step <= _MOST_TICKS), ceil(frame.span / _MOST_TICKS))
    for tick in range(0, int(frame.span) + 1, step):
        x = round(tick / frame.span * _WIDTH)
        yield f'<path stroke="#222" d="M{x} {_HEIGHT}v4"/>'
        yield f'<text x="{x}" y="{_HEIGHT + 16}" text-anchor="middle">{_time(tick)}</text>'
