"""What is known of the sign of a float."""

from ti_runtime.ir import nodes as ir


def is_sum_of_squares(value: ir.Value) -> bool:
    """Then it is not negative."""
    pending = [value]
    while pending:
        match (each := pending.pop()).op, each.args:
            case "mul" | "fma", (a, b, *rest) if a is b:
                pending += rest
            case "add", terms:
                pending += terms
            case _ if not (each.op == "const" and each.attr >= 0):
                return False
    return True
