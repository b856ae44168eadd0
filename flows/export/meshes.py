"""Which arrays lie on which grid or on which particles, going by their dimensions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.batch.choosing import DIRECTIONS, WIDEST_ELEMENT
from ti_flows.messages import JobError

_POSITIONS = re.compile(r"(.*_)?(x|xy|xyz|pos|positions?|points?|coords?|coordinates)(_.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Member:
    """An array, with its axes told apart."""

    name: str
    space: tuple[str, ...]
    components: tuple[str, ...]


@dataclass(frozen=True)
class Mesh:
    dims: tuple[str, ...]
    """The `space` of its first member. Those of the others have the same lengths, and the same meaning."""
    members: list[Member] = field(default_factory=list)
    positions: Member | None = None
    """If it is particles."""

    @property
    def directions(self) -> list[int]:
        """For each of `dims`, 0 for X, 1 for Y or 2 for Z. Those with other names take the free ones in turn."""
        named: dict[str, int] = {}
        for dim in self.dims:
            if (direction := DIRECTIONS.get(dim.lower())) is not None and direction not in named.values():
                named[dim] = direction
        free = (direction for direction in range(3) if direction not in named.values())
        return [named[dim] if dim in named else next(free) for dim in self.dims]


@dataclass(frozen=True)
class Scene:
    meshes: Sequence[Mesh]
    numbers: Sequence[Member]
    """The arrays that lie nowhere, such as an energy."""
    left_out: Sequence[str]
    """Those with more than three axes in space."""


def coordinates(data: xarray.Dataset, dim: str) -> NDArray[Any]:
    return np.asarray(data[dim].values, np.float64)  # xarray counts from 0 if there are none.


def arrange(data: xarray.Dataset, arrays: Sequence[str], positions: Sequence[str]) -> Scene:
    """`data` may have more than `arrays`, such as the positions of the particles that those lie on."""
    members = [_member(data, str(name), name in positions) for name in data.data_vars]
    meshes: list[Mesh] = []
    for member in sorted(members, key=_is_unnamed):
        if 1 <= len(member.space) <= 3:
            if (mesh := _home(data, member, meshes)) is None:
                meshes.append(mesh := Mesh(member.space))
            order = member.space if _is_unnamed(member) else mesh.dims
            mesh.members.append(Member(member.name, order, member.components))
    wanted = [mesh for mesh in meshes if any(member.name in arrays for member in mesh.members)]
    return Scene(
        [
            Mesh(mesh.dims, [each for each in mesh.members if each.name in arrays], _positions(data, mesh, positions))
            for mesh in wanted
        ],
        [member for member in members if not member.space and member.name in arrays],
        [member.name for member in members if len(member.space) > 3 and member.name in arrays],
    )


def _is_made_up(dim: str, name: str) -> bool:
    """Whether the store named this axis, because `dims` did not."""
    return bool(re.fullmatch(rf"{re.escape(name)}_\d+", dim))


def _is_unnamed(member: Member) -> bool:
    return all(_is_made_up(dim, member.name) for dim in member.space)


def _member(data: xarray.Dataset, name: str, is_positions: bool) -> Member:
    dims = [str(dim) for dim in data[name].dims if dim != "step"]
    if is_positions:
        if len(dims) != 2 or data.sizes[dims[1]] > 3:
            shape = [data.sizes[dim] for dim in dims]
            raise JobError(f"{name} has the shape {shape}, and positions have [n, 1], [n, 2] or [n, 3].")
        return Member(name, (dims[0],), (dims[1],))
    # `dims` names all axes of a shape, so those that it leaves unnamed are the element's.
    space = [dim for dim in dims if not _is_made_up(dim, name)] or list(dims)
    directed = [dim for dim in space if dim.lower() in DIRECTIONS]
    if len(directed) > 1:
        space = [dim for dim in space if dim in directed or (dim in data.coords and len(directed) < 3)]
    for _ in range(2):
        if space and data.sizes[last := space[-1]] <= WIDEST_ELEMENT and last not in (*directed, *data.coords):
            space.pop()
    return Member(name, tuple(space), tuple(dim for dim in dims if dim not in space))


def _home(data: xarray.Dataset, member: Member, meshes: Sequence[Mesh]) -> Mesh | None:
    """An array without `dims` joins the one mesh of its shape, since kernels pair elements by position."""
    if not _is_unnamed(member):
        return next((mesh for mesh in meshes if set(mesh.dims) == set(member.space)), None)
    shape = [data.sizes[dim] for dim in member.space]
    alike = [mesh for mesh in meshes if [data.sizes[dim] for dim in mesh.dims] == shape]
    return alike[-1] if len(alike) == 1 or (alike and _is_unnamed(alike[-1].members[0])) else None


def _positions(data: xarray.Dataset, mesh: Mesh, given: Sequence[str]) -> Member | None:
    chosen = [member for member in mesh.members if member.name in given]
    if not chosen and len(mesh.dims) == 1 and mesh.dims[0].lower() not in DIRECTIONS:
        vectors = [each for each in mesh.members if [data.sizes[dim] for dim in each.components] in ([2], [3])]
        chosen = [member for member in vectors if _POSITIONS.fullmatch(member.name)]
        chosen = chosen or ([] if mesh.dims[0] in data.coords else vectors)
    if len(chosen) > 1:
        names = " or ".join(member.name for member in chosen)
        raise JobError(f"The particles' positions could be {names}. Name one with --positions.")
    return chosen[0] if chosen else None
