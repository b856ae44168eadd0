"""`ti.dtypes`: the primitive types, and their class."""

from ti_runtime.base.dtypes import DataType, f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

__all__ = ["DataType", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u1", "u8", "u16", "u32", "u64"]
