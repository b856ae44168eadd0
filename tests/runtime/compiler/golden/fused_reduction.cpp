struct alignas(8) k0_axpy_norm_args { f32* b0; f32* b1; f32* b3; char unused24[72]; f32* b2; };
TI_INLINE void k0_axpy_norm_main(f32* __restrict__ b0, f32* __restrict__ b1, f32* __restrict__ b2, f32* __restrict__ b3, i32 part, i32 parts) {
  for (i64 it0 = i64(0ull); it0 < i64(1ull); it0 += 1) {
    alignas(64) f32 l1[16] = {};
    for (i64 it2 = i64(0ull); it2 < i64(256ull); it2 += 1) {
      TI_ROLLED
      for (i32 it3 = 0; it3 < 16; it3 += 1) {
        f32 l4 = {};
        const f32 v5 = l1[it3];
        l4 = v5;
        const i64 v6 = i64(it2 * i64(16ull));
        const i32 v7 = i32(v6);
        const i32 v8 = i32(v7 + it3);
        const f32 v9 = (b0 + (i64(v8)))[0];
        const f32 v10 = (b1 + (i64(v8)))[0];
        const f32 v11 = f32(ti_fma(v9, f32(2.5), v10));
        (b1 + (i64(v8)))[0] = v11;
        const f32 v12 = f32(v11 * v11);
        const f32 v13 = f32(v12 + f32(-0.0));
        ti_update(ti_op_add(), &l4, v13);
        const f32 v14 = l4;
        l1[it3] = v14;
      }
    }
    f32 v15;
    ti_fold<ti_op_add, 16>(l1, v15);
    (b2 + (i64(it0)))[0] = v15;
  }
}
TI_INLINE void k0_axpy_norm_finish(f32* __restrict__ b0, f32* __restrict__ b1, f32* __restrict__ b2, f32* __restrict__ b3, i32 part, i32 parts) {
  f32 l0 = {};
  l0 = f32(0.0);
  for (i32 it1 = 0; it1 < 1; it1 += 1) {
    const f32 v2 = (b2 + (i64(it1)))[0];
    const f32 v3 = l0;
    const f32 v4 = f32(v3 + v2);
    l0 = v4;
  }
  const f32 v5 = l0;
  const f32 v6 = b3[0];
  const f32 v7 = f32(v6 + v5);
  b3[0] = v7;
}
TI_INLINE i32 k0_axpy_norm_parts(f32* b0, f32* b1, f32* b2, f32* b3, i32 part, i32 parts) {
  return 1;
}
TI_INLINE i32 k0_axpy_norm_run(const k0_axpy_norm_args* args, i32 part, i32 parts) {
  const bool first = part == TI_BEGIN;
  if (first) {
    parts = k0_axpy_norm_parts(args->b0, args->b1, args->b2, args->b3, part, parts);
    if (parts > 1) return parts;
    part = 0;
  }
  if (part >= 0) k0_axpy_norm_main(args->b0, args->b1, args->b2, args->b3, part, parts);
  if (first || part == TI_FINISH) k0_axpy_norm_finish(args->b0, args->b1, args->b2, args->b3, part, parts);
  return 0;
}
TI_ENTRY(k0_axpy_norm)
