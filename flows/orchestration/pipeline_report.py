"""The artifacts of a pipeline: how its stages ended, and what each `after` made."""

import csv
import io
import itertools
from collections.abc import Iterator, Mapping
from functools import partial

from ti_flows import store
from ti_flows.batch.dataset import open_output
from ti_flows.markdown import cell, code_block
from ti_flows.messages import counted
from ti_flows.orchestration.sections import PICTURE_BYTES, as_figure, as_line, as_sentence, as_table, outcome_of
from ti_flows.pipelines.graph import Graph, Stage
from ti_flows.results import Result
from ti_flows.store.format.after import AFTER, DATASET
from ti_flows.store.reading.after import read_after

_MOST_FILES = 6
_MOST_ROWS = 100
_MOST_COLUMNS = 12
_MOST_NUMBERS = 6


def pipeline_report(name: str, graph: Graph, results: Mapping[str, Result], links: Mapping[str, str]) -> str:
    """`links` has the URL of each stage's flow run."""
    ends = {stage: results.get(stage) for stage in graph.stages}
    rows = [
        (
            cell(stage, width=30),
            outcome_of(end),
            cell(", ".join(graph.stages[stage].waits_for), width=30),
            f"[open]({links[stage]})" if stage in links else "",
        )
        for stage, end in ends.items()
    ]
    faults = [
        f"**{as_line(stage)}:** {as_sentence(end, 1000)}"
        for stage, end in ends.items()
        if end and end.status == "failed"
    ]
    lasts = [stage for stage in graph.stages.values() if stage.function and stage.is_asked]
    made = [after_report(stage, "##", len(lasts)) for stage in lasts if (end := ends[stage.name]) and end.ok]
    outputs = "\n".join(f"{stage.name}: {stage.job.output}" for stage in graph.stages.values() if not stage.function)
    stages = as_table(("Stage", "Outcome", "Waits for", "Run"), rows)
    return "\n\n".join([f"# {as_line(name)}", *faults[:10], stages, *made, "## Stores", code_block(outputs)])


def after_report(stage: Stage, heading: str = "#", share: int = 1) -> str:
    """It may take one part in `share` of an artifact."""
    output, sections = stage.job.output, [f"{heading} {as_line(stage.name)}"]
    try:
        names = record.names if (record := read_after(output)) and record.is_finished else []
        shown = names[:_MOST_FILES]
        for name in sorted(shown, key=lambda name: not name.endswith(".png")):
            sections += _shown(output, name, PICTURE_BYTES // share // max(sum(".png" in each for each in shown), 1))
    except store.StoreError as error:
        return "\n\n".join([*sections, as_sentence(error)])
    files = code_block("\n".join(store.join(output, name) for name in names))
    return "\n\n".join([*sections, *(["Its files:", files] if names else ["It has made nothing."])])


def _shown(output: str, name: str, most_bytes: int) -> list[str]:
    if name == DATASET:
        return [f"{name}:", as_table(("Array", "Dimensions", "Values"), itertools.islice(_arrays(output), _MOST_ROWS))]
    data = store.read_file(store.join(output, name)) or b""
    if name.endswith(".png"):
        from ti_flows.orchestration.pictures import given_picture  # Matplotlib takes a while to import.

        return as_figure(partial(given_picture, data, f"{name}:", most_bytes))[::-1]
    rows = csv.reader(io.StringIO(data[: 1 << 16].decode(errors="ignore")))
    header, *body = [
        [_cell(text) for text in row[:_MOST_COLUMNS]] for row in itertools.islice(rows, _MOST_ROWS + 1)
    ] or [[]]
    is_cut = len(body) == _MOST_ROWS or len(header) == _MOST_COLUMNS or len(data) > 1 << 16
    caption = (
        f"{name}, of which at most {counted(_MOST_ROWS, 'row')} and {_MOST_COLUMNS} columns show" if is_cut else name
    )
    return [f"{as_line(caption)}:", as_table(header, body)] if header else []


def _cell(text: str) -> str:
    try:
        return f"{float(text):.6g}" if "." in text else cell(text, width=30, most=60)
    except ValueError:
        return cell(text, width=30, most=60)


def _arrays(output: str) -> Iterator[tuple[str, str, str]]:
    for name, array in open_output(output, AFTER, chunks=None).data_vars.items():
        values = array.values.ravel().tolist() if array.size <= _MOST_NUMBERS else []
        spelt = ", ".join(f"{value:.6g}" if isinstance(value, float) else str(value) for value in values)
        dims = ", ".join(f"{dim}: {size:,}" for dim, size in array.sizes.items())
        yield cell(name, width=30), cell(dims, width=30), cell(spelt, width=40)
