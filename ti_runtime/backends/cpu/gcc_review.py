"""Reads GCC's own reports of what it vectorised, and compiles again where it may have gone wrong.

No flag turns off just the faulty parts. They are:
- Before 15, loops in which like statements are vectorised as a group ("SLP"). Loads under a condition are not
  reordered, and the lanes of sums are mixed up.
- Before 15.3, with AVX-512, one kind of shuffle of eight doubles, for which it picks the wrong instruction.
"""

import re
import subprocess
from collections.abc import Callable
from functools import cache

from ti_runtime.errors import TaichiCompilationError

Run = Callable[[list[str], str], tuple[bytes, dict[str, str]]]
"""Compiles a source with some more flags. Gives the library, and the text of each .txt file that was written."""

_MOST_ATTEMPTS = 4
_STEP = re.compile(r"^\S+?:(\d+):\d+: note: +(-+>vectorizing .*|LOOP VECTORIZED|.*(?:def:|transform) reduction)", re.M)
_LOOP = re.compile(r" *for \(\w+ (\w+) = .*\{")
_SHUFFLE = re.compile(r"VEC_PERM_EXPR <[^<>]*\{ ((?:\d+, ){7}\d+) \}>")


@cache
def reports_needed(command: tuple[str, ...]) -> list[str]:
    """The flags that make this compiler, with this target, write the reports that it needs a review by."""
    macros = subprocess.run([*command, "-dM", "-E", "-x", "c++", "-"], input="", capture_output=True, text=True).stdout
    version = tuple(map(int, re.findall(r"__GNUC__ (\d+)", macros) + re.findall(r"__GNUC_MINOR__ (\d+)", macros)))
    if not version or "__clang__" in macros:
        return []
    flags = ["-fdump-tree-vect-details=loops.txt"] if version < (15,) else []
    return flags + (["-fdump-tree-optimized=shuffles.txt"] if version < (15, 3) and "__AVX512F__" in macros else [])


def _suspect_loops(report: str) -> dict[int, bool]:
    """The line on which each begins, and whether it has loads under a condition."""
    found: dict[int, bool] = {}
    in_group = False
    for line, step in _STEP.findall(report) if "vectorizing SLP node" in report else ():
        in_group = "SLP node" in step or (in_group and step.endswith(" reduction"))
        if in_group and ".MASK_LOAD" in step:
            found[int(line)] = True
        elif in_group and step.endswith(" reduction"):
            found.setdefault(int(line), False)
    return found


def _mended(source: str, loops: dict[int, bool]) -> str:
    """A loop's sums are grouped all or none, so one of another kind is added. If that cannot help, it stays scalar."""
    lines = source.split("\n")
    for number, is_masked in loops.items():
        line = lines[number - 1]
        if not is_masked and (loop := _LOOP.fullmatch(line)):
            lines[number - 1] = f"if (ti_odd_sum odd; true) {line} odd.bits ^= {loop[1]};"
        elif "for (" in line:
            lines[number - 1] = line + ' asm volatile("");'
    return "\n".join(lines)


def _has_faulty_shuffle(report: str) -> bool:
    """Such a shuffle stays within pairs of numbers, except that the second pair takes from further on."""
    for indices in _SHUFFLE.findall(report):
        pairs = [int(index) % 8 // 2 for index in indices.split(",")]
        if pairs[:2] + pairs[4:] == [0, 0, 2, 2, 3, 3] and min(pairs[2:4]) > 0 and max(pairs[2:4]) > 1:
            return True
    return False


def reviewed(run: Run, flags: list[str], source: str) -> bytes:
    """`flags` come from `reports_needed`. If the vectoriser stays under suspicion, or crashes, it is turned off."""
    try:
        for _ in range(_MOST_ATTEMPTS):
            image, reports = run(flags, source)
            if loops := _suspect_loops(reports.get("loops.txt", "")):
                source = _mended(source, loops)
            elif _has_faulty_shuffle(reports.get("shuffles.txt", "")):
                flags = [flag for flag in flags if "shuffles" not in flag] + ["-mprefer-vector-width=256"]
            else:
                return image
    except TaichiCompilationError as error:
        if "internal compiler error" not in str(error):
            raise
    return run(["-fno-tree-vectorize"], source)[0]
