"""`ti.lang.exception`: where Taichi programs import the exception classes from."""

from ti_runtime.errors import *  # noqa: F403
from ti_runtime.errors import __all__ as __all__
