struct alignas(8) k0_smooth_args { f32* b0; f32* b1; char unused16[80]; };
TI_INLINE void k0_smooth_main(f32* __restrict__ b0, f32* __restrict__ b1, i32 part, i32 parts) {
  for (i64 it0 = i64(0ull); it0 < i64(40ull); it0 += 1) {
    const i32 v1 = i32(it0);
#ifdef TI_LANES
    TI_WRITTEN_OUT
    for (i64 first = i64(1); first < i64(99); first += TI_LANES) {
    const i32 it2 = first;
    { ti_mask mask0 = ti_first_lanes(i64(99) - first);
      const i32 v3 = i32(it2 + (-1));
      const auto v4 = ti_load_lanes(mask0, &(b0 + (i64(v1) * 100 + i64(it2)))[-1]);
      const i32 v5 = i32(it2 + 1);
      const auto v6 = ti_load_lanes(mask0, &(b0 + (i64(v1) * 100 + i64(it2)))[1]);
      const ti_lanes<f32> v7 = v4 + v6;
      const ti_lanes<f32> v8 = v7 * ti_all(f32(f32(0.5)));
      ti_store_lanes(mask0, &(b1 + (i64(v1) * 100 + i64(it2)))[0], v8);
    } mask0_end:;
    }
#else
    for (i32 it2 = 1; it2 < 99; it2 += 1) {
      const i32 v3 = i32(it2 + (-1));
      const f32 v4 = (b0 + (i64(v1) * 100 + i64(it2)))[-1];
      const i32 v5 = i32(it2 + 1);
      const f32 v6 = (b0 + (i64(v1) * 100 + i64(it2)))[1];
      const f32 v7 = f32(v4 + v6);
      const f32 v8 = f32(v7 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(it2)))[0] = v8;
    }
#endif
    TI_SCALAR
    for (i32 it9 = 0; it9 < 2; it9 += 1) {
      const u1 v10 = u1(it9 < 1);
      const i32 v11 = i32(it9 + 98);
      const i32 v12 = i32(v10 ? it9 : v11);
      const i32 v13 = i32(v12 + (-1));
      const u1 v14 = u1(v13 < 0);
      const i32 v15 = i32(v12 + 99);
      const i32 v16 = i32(v14 ? v15 : v13);
      const i32 v17 = i32(v16);
      const f32 v18 = (b0 + (i64(v1) * 100 + i64(v17)))[0];
      const i32 v19 = i32(v12 + 1);
      const i32 v20 = i32(u32(v19) % u32(100));
      const f32 v21 = (b0 + (i64(v1) * 100 + i64(v20)))[0];
      const f32 v22 = f32(v18 + v21);
      const f32 v23 = f32(v22 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(v12)))[0] = v23;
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
