"""How the stages that run side by side share the workers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ti_flows.batch.placement import Placement
from ti_flows.batch.processes import Slots, devices_for
from ti_flows.pipelines.plan import Plan

from ti_runtime.backends.devices import usable_cores, usable_memory

STAGES_ON_A_CLUSTER = 16


@dataclass(frozen=True)
class Room:
    stages: int
    """How many may run at once."""
    slots: Mapping[str, Slots]
    is_here: bool = False
    """Whether a stage that is one run takes this process, as it would on its own. That saves starting a worker."""


def room_for(plan: Plan, placement: Placement) -> Room:
    stages = plan.graph.stages
    if placement.dask:
        return Room(STAGES_ON_A_CLUSTER, {})
    if count := placement.workers or len(devices_for([stage.job for stage in stages.values()])):
        return Room(count, dict.fromkeys(stages, Slots(count)))
    # On the CPU a stage has one worker, with the cores that those which may run beside it leave.
    busy = [name for name, each in plan.findings.items() if each.state != "finished" and not stages[name].function]
    memory = [each.built.memory if (each := plan.findings[name].checked) else float("inf") for name in busy]
    most = usable_cores() if sum(memory) <= usable_memory() else 1

    def width(name: str) -> int:
        beside = [each for each in busy if each not in stages[name].before and name not in stages[each].before]
        return min(len({name, *beside}), most)

    slots = {name: Slots(1, max(usable_cores() // width(name), 1)) for name in stages}
    at_once = max(map(width, busy), default=1)
    return Room(at_once, slots, is_here=at_once == 1)
