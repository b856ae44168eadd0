"""Points and meshes as PLY files: a header, and then NumPy's records."""

import os
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.media.images import as_array
from ti_runtime.runtime.logs import warn_caller

_TYPES = {
    "char": "i1", "uchar": "u1", "short": "<i2", "ushort": "<u2", "int": "<i4", "uint": "<u4", "float": "<f4",
    "double": "<f8",
}  # fmt: skip
_CORNERS = {"tri": 3, "quad": 4}
_Path = str | os.PathLike[str]


class _Element:
    """The vertices or the faces."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count
        self.channels: dict[str, tuple[str, HostArray]] = {}

    def add(self, key: str, data_type: str, data: Any) -> None:
        """Several numbers for each become the channels `key_1`, `key_2` and so on."""
        if data_type not in _TYPES:
            return warn_caller(f"The channel {key} is left out: {data_type!r} is not one of {', '.join(_TYPES)}")
        if len(key.split()) != 1:
            raise ValueError(f"The name of a channel must be one word, not {key!r}")
        values = as_array(data, f"The channel {key}")
        if not values.size or not (values.size == self.count or (values.ndim == 2 and len(values) == self.count)):
            raise ValueError(f"The channel {key} has the shape {values.shape}, for a {self.name} count of {self.count}")
        columns = values.reshape(self.count, -1).T.astype(_TYPES[data_type])
        for number, column in enumerate(columns, 1):
            self.channels[key if len(columns) == 1 else f"{key}_{number}"] = data_type, column

    def header(self, *first: str) -> list[str]:
        properties = [*first, *(f"{kind} {key}" for key, (kind, _) in self.channels.items())]
        return [f"element {self.name} {self.count}", *(f"property {each}" for each in properties)]

    def records(self, *first: HostArray) -> Any:
        return np.rec.fromarrays([*first, *(column for _, column in self.channels.values())])


class PLYWriter:
    """Gathers channels, each with a value for every vertex or face, and exports them."""

    def __init__(
        self, num_vertices: int, num_faces: int = 0, face_type: str = "tri", comment: str = "created by PLYWriter"
    ) -> None:
        if num_vertices <= 0 or num_faces < 0:
            raise ValueError(f"A PLY file cannot have {num_vertices} vertices and {num_faces} faces")
        if face_type not in _CORNERS:
            raise ValueError(f"face_type must be 'tri' or 'quad', not {face_type!r}")
        self.num_vertices, self.num_faces, self.face_type, self.comment = num_vertices, num_faces, face_type, comment
        self._vertices, self._faces = _Element("vertex", num_vertices), _Element("face", num_faces)
        self._corners: HostArray | None = None

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        self._vertices.add(key, data_type, data)

    def _add_floats(self, **channels: Any) -> None:
        for key, data in channels.items():
            self._vertices.add(key, "float", data)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        self._add_floats(x=x, y=y, z=z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        self._add_floats(nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        self._add_floats(vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        self._add_floats(red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        self._add_floats(Alpha=alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        self._add_floats(red=r, green=g, blue=b, Alpha=a)

    def add_vertex_id(self) -> None:
        self._vertices.add("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        self._vertices.add("piece", "int", piece)

    def add_faces(self, indices: Any) -> None:
        corners, count = as_array(indices, "The faces"), _CORNERS[self.face_type]
        if corners.size != self.num_faces * count:
            raise ValueError(f"{self.num_faces} faces need {self.num_faces * count} indices, not {corners.size}")
        if corners.size and not 0 <= corners.min() <= corners.max() < self.num_vertices:
            raise ValueError(f"The indices of faces must be from 0 to {self.num_vertices - 1}")
        self._corners = corners.reshape(self.num_faces, count).astype("<i4")

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        self._faces.add(key, data_type, data)

    def add_face_id(self) -> None:
        self._faces.add("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        self._faces.add("piece", "int", piece)

    def sanity_check(self) -> None:
        if not self._vertices.channels.keys() >= {"x", "y", "z"}:
            raise ValueError("The vertices have no positions: call add_vertex_pos first")
        if self.num_faces and self._corners is None:
            raise ValueError("The faces have no indices: call add_faces first")

    def _write(self, path: _Path, encoding: str) -> None:
        self.sanity_check()
        lines = ["ply", f"format {encoding} 1.0", *(f"comment {line}" for line in self.comment.splitlines())]
        lines += self._vertices.header()
        tables = [self._vertices.records()]
        if self.num_faces and self._corners is not None:
            lines += self._faces.header("list uchar int vertex_indices")
            tables.append(self._faces.records(np.full(self.num_faces, self._corners.shape[1], "u1"), *self._corners.T))
        with open(path, "wb") as file:
            file.write("\n".join([*lines, "end_header\n"]).encode())
            for table in tables:
                if encoding == "ascii":
                    np.savetxt(file, table, "%s")
                else:
                    file.write(table.tobytes())

    def export(self, path: _Path) -> None:
        self._write(path, "binary_little_endian")

    def export_ascii(self, path: _Path) -> None:
        self._write(path, "ascii")

    def export_frame(self, series_num: int, path: _Path) -> None:
        """For the number 7, "cloud.ply" becomes "cloud_000007.ply"."""
        self.export(_numbered(path, series_num))

    def export_frame_ascii(self, series_num: int, path: _Path) -> None:
        self.export_ascii(_numbered(path, series_num))


def _numbered(path: _Path, number: int) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{number:06d}.ply"
