"""Compiles an assembly's source, which makes it a build."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from ti_runtime.backends.protocol import Compiler
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.assemble import Assembly

_LINES_FOR_A_THREAD = 150  # of tasks; fewer are compiled in the time that it takes to read the prelude


def finish(assembly: Assembly, compiler: Compiler) -> abi.Build:
    """In one image, whatever the machine."""
    build = assembly.build
    return replace(build, images=(compiler.compile(build.source), *build.images[1:])) if build.source else build


def _shares(entries: Mapping[str, str], most: int) -> list[list[str]]:
    """The names of the tasks, in groups of about equal length. More groups would not make the longest one shorter."""
    lines = {name: text.count("\n") for name, text in entries.items()}
    count = min(most, len(lines), round(sum(lines.values()) / max(_LINES_FOR_A_THREAD, *lines.values(), 1)))
    shares: list[list[str]] = [[] for _ in range(max(count, 1))]
    for name in sorted(lines, key=lines.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(map(lines.__getitem__, share))).append(name)
    return shares


def finish_on_threads(assembly: Assembly, compiler: Compiler) -> abi.Build:
    """The tasks of a long source are divided among several images, which are compiled at the same time."""
    build, shares = assembly.build, _shares(assembly.entries, compiler.sources_at_once)
    if len(shares) == 1 or not threading.main_thread().is_alive():  # Once that has ended, no executor takes work.
        return finish(assembly, compiler)
    from concurrent.futures import ThreadPoolExecutor  # Most programs have no long source, and need not load it.

    sources = ["\n".join([assembly.prelude, *(assembly.entries[name] for name in share)]) for share in shares]
    with ThreadPoolExecutor(len(sources), "ti-compile") as threads:
        first, *more = threads.map(compiler.compile, sources)
    numbers = {name: number for number, share in enumerate(shares[1:], len(build.images)) for name in share}

    @cache
    def placed(step: abi.Step) -> abi.Step:
        if isinstance(step, abi.Loop):
            return replace(step, body=tuple(map(placed, step.body)))
        return replace(step, image=step.image or numbers.get(step.task.name, 0))

    return replace(build, images=(first, *build.images[1:], *more), steps=tuple(map(placed, build.steps)))
