"""`ti.DeviceCapability`."""


class DeviceCapability:
    """Taichi's caps, which are all for SPIR-V. A module accepts them and has no use for them."""

    spirv_version_1_3, spirv_version_1_4, spirv_version_1_5 = (f"spirv_version={1 << 16 | n << 8}" for n in (3, 4, 5))


for _feature in """
    atomic_float atomic_float16 atomic_float16_add atomic_float16_minmax atomic_float64 atomic_float64_add
    atomic_float64_minmax atomic_float_add atomic_float_minmax atomic_int64 float16 float64 int16 int64 int8
    no_integer_wrap_decoration non_semantic_info physical_storage_buffer subgroup_arithmetic subgroup_ballot
    subgroup_basic subgroup_vote variable_ptr
    """.split():  # noqa: SIM905
    setattr(DeviceCapability, f"spirv_has_{_feature}", f"spirv_has_{_feature}")
