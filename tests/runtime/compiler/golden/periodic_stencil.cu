struct alignas(8) k0_smooth_args { f32* b0; f32* b1; char unused16[80]; };
TI_INLINE void k0_smooth_main(f32* b0, f32* b1) {
  const i32 v0 = i32(((i32)blockIdx.x) * 64);
  const i32 v1 = i32(v0 + ((i32)threadIdx.x));
  const i32 v2 = i32(u32(v1) / u32(100));
  const u1 v3 = u1(v2 < 40);
  if (v3) {
    const i32 v4 = i32(v2);
    const i32 v5 = i32(u32(v1) % u32(100));
    const i32 v6 = i32(v5 + (-1));
    const u1 v7 = u1(v6 < 0);
    const i32 v8 = i32(v5 + 99);
    const i32 v9 = i32(v7 ? v8 : v6);
    const i32 v10 = i32(v9);
    const f32 v11 = (b0 + (i32(v4) * 100 + i32(v10)))[0];
    const i32 v12 = i32(v5 + 1);
    const i32 v13 = i32(u32(v12) % u32(100));
    const f32 v14 = (b0 + (i32(v4) * 100 + i32(v13)))[0];
    const f32 v15 = f32(v11 + v14);
    const f32 v16 = f32(v15 * f32(0.5));
    (b1 + (i32(v4) * 100 + i32(v5)))[0] = v16;
  }
}
extern "C" __global__ void __launch_bounds__(64, 1) k0_smooth(const k0_smooth_args* args) {
  f32* const b0 = ti_global<4>(args->b0);
  f32* const b1 = ti_global<4>(args->b1);
  ti_await_predecessor();
  k0_smooth_main(b0, b1);
}
