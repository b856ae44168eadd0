import pytest

from ti_runtime.base.dtypes import f32, i32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.verifier import InvalidIRError, verify

LINE = ir.flat_buffer("line", ir.Kind.NDARRAY, i32, 4)
FIRST, LOADED, TRUE = ir.Place(LINE, (ir.ZERO,)), ir.var(i32), ir.ZERO < 1

BROKEN = {
    "outside its scope": (ir.If(TRUE, (ir.Load(LOADED, FIRST),)), ir.Store(FIRST, LOADED)),
    "defined twice": (ir.Load(LOADED, FIRST), ir.Load(LOADED, FIRST)),
    "wrong type": (ir.Store(FIRST, ir.const(1, f32)),),
    "differ in type": (ir.Store(FIRST, ir.Value("add", i32, (ir.ZERO, ir.const(1, f32)))),),
    "number of indices": (ir.Load(LOADED, ir.Place(LINE)),),
    "not declared": (ir.Load(LOADED, ir.Place(ir.Local(i32))),),
    "label is not in scope": (ir.Exit(ir.Label()),),
    "nested": (ir.If(TRUE, (ir.Parallel((), ()),)),),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_named(rule):
    with pytest.raises(InvalidIRError, match=rule):
        verify(BROKEN[rule])
