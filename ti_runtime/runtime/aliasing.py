"""Which of a launch's arrays share memory."""

from collections.abc import Mapping

from ti_runtime.compiler.lower.link import Facts
from ti_runtime.runtime.view import View


def clusters(views: Mapping[int, View]) -> list[list[int]]:
    """The keys of `views`, in groups whose stretches of memory touch none outside the group."""
    groups: list[list[int]] = []
    end = 0
    for position, view in sorted(views.items(), key=lambda item: item[1].pointer):
        if view.pointer >= end or not view.size:
            groups.insert(len(groups) if view.size else 0, [position])
        else:
            groups[-1].append(position)
        end = max(end, view.pointer + view.size)
    return [sorted(group) for group in groups]


def facts_of(views: Mapping[int, View], unmergeable: set[int]) -> dict[int, Facts]:
    """What a plan may assume of each. Textures are `unmergeable`: one may be bound both to sample and to store."""
    facts = {}
    for group in clusters(views):
        firsts: dict[object, int] = {}
        twin = {k: firsts.setdefault(k if k in unmergeable else views[k].token, k) for k in group}
        for k in group:
            facts[k] = Facts(views[k].layout, group[0] if len(firsts) > 1 else None, None if twin[k] == k else twin[k])
    return facts
