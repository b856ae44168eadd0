"""Reads GCC's own reports of what it vectorised, and compiles again where it may have gone wrong.

No flag turns off just the faulty parts. Those seen in versions 11 to 15 are:
- Loops in which like statements are vectorised as a group ("SLP"). A group of sums may give a wrong total, and before
  15 loads under a condition are not reordered.
- Before 15.3, with AVX-512, one kind of shuffle of eight doubles, for which it picks the wrong instruction.
"""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from ti_runtime.base.errors import TaichiCompilationError

Run = Callable[[list[str], str], tuple[bytes, dict[str, str]]]
"""Compiles a source with some more flags. Gives the library, and the text of each .txt file that was written."""

_MOST_ATTEMPTS = 4
_STEP = re.compile(r"^\S+?:(\d+):\d+: note: +(-+>vectorizing .*|LOOP VECTORIZED|.*(?:def:|transform) reduction)", re.M)
_SECOND_MEMBER = re.compile(r"^\S+?:(\d+):\d+: note:\s+stmt 1 .* = PHI ", re.M)
_LOOP = re.compile(r" *for \(\w+ (\w+) = .*\{")
_SHUFFLE = re.compile(r"VEC_PERM_EXPR <[^<>]*\{ ((?:\d+, ){7}\d+) \}>")


@dataclass(frozen=True)
class Gcc:
    version: tuple[int, ...]
    has_avx512: bool


@cache
def identify(command: tuple[str, ...]) -> Gcc | None:
    """None for another compiler."""
    macros = subprocess.run([*command, "-dM", "-E", "-x", "c++", "-"], input="", capture_output=True, text=True).stdout
    version = tuple(map(int, re.findall(r"__GNUC__ (\d+)", macros) + re.findall(r"__GNUC_MINOR__ (\d+)", macros)))
    return Gcc(version, "__AVX512F__" in macros) if version and "__clang__" not in macros else None


def _suspect_loops(gcc: Gcc, report: str) -> dict[int, bool]:
    """The line on which each begins, and whether it has loads under a condition."""
    found: dict[int, bool] = {}
    in_group, is_old = False, gcc.version < (15,)
    for line, step in _STEP.findall(report) if "vectorizing SLP node" in report else ():
        in_group = "SLP node" in step or (in_group and step.endswith(" reduction"))
        if in_group and is_old and ".MASK_LOAD" in step:
            found[int(line)] = True
        elif in_group and step.endswith(" reduction"):
            found.setdefault(int(line), False)
    # From 15 on, a lone statement counts as a group too.
    return found if is_old or not found else {n: False for n in map(int, _SECOND_MEMBER.findall(report)) if n in found}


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


def reviewed(gcc: Gcc, run: Run, source: str) -> bytes:
    """If the vectoriser stays under suspicion, or crashes, it is turned off."""
    shuffles = ["-fdump-tree-optimized=shuffles.txt"] if gcc.has_avx512 and gcc.version < (15, 3) else []
    try:
        for _ in range(_MOST_ATTEMPTS):
            image, reports = run(["-fdump-tree-vect-details=loops.txt", *shuffles], source)
            if loops := _suspect_loops(gcc, reports.get("loops.txt", "")):
                source = _mended(source, loops)
            elif _has_faulty_shuffle(reports.get("shuffles.txt", "")):
                shuffles = ["-mprefer-vector-width=256"]
            else:
                return image
    except TaichiCompilationError as error:
        if "internal compiler error" not in str(error):
            raise
    return run(["-fno-tree-vectorize"], source)[0]
