struct alignas(8) k0_axpy_norm_args { f32* b0; f32* b1; f32* b3; char unused24[72]; f32* b2; u32* b4; };
TI_INLINE void k0_axpy_norm_main(f32* b0, f32* b1, f32* b2, f32* b3, u32* b4) {
  f32 l0 = {};
  l0 = f32(0.0);
  const i32 v1 = i32(((i32)blockIdx.x) * 256);
  const i32 v2 = i32(v1 + ((i32)threadIdx.x));
  const f32 v3 = (b0 + (i32(v2)))[0];
  const f32 v4 = (b1 + (i32(v2)))[0];
  const f32 v5 = f32(ti_fma(v3, f32(2.5), v4));
  (b1 + (i32(v2)))[0] = v5;
  const f32 v6 = f32(v5 * v5);
  const f32 v7 = f32(v6 + f32(-0.0));
  ti_update(ti_op_add(), &l0, v7);
  const f32 v8 = l0;
  f32 v9;
  ti_block_reduce<ti_op_add, 256>(v8, f32(0.0), v9);
  const u1 v10 = u1(((i32)threadIdx.x) < 1);
  if (v10) {
    (b2 + (i32(((i32)blockIdx.x))))[0] = v9;
  }
}
TI_INLINE void k0_axpy_norm_finish(f32* b0, f32* b1, f32* b2, f32* b3, u32* b4) {
  f32 l0 = {};
  l0 = f32(0.0);
  for (i32 it1 = ((i32)threadIdx.x); it1 < 16; it1 += 256) {
    const f32 v2 = (b2 + (i32(it1)))[0];
    const f32 v3 = l0;
    const f32 v4 = f32(v3 + v2);
    l0 = v4;
  }
  const f32 v5 = l0;
  f32 v6;
  ti_block_reduce<ti_op_add, 256>(v5, f32(0.0), v6);
  const u1 v7 = u1(((i32)threadIdx.x) < 1);
  if (v7) {
    const f32 v8 = b3[0];
    const f32 v9 = f32(v8 + v6);
    b3[0] = v9;
  }
}
extern "C" __global__ void __launch_bounds__(256, 1) k0_axpy_norm(const k0_axpy_norm_args* args) {
  f32* const b0 = ti_global<4>(args->b0);
  f32* const b1 = ti_global<4>(args->b1);
  f32* const b2 = ti_global<4>(args->b2);
  f32* const b3 = ti_global<4>(args->b3);
  u32* const b4 = ti_global<4>(args->b4);
  ti_await_predecessor();
  k0_axpy_norm_main(b0, b1, b2, b3, b4);
  if (ti_is_last_block(b4)) k0_axpy_norm_finish(b0, b1, b2, b3, b4);
}
