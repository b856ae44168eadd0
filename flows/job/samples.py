"""`sweep.sample`: points that fill a box of params' values."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.job import limits
from ti_flows.job.document import Node, Number
from ti_flows.job.model import SEED, Job

KEY = "sample"
SETTINGS = ("method", "count", SEED)


@dataclass(frozen=True)
class _Span:
    first: Number
    last: Number
    is_log: bool
    is_whole: bool

    def at(self, part: float) -> Number:
        """`part` is at least 0 and under 1. Each whole number has the stretch from itself up to the next."""
        first, last = self.first, self.last + self.is_whole
        value = first * (last / first) ** part if self.is_log else first + (last - first) * part
        return min(math.floor(value), self.last) if self.is_whole else float(f"{value:.12g}")

    def described(self) -> dict[str, Any]:
        return {
            "from": self.first,
            "to": self.last,
            "scale": "log" if self.is_log else "linear",
            "whole": self.is_whole,
        }


def parse_sample(node: Node, job: Job, what: str, most: int) -> tuple[list[tuple[Number, ...]], dict[str, Any]]:
    """The rows, with a value for each of `sampled`, and the entry as data."""
    entries = {key: entry for key, entry in node.mapping(what).items() if entry.value is not None}
    settings = Node({key: entries[key] for key in SETTINGS if key in entries}, node.where)
    keys = settings.record(what, SETTINGS, required=["method", "count"])
    method = keys["method"].choice("method", ["lhs", "sobol", "random"])
    count = keys["count"].integer(f"{what}.count", 1, most)
    seed = keys[SEED].integer(f"{what}.seed", 0, limits.SEED) if SEED in keys else None
    if not (spans := {key: _span(entry, f"{what}.{key}") for key, entry in sampled(node).items()}):
        raise node.where.error(f"{what} names no param. Add one, as in alpha: {{from: 0, to: 1}}.")
    # By name, so that the order of the entries changes no point.
    columns = dict(
        zip(sorted(spans), _unit(method, count, len(spans), job.seed if seed is None else seed).T, strict=True)
    )
    rows = zip(*([span.at(part) for part in columns[key].tolist()] for key, span in spans.items()), strict=True)
    described = {"method": method, "count": count} | ({} if seed is None else {SEED: seed})
    return list(dict.fromkeys(rows)), described | {key: span.described() for key, span in spans.items()}


def sampled(node: Node) -> Mapping[str, Node]:
    entries = node.mapping(KEY)
    return {key: entry for key, entry in entries.items() if key not in SETTINGS and entry.value is not None}


def _span(node: Node, what: str) -> _Span:
    if not isinstance(node.value, dict):
        raise node.expected(what, "a range such as {from: 0, to: 1}")
    keys = node.record(what, ["from", "to", "scale", "whole"], required=["from", "to"])
    first, last = sorted([keys["from"].number("from"), keys["to"].number("to")])
    is_log = "scale" in keys and keys["scale"].choice("scale", ["linear", "log"]) == "log"
    is_whole = "whole" in keys and keys["whole"].flag("whole")
    if first == last or not math.isfinite(last - first):
        raise node.where.error(f"{what} needs two different ends, with a finite distance between them.")
    if is_log and not (first > 0 and math.isfinite(last / first)):
        raise node.where.error("on a log scale, both ends of a sample must be above 0.")
    if is_whole and (first, last) != (int(first), int(last)):
        raise node.where.error(f"{what} is to give whole numbers, so its ends must be whole.")
    return _Span(int(first), int(last), is_log, True) if is_whole else _Span(first, last, is_log, False)


def _unit(method: str, count: int, dimensions: int, seed: int) -> NDArray[np.float64]:
    generator = np.random.default_rng(seed)
    if method == "random":
        return generator.random((count, dimensions))
    # It takes half a second to import.
    from scipy.stats import qmc  # type: ignore[import-untyped]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties of Sobol")  # Any count is allowed.
        engine = (qmc.Sobol if method == "sobol" else qmc.LatinHypercube)(dimensions, seed=generator)
        return np.asarray(engine.random(count))
