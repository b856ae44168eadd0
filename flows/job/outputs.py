"""The keys that say what a run keeps: `save`, `coords` and `checkpoint`."""

from dataclasses import replace

from ti_flows import store
from ti_flows.job import grammar, limits, values
from ti_flows.job.amounts import Scope
from ti_flows.job.document import Node
from ti_flows.job.model import SERIES, CheckpointSettings, Coordinate, Job, Save

SAVE_KEYS = ("name", "every", "arrays", "once", "reduce", "check_finite")
STATISTICS = ("mean", "std", "min", "max")
COORDINATE_KEYS = ("start", "step", "from", "units")
_RESERVED = (SERIES, "constants", "after", "fit")


def parse_saves(node: Node, scope: Scope) -> tuple[Save, tuple[Save, ...]]:
    """The entry without a name, and those with one."""
    if node.value is None or node.maybe_flag() is False:
        return Save(), ()
    listed = (
        {f"save.{k}": item for k, item in enumerate(node.value)} if isinstance(node.value, list) else {"save": node}
    )
    if len(listed) > limits.SAVES:
        raise node.where.error(f"save has {len(listed):,} entries, and the limit is {limits.SAVES}.")
    saves: dict[str, Save] = {}
    for key, item in listed.items():
        save = _save(item, key, scope)
        if (other := saves.setdefault(store.folded(save.name), save)) is not save:
            clash = "no name" if save.name == SERIES else f"the name '{save.name}'"
            if other.name != save.name:
                clash = f"the names '{other.name}' and '{save.name}', which are one folder on some disks"
            raise item.where.error(f"two entries of save have {clash}. Give each a name of its own.")
    return saves.pop(SERIES, Save()), tuple(saves.values())


def _save(node: Node, key: str, scope: Scope) -> Save:
    if node.value is None:
        raise node.expected(key, "a mapping such as {every: 10}")
    keys = node.record(key, SAVE_KEYS)

    def names(of: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.text(f"{key}.{of}") for item in keys[of].items())) if of in keys else ()

    arrays, once = names("arrays"), names("once")
    if both := [name for name in once if name in arrays]:
        raise keys["once"].where.error(f"'{both[0]}' is in both arrays and once. Keep it in one of them.")
    is_only_once = "name" in keys and once and "every" not in keys
    if "arrays" not in keys and not is_only_once:
        arrays = tuple(name for name in scope.arrays if name not in once)
    check_finite = keys["check_finite"].flag(f"{key}.check_finite") if "check_finite" in keys else True
    save = Save(arrays, None, check_finite, _name(keys["name"], key) if "name" in keys else SERIES, once, key=key)
    if "reduce" in keys:
        chosen = {item.choice(f"{key}.reduce", STATISTICS) for item in keys["reduce"].items()}
        save = replace(save, reduce=tuple(each for each in STATISTICS if each in chosen))
    if (every := keys.get("every")) is None:
        return save
    if not isinstance(every.value, dict):
        return replace(save, every=scope.count(every, f"{key}.every", 1, limits.STEPS))
    time = every.record(f"{key}.every", ["time"], required=["time"])["time"]
    return replace(save, period=scope.amount(time, f"{key}.every.time"))


def _name(node: Node, key: str) -> str:
    name = values.identifier(node.text(f"{key}.name"), "an entry of save", node.where)
    if store.folded(name) in _RESERVED:
        hint = "Leave the name out, or choose another" if store.folded(name) == SERIES else "Choose another"
        raise node.where.error(f"'{name}' cannot name an entry of save: the store keeps it for itself. {hint}.")
    return name


def parse_coords(node: Node, scope: Scope, finder: values.FileFinder) -> dict[str, Coordinate]:
    entries = {dim: entry for dim, entry in node.mapping("coords").items() if entry.value is not None}
    return {dim: _coordinate(dim, entry, scope, finder) for dim, entry in entries.items()}


def _coordinate(dim: str, node: Node, scope: Scope, finder: values.FileFinder) -> Coordinate:
    what = f"coords.{values.identifier(dim, 'a dimension', node.where)}"
    if dim == "step":
        raise node.where.error("'step' counts the steps, and takes no coordinates. For simulated time, give `clock`.")
    keys = node.record(what, COORDINATE_KEYS)
    units = keys["units"].text(f"{what}.units") if "units" in keys else None
    is_spaced = bool(keys.keys() & {"start", "step"})
    if "from" in keys and is_spaced:
        raise node.where.error(f"{what} has either 'start' and 'step', or 'from', not both.")
    if "from" in keys:
        return Coordinate(source=finder.source(keys["from"], f"{what}.from"), units=units)
    if not is_spaced and units:
        return Coordinate(units=units)
    step = node.record(what, COORDINATE_KEYS, required=["step"])["step"]
    start = scope.amount(keys["start"], f"{what}.start") if "start" in keys else 0
    return Coordinate(start, scope.amount(step, f"{what}.step"), units=units)


def parse_checkpoint(node: Node, scope: Scope) -> CheckpointSettings:
    if (flag := node.maybe_flag()) is not None:
        return CheckpointSettings() if flag else CheckpointSettings(keep=0)
    keys = node.record("checkpoint", ["every", "keep"])
    checkpoint = CheckpointSettings()
    if "keep" in keys:
        checkpoint = replace(checkpoint, keep=keys["keep"].integer("checkpoint.keep", 1, 1000))
    if (every := keys.get("every")) is None:
        return checkpoint
    try:
        grammar.parse(every.text("checkpoint.every"))
    except grammar.BadExpression:  # No duration is an expression too: `5m` lacks an operator.
        return replace(checkpoint, seconds=values.duration(every, "checkpoint.every", "a number of steps"))
    if isinstance(steps := scope.count(every, "checkpoint.every", 1, limits.STEPS), str):
        return replace(checkpoint, steps_formula=steps, seconds=None)
    return replace(checkpoint, steps=steps, seconds=None)


def check_names(job: Job) -> None:
    """A series has a folder for each saved array and each coordinate, and some disks ignore case."""
    if job.clock and "time" in job.coords:
        raise job.where("coords.time").error("'time' is the clock's coordinate, and cannot name a dimension too.")
    for save in job.saves:
        dims = [dim for name in (*save.arrays, *save.once) if name in job.arrays for dim in job.arrays[name].dims]
        coordinates = ["step", *(["time"] if job.clock else []), *(dim for dim in dims if dim in job.coords)]
        seen = {store.folded(name): name for name in coordinates}
        for key, names in (("arrays", save.arrays), ("once", save.once)):
            for name in names:
                other = seen.setdefault(store.folded(name), name)
                if other != name and not (save is job.save and _is_saved_already(job, name)):
                    raise job.where(f"{save.key}.{key}").error(
                        f"'{name}' differs from '{other}' only in case, so on some disks their snapshots would share "
                        f"a folder. Rename '{name}', or leave it out of save.{key}."
                    )
        if job.clock:
            _check_time_is_free(job, save, job.clock)


def _check_time_is_free(job: Job, save: Save, clock: str) -> None:
    """The clock itself may be saved under the name of its coordinate."""

    def path(name: str) -> str:
        return (job.arrays[name].path or name) if name in job.arrays else name

    if "time" in save.once or ("time" in save.arrays and path("time") != path(clock)):
        raise job.where(f"{save.key}.{'once' if 'time' in save.once else 'arrays'}").error(
            "'time' is the clock's coordinate in the results. Rename the array, or leave it out of save."
        )
    for name in (*save.arrays, *save.once):
        if name in job.arrays and "time" in job.arrays[name].dims:
            raise job.where(f"arrays.{name}.dims").error(
                f"'time' is the clock's coordinate in the results, and cannot name an axis of {name} too."
            )


def _is_saved_already(job: Job, array: str) -> bool:
    """Whether there is a store with snapshots of this array, which a new name would keep from resuming."""
    try:
        if store.read_file(store.join(job.output, "sweep.json")) is not None:
            return True
        head = store.read_head(job.output)
    except (store.StoreError, OSError):
        return False
    return head is not None and array in head.variables
