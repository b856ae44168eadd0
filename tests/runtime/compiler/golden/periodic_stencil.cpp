struct alignas(8) k0_smooth_args { f32* b0; f32* b1; char unused16[80]; };
TI_INLINE void k0_smooth_main(f32* __restrict__ b0, f32* __restrict__ b1, i32 part, i32 parts) {
  for (i64 it0 = i64(0ull); it0 < i64(40ull); it0 += 1) {
    const i32 v1 = i32(it0);
    for (i32 it2 = 0; it2 < 1; it2 += 1) {
      const f32 v3 = (b0 + (i64(v1) * 100))[99];
      const f32 v4 = (b0 + (i64(v1) * 100))[1];
      const f32 v5 = f32(v3 + v4);
      const f32 v6 = f32(v5 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(it2)))[0] = v6;
    }
    for (i32 it7 = 1; it7 < 100; it7 += 1) {
      const i32 v8 = i32(it7 + (-1));
      const f32 v9 = (b0 + (i64(v1) * 100 + i64(it7)))[-1];
      const i32 v10 = i32(it7 + 1);
      const i32 v11 = i32(u32(v10) % u32(100));
      const f32 v12 = (b0 + (i64(v1) * 100 + i64(v11)))[0];
      const f32 v13 = f32(v9 + v12);
      const f32 v14 = f32(v13 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(it7)))[0] = v14;
    }
  }
}
TI_INLINE void k0_smooth_finish(f32* __restrict__ b0, f32* __restrict__ b1, i32 part, i32 parts) {

}
TI_INLINE i32 k0_smooth_parts(f32* b0, f32* b1, i32 part, i32 parts) {
  return 1;
}
TI_INLINE i32 k0_smooth_run(const k0_smooth_args* args, i32 part, i32 parts) {
  const bool first = part == TI_BEGIN;
  if (first) {
    parts = k0_smooth_parts(args->b0, args->b1, part, parts);
    if (parts > 1) return parts;
    part = 0;
  }
  if (part >= 0) k0_smooth_main(args->b0, args->b1, part, parts);
  if (first || part == TI_FINISH) k0_smooth_finish(args->b0, args->b1, part, parts);
  return 0;
}
TI_ENTRY(k0_smooth)
