"""The IR as text. Names are given in order of appearance, so equal meanings print alike."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[object, str] = {}
        self.counts: Counter[str] = Counter()
        self.buffers: list[str] = []

    def name(self, thing: object, prefix: str) -> str:
        if thing not in self.names:
            self.names[thing] = f"{prefix}{self.counts[prefix]}"
            self.counts[prefix] += 1
        return self.names[thing]

    def storage(self, storage: ir.Storage) -> str:
        if isinstance(storage, ir.Local):
            return self.name(storage, "local")
        if storage not in self.names:
            shape = storage.layout.shape if storage.layout else f"{storage.ndim}-D"
            name = self.name(storage, storage.kind.name.lower())
            self.buffers.append(f"{name}: {storage.dtype}{list(storage.element_shape)} {shape}  # {storage.name}")
        return self.names[storage]

    def values(self, values: Iterable[ir.Value], indent: str = "") -> str:
        values = tuple(values)
        for value in walk.postorder(values, self.names):
            if value.op == "const":
                self.names[value] = f"{value.attr!r}{value.dtype}"
            elif value.op == "var":
                self.name(value, "%")
            else:
                attr = (self.storage(value.attr[0]), value.attr[1]) if value.op == "extent" else value.attr
                detail = "" if attr is None else f" {attr}"
                args = ", ".join(self.names[arg] for arg in value.args)
                self.lines.append(f"{indent}{self.name(value, '%')} = {value.op}.{value.dtype}({args}){detail}")
        return ", ".join(self.names[value] for value in values)

    def detail(self, statement: ir.Statement) -> str:
        match statement:
            case ir.Declare(local):
                return f"{self.storage(local)}: {local.dtype}[{local.components}]"
            case ir.Load(place=place) | ir.Store(place=place):
                return self.storage(place.storage)
            case ir.Atomic(op=op, place=place):
                return f"{op} {self.storage(place.storage)}"
            case ir.Call(name=name, target=target):
                return f"{name} {self.storage(target)}" if target else name
            case ir.Scope(label=label) | ir.Exit(label=label) | ir.Invoke(label=label):
                return "abort" if label is ir.ABORT else self.name(label, "label")
            case ir.Recursion(label=label, outputs=outputs):
                return " ".join([self.name(label, "label"), *map(self.storage, outputs)])
            case ir.For(step=step, hint=hint):
                return " ".join([*[f"step {step}"] * (step != 1), *([hint.name.lower()] if hint else [])])
        return ""

    def block(self, block: ir.Block, indent: str) -> None:
        for statement in block:
            used = self.values(walk.operands(statement), indent)
            defined = self.values(walk.results(statement) + walk.inner_variables(statement))
            words = [defined and f"{defined} =", type(statement).__name__.lower(), self.detail(statement), used]
            where = statement.line and f" # {PurePath(statement.line.file).name}:{statement.line.number}"
            self.lines.append(indent + " ".join(filter(None, [*words, where])))
            for position, inner in enumerate(walk.blocks(statement)):
                if position and inner:
                    self.lines.append(f"{indent}else")
                self.block(inner, indent + "  ")

    def section(self, title: str, block: ir.Block, indent: str) -> None:
        if block:
            self.lines.append(f"{indent}{title}:")
            self.block(block, indent + "  ")

    def loop(self, task: ir.LoopTask, indent: str) -> None:
        self.section("prologue", task.prologue, indent)
        for each in task.reductions:
            self.lines.append(f"{indent}{self.values([each.total])} = {each.op} of {self.storage(each.accumulator)}")
        self.block((ir.Parallel(task.axes, task.body),), indent)
        self.section("epilogue", task.epilogue, indent)

    def task(self, task: ir.Task, indent: str) -> None:
        head, inner = f"{indent}{self.name(task, 'task')} ({walk.title(task)})", indent + "  "
        match task:
            case ir.SerialTask(_, body):
                self.lines.append(f"{head}, serial:")
                self.block(body, inner)
            case ir.LoopTask():
                self.lines.append(f"{head}{', ordered' * task.ordered}{', backwards' * task.backwards}:")
                self.loop(task, inner)
            case ir.TiledTask(first, second, tiling):
                self.lines.append(f"{head}, {tiling.steps} steps on tiles of {tiling.shape}, in turn:")
                self.loop(first, inner)
                self.loop(second, inner)
            case ir.MappedTask(functions=functions):
                self.lines.append(f"{head}, mapped:")
                for each in functions:
                    self.section("sizing", each.sizing, inner)
                    parts = self.values([each.parts], inner)
                    self.section(f"main, in {parts} parts of {each.block_dim} threads", each.main, inner)
                    self.section("finish", each.finish, inner)

    def param(self, param: ir.Param, indent: str = "") -> str:
        return self.storage(param) if isinstance(param, ir.Buffer) else self.values([param], indent)

    def nodes(self, nodes: Iterable[Node], indent: str) -> None:
        """A task that stands in several places is spelled out at the first."""
        for node in nodes:
            if isinstance(node, Repeat):
                count = self.values([node.count], indent)
                count += f" {'%' if node.is_remainder else '/'} {node.divisor}" if node.divisor else ""
                self.lines.append(f"{indent}repeat {count}{f' while {self.storage(node.flag)}' if node.flag else ''}:")
                self.nodes(node.body, indent + "  ")
            elif isinstance(node, Use):
                self.lines.append(f"{indent}{node.kernel.name}({', '.join(self.param(a, indent) for a in node.args)})")
            elif node in self.names:
                self.lines.append(indent + self.names[node])
            else:
                self.task(node, indent)

    def text(self) -> str:
        return "\n".join(self.buffers + self.lines)


def kernel_text(kernel: ir.Kernel) -> str:
    printer = _Printer()
    for param in (*kernel.params, *kernel.results):
        printer.param(param)
    printer.section(f"kernel {kernel.name}", kernel.body, "")
    return printer.text()


def schedule_text(schedule: Schedule) -> str:
    printer = _Printer()
    for param in schedule.params:
        printer.param(param)
    printer.nodes(schedule.nodes, "")
    return printer.text()
