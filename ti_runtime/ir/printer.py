"""The IR as text. Names are given in order of appearance, so equal meanings print alike."""

from collections import Counter
from collections.abc import Iterable

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[object, str] = {}
        self.counts: Counter[str] = Counter()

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
            self.lines.append(f"{name}: {storage.dtype}{list(storage.element_shape)} {shape}")
        return self.names[storage]

    def list(self, values: Iterable[ir.Value], indent: str = "") -> str:
        values = tuple(values)
        for value in walk.postorder(values, self.names):
            if value.op == "const":
                self.names[value] = f"{value.attr!r}{value.dtype}"
            elif value.op == "var":
                self.name(value, "%")
            else:
                attr = (self.storage(value.attr[0]), value.attr[1]) if value.op == "extent" else value.attr
                detail = "" if attr is None or value.op == "arg" else f" {attr}"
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
            case ir.For(step=step) if step != 1:
                return f"step {step}"
        return ""

    def block(self, block: ir.Block, indent: str) -> None:
        for statement in block:
            used = self.list(walk.operands(statement), indent)
            defined = self.list(walk.results(statement) + walk.inner_variables(statement))
            words = [defined and f"{defined} =", type(statement).__name__.lower(), self.detail(statement), used]
            self.lines.append(indent + " ".join(filter(None, words)))
            for position, inner in enumerate(walk.blocks(statement)):
                if position and inner:
                    self.lines.append(f"{indent}else")
                self.block(inner, indent + "  ")


def kernel_text(kernel: ir.Kernel) -> str:
    printer = _Printer()
    for param in (*kernel.params, *kernel.results):
        if isinstance(param, ir.Buffer):
            printer.storage(param)
        else:
            printer.list([param])
    printer.block(kernel.body, "")
    return "\n".join(printer.lines)
