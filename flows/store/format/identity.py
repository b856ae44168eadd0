"""What makes two runs the same run.

The number of steps, the arch, checkpoint settings, names of dimensions and units are left out: they change no value.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray
from ti_flows.store.format.records import NOT_STORED

FIELD = " (field)"
"""Follows the name of a field among the inputs, as an array may have that name too."""


def digest(values: NDArray[Any]) -> str:
    """Hash an array's values, whatever their order and endianness in memory."""
    plain = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("<"))
    return xxhash.xxh3_128_hexdigest(plain.reshape(-1).view(np.uint8).data)


def _canonical(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    # Kernels give parameters their types, so 2 and 2.0 are one value. The sign of -0.0 can change a result.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 and str(value) != "-0.0":
        return int(value)
    return value


@dataclass(frozen=True)
class Evidence:
    """What it takes to compare a job with a store whose identity is of another scheme."""

    job: Mapping[str, Any]
    """As the data of a job file."""
    sources: Mapping[str, bytes]
    field_paths: Mapping[str, str]
    """The name of each field, by the one that scheme 1 gave it."""


@dataclass(frozen=True)
class Identity:
    """Each thing that decides a run's values, as text under the name that a user knows it by."""

    facts: Mapping[str, str]
    scheme: int = 1
    """How the kernels were hashed, and which facts there are."""
    evidence: Evidence | None = field(default=None, compare=False, repr=False, metadata=NOT_STORED)

    @classmethod
    def of(
        cls,
        *,
        kernels: Mapping[str, str],
        params: Mapping[str, object],
        seed: int,
        arrays: Mapping[str, tuple[Sequence[int], DTypeLike]],
        inputs: Mapping[str, str],
        save_every: int | None,
        saved: Sequence[str],
        others: Mapping[str, str] | None = None,
        scheme: int = 1,
        evidence: Evidence | None = None,
    ) -> Self:
        """`kernels` maps "init" and "step" to fingerprints, and `inputs` maps arrays to digests of starting values."""
        facts = {f"kernels.{name}": value for name, value in kernels.items()}
        facts |= {f"params.{name}": json.dumps(_canonical(value)) for name, value in params.items()}
        facts |= {
            f"arrays.{name}": f"{np.dtype(dtype).name}{[int(n) for n in shape]}"
            for name, (shape, dtype) in arrays.items()
        }
        facts |= {f"inputs.{name}": value for name, value in inputs.items()}
        facts |= {"seed": str(seed), "save.every": json.dumps(save_every), "save.arrays": json.dumps(sorted(saved))}
        return cls(dict(sorted({**facts, **(others or {})}.items())), scheme, evidence)

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps(dict(self.facts), sort_keys=True).encode()).hexdigest()[:32]

    def differences(self, stored: "Identity") -> list[str]:
        """One line for each fact in which this job differs from the stored one."""
        lines = []
        for key in sorted({*self.facts, *stored.facts}):
            was, now = stored.facts.get(key), self.facts.get(key)
            # A param that only one of the two takes shows in the facts of whatever takes it.
            if was != now and not (key.startswith("params.") and None in (was, now)):
                lines.append(_difference(key, was, now))
        return lines


def _difference(key: str, was: str | None, now: str | None) -> str:
    section, _, name = key.partition(".")
    if section == "kernels":
        return f"{key}: the kernels of `{name}`, or the calls to them, have changed"
    if section == "inputs" and name.endswith(FIELD):
        return f"the field {name.removesuffix(FIELD)}: the values that the kernels' file gives it differ"
    if section == "inputs":
        return f"arrays.{name}.from: the starting values have changed"
    if section in ("python", "files") and None in (was, now):
        return f"{name}: only {'the stored job' if now is None else 'this job'} uses this file"
    if section in ("python", "files"):
        return f"{name}: {'the Python code has' if section == 'python' else 'the contents have'} changed"
    label = {"calls": name, "is": f"arrays.{name}.is"}.get(section, key)
    return f"{label}: {was or 'absent'} in the store, {now or 'absent'} in this job"
