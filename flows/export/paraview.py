"""A time series for ParaView: a .pvd file, which lists a VTK file for each mesh and step in a folder beside it."""

from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import xarray
from ti_flows.export.drafts import put_in_place
from ti_flows.export.meshes import Scene
from ti_flows.export.source import has_time_axis
from ti_flows.export.vtk import write_mesh

_MARK = "ti_flows_export"


def folder_of(file: Path) -> Path:
    return file.with_name(f"{file.stem}_vtk")


def _root(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(file).getroot()
    except (OSError, ElementTree.ParseError):
        return ElementTree.Element("none")


def mark_of(file: Path) -> object:
    return _root(file).get(_MARK)


def _pieces(file: Path) -> list[str]:
    """The names of the files that an export put in its folder."""
    root = _root(file)
    return [PurePosixPath(each.get("file", "")).name for each in root.iter("DataSet")] if root.get(_MARK) else []


def write(data: xarray.Dataset, scene: Scene, file: Path, mark: str) -> None:
    root = ElementTree.Element("VTKFile", {"type": "Collection", "version": "0.1", _MARK: mark})
    listed, folder = ElementTree.SubElement(root, "Collection"), folder_of(file)
    folder.mkdir()
    # What does not change is read once.
    names = [member.name for mesh in scene.meshes for member in mesh.members]
    data = data.assign({name: data[name].compute() for name in names if "step" not in data[name].dims})
    steps = data.step.values.tolist()
    for row, time in enumerate(data["time"].values.tolist() if has_time_axis(data) else steps):
        snapshot = data.isel(step=row)
        for part, mesh in enumerate(scene.meshes):
            stem = folder / f"part{part}-{steps[row]:0{len(str(steps[-1]))}}"
            piece = write_mesh(snapshot, mesh, scene.numbers, time, stem)
            entry = {"timestep": repr(time), "part": str(part), "file": f"{folder.name}/{piece.name}"}
            if len(scene.meshes) > 1:
                entry["name"] = (mesh.positions or mesh.members[0]).name
            ElementTree.SubElement(listed, "DataSet", entry)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)


def move(draft: Path, file: Path) -> None:
    """The old list goes first and the new one comes last, so that no list ever names a mixture of two exports."""
    folder, old = folder_of(file), _pieces(file)
    folder.mkdir(exist_ok=True)
    file.unlink(missing_ok=True)
    for name in old:
        (folder / name).unlink(missing_ok=True)
    for name in _pieces(draft):
        (folder_of(draft) / name).replace(folder / name)
    put_in_place(draft, file)
