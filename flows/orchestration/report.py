"""The artifacts, as Markdown. Every piece of text that a user chose goes through `literal`."""

import base64
from collections.abc import Iterable, Mapping, Sequence

from ti_flows import store
from ti_flows.batch.checked import Checked
from ti_flows.errors import in_bytes
from ti_flows.job.model import spell
from ti_flows.markdown import literal as literal
from ti_flows.orchestration.pictures import pictures
from ti_flows.results import Compiled, Result

ROWS = 1000
"""More would make the page slow, and take the artifact over the server's limit."""
_OUTCOMES = {"unchanged": "already finished"}
_INDENT = "\N{RIGHTWARDS ARROW}\N{NO-BREAK SPACE}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))


def run_report(compiled: Compiled, result: Result) -> str:
    job = compiled.job
    facts = {
        "Outcome": f"{result.status}: {result.error}" if result.error else _OUTCOMES.get(result.status, result.status),
        "Store": job.output,
        "Device": f"{compiled.device}, {in_bytes(compiled.memory)} used",
        "Params": ", ".join(f"{name}={spell(value)}" for name, value in job.params.items()),
        "Seed": job.seed,
        "Timings": f"build {compiled.build_seconds:.3f} s, compile {compiled.compile_seconds:.3f} s",
    }
    if result.status == "completed":
        facts["Timings"] = f"{facts['Timings']}, run {result.seconds:.3f} s"
        facts["Throughput"] = f"{result.steps_per_second:,.1f} steps/s from {result.first_step:,} to {result.step:,}"
    dispatches = (
        (
            line.phase,
            _INDENT * line.depth + literal(line.name),
            _arguments(line.arguments or ()),
        )
        for line in compiled.dispatches[: ROWS // 4]
    )
    sections = [
        f"# {literal(job.title)}",
        *_pictures(job.output),
        _table(("Run", ""), ((name, literal(value)) for name, value in facts.items())),
        "## Dispatches",
        _table(("Graph", "Kernel", "Arguments"), dispatches),
    ]
    return "\n\n".join(sections)


def _arguments(arguments: Sequence[str]) -> str:
    return "<br>".join(literal(argument, as_code=True) for argument in arguments)


def _pictures(output: str) -> list[str]:
    try:
        found = pictures(output)
    except (store.StoreError, OSError, ValueError) as error:
        return [f"No pictures: {literal(error)}"]
    return [
        f"![](data:image/png;base64,{base64.b64encode(picture.png).decode()})\n\n{literal(picture.caption)}"
        for picture in found
    ]


def points_table(batch: Sequence[Checked], results: Sequence[Result], links: Mapping[str, str] = {}) -> str:
    """`links` has the URL of each point's flow run, by its output. Points that have no result were not run."""
    ends = {end.output: end for result in results for end in result.points or [result]}
    sections = []
    for checked in batch:
        job = checked.job
        values = job.sweep.points() if job.sweep else [{}]
        rows = [(point, ends.get(run.output)) for point, run in zip(values, checked.runs(), strict=True)]
        shown = sorted(rows, key=lambda row: not (row[1] and row[1].status == "failed"))[: max(ROWS // len(batch), 1)]
        header = [*map(literal, job.sweep.names if job.sweep else ()), "Outcome", "Step", "Steps/s", "Error"]
        cells = ([*(literal(spell(value)) for value in point.values()), *_ending(end, links)] for point, end in shown)
        sections += [f"# {literal(job.name)}", f"Store: {literal(job.output)}", _table(header, cells)]
        if len(shown) < len(rows):
            sections.append(f"And {len(rows) - len(shown):,} more points. Those that failed are listed first.")
    return "\n\n".join(sections)


def _ending(end: Result | None, links: Mapping[str, str]) -> list[str]:
    if end is None:
        return ["not run", "", "", ""]
    return [
        f"[{end.status}]({links[end.output]})" if end.output in links else end.status,
        f"{end.step:,}" if end.ok else "",
        f"{end.steps_per_second:,.1f}" if end.seconds else "",
        literal(end.error[:200]),
    ]
