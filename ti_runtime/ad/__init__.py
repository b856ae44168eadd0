"""`ti.ad`: derivatives of whole programs, in reverse and in forward mode."""

from ti_runtime.ad.companions import clear_all_gradients
from ti_runtime.ad.custom import grad_for, grad_replaced, no_grad
from ti_runtime.ad.forward_mode import FwdMode
from ti_runtime.ad.tape import Tape

__all__ = ["FwdMode", "Tape", "clear_all_gradients", "grad_for", "grad_replaced", "no_grad"]
