"""The names of Taichi's parts that are out of scope. A program may mention them; using one says what is missing."""

from typing import Any, NoReturn

from ti_runtime.base.errors import out_of_scope


class Absent:
    """Its attributes are absent too, so `ti.Mesh.load_meta(...)` is refused by its full name."""

    def __init__(self, name: str, feature: str) -> None:
        self._name, self._feature = name, feature

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"{self._name}.{name}", self._feature)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise out_of_scope(f"{self._feature} ({self._name})")

    def __repr__(self) -> str:
        return f"<{self._name}: out of scope>"


def _absent(feature: str, names: str) -> list[Absent]:
    return [Absent(f"ti.{name}", feature) for name in names.split()]


Mesh, MeshInstance, mesh_local, mesh_patch_idx = _absent("Meshes", "Mesh MeshInstance mesh_local mesh_patch_idx")
