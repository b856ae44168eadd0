"""Finds, in GCC's report of what it vectorised, the loops that it may have got wrong, and rewrites them.

Before version 15, GCC miscompiles some loops in which it vectorises several like statements as a group ("SLP"): it
forgets to reorder loads that lie under a condition, and mixes up the lanes of sums. No flag turns off that alone.
"""

import re
import subprocess
from functools import cache

REPORT = "vectoriser.txt"
REPORT_FLAG = f"-fdump-tree-vect-details={REPORT}"

_STEP = re.compile(
    r"^\S+?:(\d+):\d+: note: +(------>vectorizing .*|LOOP VECTORIZED|.*(?:def:|transform) reduction)", re.M
)
_LOOP = re.compile(r" *for \(\w+ (\w+) = .*\{")


@cache
def is_needed(command: tuple[str, ...]) -> bool:
    done = subprocess.run([*command, "-dM", "-E", "-x", "c++", "-"], input="", capture_output=True, text=True)
    version = re.search(r"#define __GNUC__ (\d+)", done.stdout)
    return bool(version and int(version[1]) < 15 and "__clang__" not in done.stdout)


def suspects(report: str) -> dict[int, bool]:
    """The line on which each such loop begins, and whether it has loads under a condition."""
    found: dict[int, bool] = {}
    in_group = False
    for line, step in _STEP.findall(report):
        in_group = "SLP node" in step or (in_group and step.endswith(" reduction"))
        if in_group and ".MASK_LOAD" in step:
            found[int(line)] = True
        elif in_group and step.endswith(" reduction"):
            found.setdefault(int(line), False)
    return found


def mended(source: str, loops: dict[int, bool]) -> str:
    """A loop's sums are grouped all or none, so one of another kind is added. If that cannot help, it stays scalar."""
    lines = source.split("\n")
    for number, is_masked in loops.items():
        line = lines[number - 1]
        if not is_masked and (loop := _LOOP.fullmatch(line)):
            lines[number - 1] = f"if (ti_odd_sum odd; true) {line} odd.bits ^= {loop[1]};"
        elif "for (" in line:
            lines[number - 1] = line + ' asm volatile("");'
    return "\n".join(lines)
