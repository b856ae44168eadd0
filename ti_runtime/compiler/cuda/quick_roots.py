"""Takes a square root in one instruction, where three more would serve only operands that are too small to be normal.

That instruction takes such an operand as zero, and so loses a root of 2⁻⁶³ at most. It is used for a length whose
every use is too coarse to show that, as in `p.norm() - 0.7` or `r.norm() < 0.1`. No result changes.
"""

from collections import defaultdict
from dataclasses import replace

from ti_runtime.base.dtypes import f32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis.signs import is_sum_of_squares
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter

_LOST = 2.0**-63
_ABSORBS = 2.0**26  # A number does not change when less than this share of it is added.

Users = dict[ir.Value, list[ir.Value | None]]  # None stands for a statement


def _is_unseen(value: ir.Value, doubt: float, users: Users) -> bool:
    """Whether nothing depends on which number it is, among those that are no further from zero than `doubt`."""
    for user in users[value]:
        if user is None or user.op not in ("add", "sub", "lt", "le"):
            return False
        other = user.args[user.args[0] is value]
        if other.op == "const" and abs(other.attr) > doubt * _ABSORBS:
            continue
        # Either the other term absorbs it, or their sum is small too.
        if user.op in ("lt", "le") or doubt > _LOST or not _is_unseen(user, 2 * doubt * _ABSORBS, users):
            return False
    return True


class _Quickener(Rewriter):
    def __init__(self, quick: set[ir.Value]) -> None:
        super().__init__()
        self._quick = quick

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        return ir.Value("quick_sqrt", f32, args) if old in self._quick else super().node(old, args)


def quick_roots(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    values = walk.values(task.body) if options.fast_math else []
    roots = [
        value for value in values if value.op == "sqrt" and value.dtype is f32 and is_sum_of_squares(value.args[0])
    ]
    if not roots:
        return task
    users: Users = defaultdict(list)
    for value in values:
        for operand in value.args:
            users[operand].append(value)
    for statement in walk.statements(task.body):
        for operand in walk.operands(statement):
            users[operand].append(None)
    return replace(task, body=_Quickener({root for root in roots if _is_unseen(root, _LOST, users)}).block(task.body))
