"""The artifacts, as Markdown. Every piece of text that a user chose goes through `ti_flows.markdown`."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ti_flows import store
from ti_flows.batch.checked import Checked
from ti_flows.job import Job
from ti_flows.job.model import SEED, Point, spell
from ti_flows.markdown import cell, code_block
from ti_flows.messages import counted, in_bytes, with_units
from ti_flows.orchestration.members import members_table
from ti_flows.orchestration.scalars import Last, last_saved
from ti_flows.orchestration.sections import PICTURE_BYTES, as_figure, as_line, as_sentence, as_table, outcome_of
from ti_flows.results import Compiled, Result

ROWS = 1000
"""More would make the page slow."""
_TABLE_BYTES = 400_000
"""With the picture, in base 64, this keeps an artifact under a megabyte."""
BRIEF_SECONDS = 2.0
"""A point of a sweep that ran for less gets no figure of its own, which would take about as long as it ran."""
_MOST_NOTES = 20
_MOST_NOTES_OF_POINTS = 6
"""More would push the figure and the table off the screen."""
_LETTERS_IN_A_ROW = 55
"""For params and scalars, beside the other columns. A wider table would run out of the page."""
_INDENT = "\N{RIGHTWARDS ARROW}\N{NO-BREAK SPACE}"
_WARNING = "\N{WARNING SIGN}"


def _warnings(*warnings: str) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    shown = [f"**{_WARNING} Warning.** {as_sentence(warning)}" for warning in distinct[:_MOST_NOTES]]
    return shown + [f"And {len(distinct) - len(shown):,} more, in the log."] * (len(distinct) > len(shown))


def _numbers(values: Any) -> str:
    spelt = [f"{value:.6g}" if isinstance(value, float) else str(int(value)) for value in values.tolist()]
    return spelt[0] if len(spelt) == 1 else f"[{', '.join(spelt)}]"


def _heading(name: str, last: Last) -> str:
    return cell(f"{name} ({last.units[name]})" if last.units[name] else name, width=30)


def _last(output: str) -> Last | None:
    try:
        return last_saved(output)
    except (store.StoreError, OSError, ValueError, KeyError, RuntimeError):  # Zarr's, for a damaged array.
        return None


def run_report(compiled: Compiled, result: Result) -> str:
    job = compiled.job
    has_store = _wrote_the_store(job, result)
    last = _last(job.output) if has_store else None
    is_driven = any(line.is_python for line in compiled.dispatches)
    sections = [
        f"# {as_line(job.title)}: {outcome_of(result)}",
        *(as_sentence(line) for line in result.error.splitlines()[:_MOST_NOTES] if line.strip()),
        *_warnings(*compiled.warnings, *result.warnings),
        *(_fit(job, result) if job.fit else ()),
        *(_run_figure(job, result) if last or (has_store and job.ensemble) else ()),
        *(members_table(job.output) if has_store and job.ensemble else ()),
        as_table(("Run", ""), _facts(compiled, result, last)),
        "The store:",
        code_block(job.output),
        "## Dispatches",
        as_table(
            ("Part", "Call", "Arguments") if is_driven else ("Graph", "Kernel", "Arguments"), _dispatches(compiled)
        ),
    ]
    return "\n\n".join(sections)


def _fit(job: Job, result: Result) -> list[str]:
    """The figure has the loss along the iterations, which are the steps of the fit's own store."""
    if result.status == "failed" or not _last(output := store.join(job.output, store.FIT)):
        return []
    from ti_flows.orchestration.pictures import run_picture  # Matplotlib takes a while to import.

    figure = as_figure(lambda: run_picture(output, PICTURE_BYTES // 2))
    return ["## The fit", *[as_sentence(result.fit)] * bool(result.fit), *figure, "## The run"]


def _wrote_the_store(job: Job, result: Result) -> bool:
    """A run that was refused must not show the snapshots of whatever is at its output."""
    if result.status != "failed":
        return True
    try:
        head = store.read_head(job.output)
    except (store.StoreError, OSError):
        return False
    return bool(head and head.attempt.message and head.attempt.message in result.error)


def _run_figure(job: Job, result: Result) -> list[str]:
    if job.label and result.ok and result.seconds < BRIEF_SECONDS:
        return ["The sweep's report compares its points. To draw this one, give its store to `ti-flows plot`."]
    from ti_flows.orchestration.pictures import run_picture  # Matplotlib takes a while to import.

    return as_figure(lambda: run_picture(job.output, PICTURE_BYTES // (2 if job.fit else 1)))


def _facts(compiled: Compiled, result: Result, last: Last | None) -> list[tuple[str, str]]:
    job = compiled.job
    changed = [f"{name}={spell(value)}" for name, value in job.overridden.items() if value is not None]
    timings = f"build {compiled.build_seconds:.3f} s, compile {compiled.compile_seconds:.3f} s"
    facts = {
        "Params": ", ".join(f"{name}={spell(value)}" for name, value in job.params.items() if name not in job.varied),
        "In the job file": ", ".join(changed),
        "Seed": "" if SEED in job.varied else str(job.seed),
        "Ensemble": job.ensemble.spelt("member") if job.ensemble else "",
        "Device": f"{compiled.device}, {in_bytes(compiled.memory)} used",
        "Timings": f"{timings}, run {result.seconds:.3f} s" if result.seconds else timings,
    }
    if result.seconds and not result.members:
        facts["Throughput"] = f"{result.steps_per_second:,.1f} steps/s from {result.first_step:,} to {result.step:,}"
    if result.time is not None:
        facts = {"Simulated time": with_units(result.time, result.time_units), **facts}
    if job.until and result.ended_by:
        causes = {"steps": "steps", "time": "until.time", "flag": f"until.flag, {job.until.flag}"}
        facts = {"Ended by": f"{causes[result.ended_by]}, at step {result.step:,}", **facts}
    rows = [(name, cell(value)) for name, value in facts.items() if value]
    return [*(_last_values(last) if last else ()), *rows]


def _last_values(last: Last) -> list[tuple[str, str]]:
    ends: dict[str, list[str]] = {}
    for name, values in last.scalars.items():
        ends.setdefault(cell(f"At {last.moments[name]}"), []).append(f"{_heading(name, last)} = {_numbers(values)}")
    return [(moment, "<br>".join(said)) for moment, said in ends.items()]


def _dispatches(compiled: Compiled) -> Iterable[Sequence[str]]:
    for line in compiled.dispatches[: ROWS // 4]:
        arguments = "<br>".join(cell(argument, as_code=True, width=40) for argument in line.arguments or ())
        yield line.phase, _INDENT * line.depth + cell(line.name, width=30) + " (Python)" * line.is_python, arguments


@dataclass(frozen=True)
class _Row:
    values: Point
    output: str
    end: Result | None

    @property
    def needs_attention(self) -> bool:
        return bool(self.end and (self.end.status == "failed" or self.end.warnings))


def points_table(batch: Sequence[Checked], results: Sequence[Result], links: Mapping[str, str] = {}) -> str:
    """`links` has the URL of each point's flow run, by its output. Points that have no result were not run."""
    ends = {end.output: end for result in results for end in (result, *result.points)}
    return "\n\n".join(section for checked in batch for section in _points(checked, ends, links, len(batch)))


def _points(checked: Checked, ends: Mapping[str, Result], links: Mapping[str, str], jobs: int) -> list[str]:
    job, manifest = checked.job, checked.manifest
    outputs = [(store.join(job.output, folder), point) for folder, point in checked.points()]
    rows = [_Row(point, output, ends.get(output)) for output, point in (outputs if manifest else [(job.output, {})])]
    if not rows:
        return [f"# {as_line(job.name)}", f"The shard {checked.shard} has no points."]
    shown = _shown(rows, max(ROWS // jobs, 1))
    with ThreadPoolExecutor(16 if "://" in job.output else 1) as pool:
        lasts = list(pool.map(lambda row: _last(row.output) if row.end else None, shown))
    tally = [f"{count:,} {outcome}" for outcome, count in Counter(outcome_of(row.end) for row in rows).items()]
    if warned := sum(bool(row.end and row.end.warnings) for row in rows):
        tally.append(f"{warned:,} with warnings")
    sections = [f"# {as_line(job.name)}"]
    if manifest:
        sections.append(f"**{counted(len(rows), 'point')}: {', '.join(tally)}.**")
    whole = ends.get(job.output) if manifest else None
    sections += _warnings(*checked.built.warnings, *(whole.warnings if whole else ()))
    sections += _notes(rows)
    if manifest and any(lasts):
        from ti_flows.orchestration.pictures import sweep_picture

        done = [(row.values, last) for row, last in zip(shown, lasts, strict=True) if last and row.end and row.end.ok]
        sections += as_figure(lambda: sweep_picture(job.output, manifest, done, PICTURE_BYTES // jobs))
    if manifest and job.ensemble and checked.shard.is_whole:
        from ti_flows.orchestration.pictures import run_picture

        sections += [*as_figure(lambda: run_picture(job.output, PICTURE_BYTES // jobs)), *members_table(job.output)]
    while len((table := _rows(shown, lasts, links)).encode()) > _TABLE_BYTES // jobs and len(shown) > 1:
        shown, lasts = shown[::2], lasts[::2]
    if len(shown) < len(rows):
        sections.append(
            f"The table has {len(shown):,} of the points: those that failed or have warnings, then a sample. "
            "`ti_flows.open` reads them all."
        )
    return [*sections, table, "The store:", code_block(job.output)]


def _shown(rows: Sequence[_Row], most: int) -> list[_Row]:
    """Those that need attention come first, but leave half of the room to the others."""
    first = sorted((row for row in rows if row.needs_attention), key=lambda row: bool(row.end and row.end.ok))
    others = [row for row in rows if not row.needs_attention]
    first = first[: max(most - len(others), most - most // 2)]
    room = most - len(first)
    if len(others) > room and len(ended := [row for row in others if row.end]) < len(others):
        others = (ended + [row for row in others if not row.end])[: max(room, len(ended))]
    if len(others) > room:  # Not every nth, which in a grid would give one value of its last axis.
        others = [others[k] for k in sorted(random.Random(0).sample(range(len(others)), room))]
    return first + others


def _notes(rows: Sequence[_Row]) -> list[str]:
    """Errors and warnings are too long for cells. Each is given once, with the first point that has it."""
    said: dict[tuple[str, str], list[Point]] = {}
    for row in rows:
        if row.end and row.end.status == "failed":
            said.setdefault(("Failed", row.end.error), []).append(row.values)
        for warning in row.end.warnings if row.end else ():
            said.setdefault((f"{_WARNING} Warning", warning), []).append(row.values)
    notes = []
    for (kind, text), points in sorted(said.items(), key=lambda entry: entry[0][0])[:_MOST_NOTES_OF_POINTS]:
        label = ", ".join(f"{name}={spell(value)}" for name, value in points[0].items())
        more = f" and {len(points) - 1:,} more" if len(points) > 1 else ""
        notes.append(f"- **{kind}**{f' at {as_line(label)}{more}' if label else ''}: {as_sentence(text, 600)}")
    if len(said) > len(notes):
        notes.append(f"- And {len(said) - len(notes):,} more, in the points' own reports.")
    return ["\n".join(notes)] if notes else []


def _rows(rows: Sequence[_Row], lasts: Sequence[Last | None], links: Mapping[str, str]) -> str:
    params = {
        cell(name, width=30): [cell(spell(row.values[name]), width=30) for row in rows] for name in rows[0].values
    }
    headings = {name: _heading(name, last) for last in lasts if last for name in last.scalars}
    scalars = {
        heading: [_numbers(last.scalars[name]) if last and name in last.scalars else "" for last in lasts]
        for name, heading in headings.items()
    }
    if _width(params) + _width(scalars) > _LETTERS_IN_A_ROW:
        scalars = _folded("Last saved", scalars)
    if _width(params) + _width(scalars) > _LETTERS_IN_A_ROW:
        params = _folded("Point", params)
    ends = [row.end for row in rows]
    outcomes = [outcome_of(end) + (f"\N{NO-BREAK SPACE}{_WARNING}" if end and end.warnings else "") for end in ends]
    steps = [end if end and end.ok else last for end, last in zip(ends, lasts, strict=True)]
    times = [_time(reached) for reached in steps]
    optional = {
        "Steps/s": [f"{end.steps_per_second:,.1f}" if end and end.seconds else "" for end in ends],
        "Run": [f"[open]({links[row.output]})" if row.output in links else "" for row in rows],
    }
    columns = [
        *params.items(),
        ("Outcome", outcomes),
        ("Step", [f"{reached.step:,}" if reached else "" for reached in steps]),
        *([("Time", times)] if any(times) else []),
        *scalars.items(),
        *((heading, cells) for heading, cells in optional.items() if any(cells)),
    ]
    return as_table([heading for heading, _ in columns], zip(*(cells for _, cells in columns), strict=True))


def _time(reached: Result | Last | None) -> str:
    if isinstance(reached, Result):
        return "" if reached.time is None else cell(with_units(reached.time, reached.time_units), width=30)
    return cell(reached.time, width=30) if reached and reached.time else ""


def _width(columns: Mapping[str, Sequence[str]]) -> int:
    """In letters, when each cell is wrapped as far as it can be."""
    words = (
        [word for text in (name, *cells) for word in text.replace("<br>", " ").split()]
        for name, cells in columns.items()
    )
    return sum(max(map(len, column)) + 2 for column in words)


def _folded(heading: str, columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Columns as one, with a line for each."""
    if len(columns) < 2:
        return columns
    rows = (zip(columns, cells, strict=True) for cells in zip(*columns.values(), strict=True))
    return {heading: ["<br>".join(f"{name} = {text}" for name, text in row if text) for row in rows]}
