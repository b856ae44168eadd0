"""Works out all of a job's arithmetic as it loads, for each point and member, so that no run fails on it later."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ti_flows.job import expressions, grammar, limits
from ti_flows.job.model import MOMENT, Amount, Call, Every, GraphCall, Job, Param, Repeat, Sweep, SweepAxis, entries
from ti_flows.messages import Where


@dataclass(frozen=True)
class _Use:
    amount: Amount
    kind: Literal["anything", "a number", "a number above 0", "a number other than 0"] | tuple[int, int]
    """A pair has the bounds of a whole number."""
    name: str = field(compare=False)
    where: Where = field(compare=False)


def evaluated(job: Job) -> Job:
    """With its counts of steps. A sweep's own values are never run, so it has the counts of its first point."""
    uses = list(dict.fromkeys(_uses(job)))
    singles = _distinct_points(job, uses) if job.varied else iter([job.worked_out()])
    first = next(singles)
    _check(first, uses)
    for single in singles:
        _check(single, uses)
    return replace(job, steps=first.steps, checkpoint=first.checkpoint)


def _distinct_points(job: Job, uses: list[_Use]) -> Iterator[Job]:
    """One for each combination of the swept values that some arithmetic takes."""
    amounts = [*job.derived.values(), job.steps_formula, job.checkpoint.steps_formula, *(use.amount for use in uses)]
    formulas = [amount for amount in amounts if isinstance(amount, str)]
    taken = {name for text in formulas for name in expressions.names(text)}.intersection(job.varied)
    axes = (axis for each in (job.sweep, job.ensemble) if each for axis in each.varying_only(taken).axes)
    distinct = Sweep(tuple(_distinct_rows(axis, taken) for axis in axes))
    terms = sum(len(grammar.parse(text).terms()) for text in formulas if text not in job.params) + len(job.derived)
    if max(terms, 1) * distinct.size > limits.SWEEP_TERMS:
        key, parts = ("ensemble", "members") if job.ensemble else ("sweep", "points")
        raise job.where(key).error(
            f"the job's arithmetic has {max(terms, 1):,} terms to work out for each of {distinct.size:,} {parts}, "
            f"and the limit is {limits.SWEEP_TERMS:,} in all."
        )
    return map(job.with_values, distinct.points())


def _distinct_rows(axis: SweepAxis, taken: set[str]) -> SweepAxis:
    rows: dict[object, tuple[Param, ...]] = {}
    for row in axis.rows:
        rows.setdefault(tuple(value for name, value in zip(axis.names, row, strict=True) if name in taken), row)
    return SweepAxis(axis.names, tuple(rows.values()))


def _check(job: Job, uses: list[_Use]) -> None:
    for name in job.derived:  # Also those that nothing takes.
        job.for_python(name)
    for use in uses:
        if isinstance(use.kind, tuple):
            job.whole(use.amount, use.name, use.where, *use.kind)
        elif use.kind == "anything":
            job.evaluate(use.amount, use.where)
        else:
            number = job.number(use.amount, use.name, use.where)
            if (use.kind == "a number above 0" and number <= 0) or (use.kind == "a number other than 0" and not number):
                raise job.misfit(use.amount, use.name, use.where, use.kind)


def _uses(job: Job) -> Iterator[_Use]:
    for name, array in job.arrays.items():
        for size in array.shape or ():
            yield _Use(size, (1, limits.STEPS), f"a size of {name}", job.where(f"arrays.{name}.shape"))
    for item in entries([*job.init, *job.step, *filter(None, [job.model])]):
        if isinstance(item, Repeat):
            yield _Use(item.count, (0, limits.COUNT), "the count of a loop", item.where)
        elif isinstance(item, Every):
            yield _Use(item.count, (1, limits.COUNT), "the count of `every`", item.where)
        else:
            yield from _arguments(job, item)
    for save in job.saves:
        if save.every is not None:
            yield _Use(save.every, (1, limits.STEPS), "save.every", job.where(f"{save.key}.every"))
        if save.period is not None:
            yield _Use(save.period, "a number above 0", "save.every.time", job.where(f"{save.key}.every.time"))
    if job.until and job.until.time is not None:
        is_span = job.schedule and job.schedule.mode == "continue"
        yield _Use(job.until.time, "a number above 0" if is_span else "a number", "until.time", job.where("until.time"))
    for dim, coordinate in job.coords.items():
        if coordinate.start is not None and coordinate.step is not None:
            start, step = f"coords.{dim}.start", f"coords.{dim}.step"
            yield _Use(coordinate.start, "a number", start, job.where(start))
            yield _Use(coordinate.step, "a number other than 0", step, job.where(step))


def _arguments(job: Job, item: Call | GraphCall) -> Iterator[_Use]:
    for text in item.arguments:
        if not isinstance(text, str) or text.isidentifier() or not job.is_arithmetic(text):
            continue
        moments = {name for name in expressions.names(text) if name in MOMENT and not job.has_number(name)}
        if "next_stop" in moments and not job.clock:
            raise item.where.error("next_stop is a time, so the job needs a `clock`.")
        for part in _parts_without(grammar.parse(text), moments):
            # Within a larger term, text is at fault. Its sign shows that, and a list has none.
            is_word = part.kind == "name" and isinstance(job.params.get(part.word), str)
            yield _Use(f"-{part}" if is_word else str(part), "anything", "an argument", item.where)


def _parts_without(term: grammar.Term, names: set[str]) -> Iterator[grammar.Term]:
    """The largest parts that can be worked out before the run."""
    if not any(each.kind == "name" and each.word in names for each in term.terms()):
        yield term
    else:
        for part in term.parts:
            yield from _parts_without(part, names)
