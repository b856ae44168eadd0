struct alignas(8) k0_axpy_norm_args { f32* b0; f32* b1; f32* b3; char unused24[72]; f32* b2; };
TI_INLINE void k0_axpy_norm_main(f32* __restrict__ b0, f32* __restrict__ b1, f32* __restrict__ b2, f32* __restrict__ b3, i32 part, i32 parts) {
  f32 l0 = {};
  l0 = f32(0.0);
  for (i32 it1 = 0; it1 < 4096; it1 += 1) {
    const f32 v2 = (b0 + (i64(it1)))[0];
    const f32 v3 = (b1 + (i64(it1)))[0];
    const f32 v4 = f32(v2 * f32(2.5));
    const f32 v5 = f32(v3 + v4);
    (b1 + (i64(it1)))[0] = v5;
    const f32 v6 = f32(v5 * v5);
    ti_update(ti_op_add(), &l0, v6);
  }
  const f32 v7 = l0;
  (b2 + (i64((part))))[0] = v7;
}
TI_INLINE void k0_axpy_norm_finish(f32* __restrict__ b0, f32* __restrict__ b1, f32* __restrict__ b2, f32* __restrict__ b3, i32 part, i32 parts) {
  f32 l0 = {};
  l0 = f32(0.0);
  for (i32 it1 = 0; it1 < (parts); it1 += 1) {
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
TI_ENTRY i32 k0_axpy_norm(const k0_axpy_norm_args* args, i32 part, i32 parts) {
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
