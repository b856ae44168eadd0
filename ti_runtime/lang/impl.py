"""`ti.lang.impl`: the way that Taichi programs read the settings."""

from ti_runtime.arrays.storage import require_all_placed
from ti_runtime.base.dtypes import DataType
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Config, require_default_types
from ti_runtime.values import trace

__all__ = ["current_cfg", "default_cfg", "get_cuda_compute_capability", "get_runtime", "inside_kernel"]


def current_cfg() -> Config:
    """The options of the current program, which `ti.cfg` also gives."""
    return trace.settings() if program.peek() else default_cfg()


class _Runtime:
    """What programs ask of Taichi's object of this name."""

    default_fp = property(lambda _: current_cfg().default_fp)
    default_ip = property(lambda _: current_cfg().default_ip)
    default_up = property(lambda _: current_cfg().default_up)
    print_full_traceback = property(lambda _: current_cfg().print_full_traceback)
    short_circuit_operators = property(lambda _: current_cfg().short_circuit_operators)
    unrolling_limit = property(lambda _: current_cfg().unrolling_limit)
    sync = staticmethod(program.sync)

    def set_default_fp(self, fp: DataType) -> None:
        """For what is declared or compiled from now on."""
        require_default_types(fp, self.default_ip)
        program.current().config.default_fp = fp

    def set_default_ip(self, ip: DataType) -> None:
        require_default_types(self.default_fp, ip)
        program.current().config.default_ip = ip

    def materialize(self) -> None:
        """Raises unless every field has its place. Memory is taken when it is first needed."""
        require_all_placed(program.current())

    def get_num_compiled_functions(self) -> int:
        """How many kernels the program has compiled: one for each set of argument types and templates."""
        return sum(len(getattr(each, "instances", ())) for each in program.current().resources)


def get_runtime() -> _Runtime:
    return _Runtime()


def default_cfg() -> Config:
    return Config()


def get_cuda_compute_capability() -> int:
    """Of the program's GPU, as in 90 for sm_90. It is 0 on the CPU."""
    return program.current().backend.compiler.dialect.options.compute_capability


def inside_kernel() -> bool:
    return trace.active.trace is not None
