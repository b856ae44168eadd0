"""From a graph's nodes to a schedule of kernels. Stretches that repeat are rolled into loops, which compile once."""

from ti_runtime.base.dtypes import i32
from ti_runtime.frontend.captures import Captures
from ti_runtime.frontend.parameter_kinds import parameter_for
from ti_runtime.graph.arg import Arg
from ti_runtime.graph.nodes import Dispatch, LoopNode, Node, first_uses
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import schedule
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.periods import runs, spelled
from ti_runtime.runtime.program import Program

_LONGEST_PERIOD = 256
_FEWEST_TURNS = 3


def arguments_of(root: Node) -> dict[str, Arg]:
    return {arg.name: arg for node in first_uses(root) for arg in node.symbolic_args}


class Lowering:
    """Runs the front end on each kernel. `wide` names the arrays that need 64-bit indices."""

    def __init__(self, program: Program, root: Node, wide: frozenset[str] = frozenset()) -> None:
        self._wide = wide
        self.args = arguments_of(root)
        self.params: dict[str, list[ir.Param]] = {name: [] for name in self.args}
        for name, arg in self.args.items():
            parameter_for(program, name, name, arg._annotation).declare(arg._key, None, self.params[name])
        self.captures: dict[Captures, None] = {}
        self._environments: list[Environment] = []
        self._lowered: dict[int, tuple[schedule.Node, ...]] = {}
        self._repeats: dict[tuple[object, ...], schedule.Repeat] = {}
        params = tuple(param for params in self.params.values() for param in params)
        self.schedule = schedule.Schedule(params, self._lower(root))
        self.environment = Environment.merged(self._environments)

    def _lower(self, node: Node) -> tuple[schedule.Node, ...]:
        if id(node) not in self._lowered:
            if isinstance(node, Dispatch):
                instance = node.instance(self._wide)
                self.captures[instance.captures] = None
                self._environments.append(instance.environment)
                args = tuple(param for arg in node.symbolic_args for param in self.params[arg.name])
                self._lowered[id(node)] = (schedule.Use(instance.code, args),)
            elif isinstance(node, LoopNode):
                self._lowered[id(node)] = self._loop(self._lower(node.body), node.count, node.flag, node.is_long)
            else:
                self._lowered[id(node)] = self._roll([item for child in node for item in self._lower(child)])
        return self._lowered[id(node)]

    def _loop(
        self, body: tuple[schedule.Node, ...], count: int | Arg, flag: Arg | None = None, is_long: bool = False
    ) -> tuple[schedule.Node, ...]:
        if not body or count == 0 or (count == 1 and flag is None):
            return body if count != 0 else ()
        match body:
            case (schedule.Repeat(inner, ir.Value("const", attr=turns), None),) if (
                isinstance(count, int) and flag is None and i32.holds(turns * count)
            ):
                return self._loop(inner, turns * count)
        if (body, count, flag) not in self._repeats:
            times = self.params[count.name][0] if isinstance(count, Arg) else ir.const(count)
            test = self.params[flag.name][0] if flag else None
            assert isinstance(times, ir.Value) and not isinstance(test, ir.Value)
            self._repeats[body, count, flag] = schedule.Repeat(body, times, test, is_long)
        return (self._repeats[body, count, flag],)

    def _roll(self, nodes: list[schedule.Node]) -> tuple[schedule.Node, ...]:
        out: list[schedule.Node] = []
        for start, period, turns in runs(spelled(nodes), _FEWEST_TURNS, _LONGEST_PERIOD):
            stretch = nodes[start : start + period]
            out += self._loop(self._roll(stretch), turns) if turns > 1 else stretch
        return tuple(out)
