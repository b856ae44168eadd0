"""SciPy's L-BFGS-B, one iteration at a time. SciPy keeps its own loop, so that waits on a thread between them."""

import importlib
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
_LEAST_GAIN = 1e-6  # of the loss at which SciPy started


class Point(NamedTuple):
    at: Vector
    loss: float
    gradient: Vector

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.gradient).all())


class _Closed(Exception):
    """Ends SciPy's loop."""


class Descent:
    """SciPy sees each number as a share of its range, and the loss as a share of the first, so units do not matter.

    It may stop only because the loss is far below the first, or because the curvature that it learned was that of
    another place. So it starts again from there, until that gains nothing.
    """

    def __init__(self, evaluate: Callable[[Vector], Point], start: Point, low: Vector, high: Vector) -> None:
        self._evaluate, self._best, self._tried = evaluate, start, start
        self._low, self._high = low, high
        self._unit = np.where(np.isfinite(high - low), high - low, np.where(start.at == 0, 1, abs(start.at)))
        self._requests: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.backed_off = 0
        """How many trials were not finite."""
        self._begin()

    @property
    def _scale(self) -> float:
        return abs(self._start.loss) or 1.0

    def _begin(self) -> None:
        self._start = self._best
        threading.Thread(target=self._minimize, name="fit", daemon=True).start()

    def _ask(self, kind: str, shares: Vector) -> Any:
        self._requests.put((kind, np.array(shares)))
        if (answer := self._answers.get()) is None:
            raise _Closed
        return answer

    def _minimize(self) -> None:
        try:
            optimize = importlib.import_module("scipy.optimize")  # It takes a while, and most jobs have no fit.
            optimize.minimize(
                lambda shares: self._ask("trial", shares),
                np.zeros_like(self._start.at),
                jac=True,
                method="L-BFGS-B",
                bounds=optimize.Bounds(*((end - self._start.at) / self._unit for end in (self._low, self._high))),
                callback=lambda shares: self._ask("iteration", shares),
                options={"maxiter": 1 << 30, "maxfun": 1 << 30, "ftol": 1e-15, "gtol": 1e-12},
            )
            self._requests.put(("end", None))
        except _Closed:
            pass
        except Exception as error:
            self._requests.put(("error", error))

    def _trial(self, shares: Vector) -> tuple[float, Vector]:
        at, best = np.clip(self._start.at + shares * self._unit, self._low, self._high), self._best
        point = best if np.array_equal(at, best.at) else self._evaluate(at)
        if not point.is_finite:
            # As if the loss were a parabola along the step, which is least a quarter of the way there.
            point = Point(at, best.loss + abs(float(best.gradient @ (at - best.at))), -3 * best.gradient)
            self.backed_off += 1
        elif point.loss < self._tried.loss:
            self._tried = point
        return point.loss / self._scale, point.gradient * self._unit / self._scale

    def iterate(self) -> tuple[Point, bool]:
        """The best point so far, and whether no further iteration can improve on it."""
        while True:
            kind, value = self._requests.get()
            if kind == "error":
                raise value
            if kind == "trial":
                self._answers.put(self._trial(value))
                continue
            before, self._best = self._best, self._tried
            if kind == "iteration":
                self._answers.put(True)
                return self._best, False
            if self._start.loss - self._best.loss <= _LEAST_GAIN * self._scale:
                return self._best, True
            self._begin()
            if self._best is not before:
                return self._best, False

    def close(self) -> None:
        self._answers.put(None)
