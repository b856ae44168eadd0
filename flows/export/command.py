"""Checks a request, writes the export as a draft, and puts it in place."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray
from ti_flows import store
from ti_flows.batch.choosing import check_saved, saved_arrays, swept
from ti_flows.errors import JobError, RunError
from ti_flows.export import meshes, paraview
from ti_flows.export.drafts import draft_folder, not_its_own, put_in_place
from ti_flows.export.source import Source, along, open_source, with_steps
from ti_flows.messages import counted
from ti_flows.store.format.ensemble import SAVED
from ti_flows.store.format.head import JOB
from ti_flows.store.format.series import MAIN


@dataclass(frozen=True)
class Request:
    output: str
    file: str
    series: str = MAIN
    arrays: Sequence[str] = ()
    steps: str = ":"
    words: Sequence[str] = ()
    """Such as "alpha=0.1", which narrow a sweep."""
    positions: Sequence[str] = ()
    overwrite: bool = False


def export(request: Request) -> list[str]:
    """Gives sentences that say what was written, and what was not."""
    if "://" in request.file:
        raise JobError("An export is written to a local file. Copy it to S3 afterwards.")
    file = Path(request.file)
    if file.suffix.lower() not in (".nc", ".pvd"):
        raise JobError(f"Cannot export to {file}: its name must end with .nc for NetCDF, or .pvd for ParaView.")
    if file.is_dir():
        raise JobError(f"Cannot export to {file}: it is a folder.")
    try:
        source = open_source(request.output, request.series, request.words)
        others = {name: None for head in source.heads.values() for name in store.series_names(head)}
        others.pop(request.series, None)
        rest = [f"--series {name} exports the series '{name}'." for name in others if name != MAIN]
        if not (saved := saved_arrays(source.data)) or not source.data.step.size:
            raise JobError(
                " ".join(["There are no snapshots to export.", *(rest or ["A job keeps them with `save`."])])
            )
        check_saved([*request.arrays, *request.positions], saved)
        data, arrays = with_steps(source.data, request.steps), list(dict.fromkeys(request.arrays)) or saved
        write = _to_netcdf if file.suffix.lower() == ".nc" else _to_paraview
        notes = write(request, source, data, arrays, file)
    except OSError as error:
        raise RunError(f"Cannot write {file}: {error}") from None
    except (ValueError, RuntimeError) as error:  # Zarr's, for a damaged chunk.
        raise RunError(f"Cannot export {request.output}: {error}. `ti-flows verify` tells if it is damaged.") from None
    return [f"Wrote {file}: {_extent(data)}.", *notes, *_gaps(source), *_unfinished(data), *rest]


def _mark(source: Source, file: Path) -> str:
    """An export replaces only a file with its own mark, which a copy under another name does not have."""
    return hashlib.sha256(os.fsencode(f"{store.real(source.location)}\0{source.series}\0{file.name}")).hexdigest()[:16]


def _to_netcdf(request: Request, source: Source, data: xarray.Dataset, arrays: list[str], file: Path) -> list[str]:
    from ti_flows.export import netcdf  # Only this format needs HDF5.

    mark = _mark(source, file)
    if os.path.lexists(file) and not request.overwrite and netcdf.mark_of(file) != mark:
        raise not_its_own(file)
    attributes = {"title": str(data.attrs.get("title") or file.stem), "source": "ti-flows"}
    if not source.is_sweep:
        attributes["status"] = str(data.status.item())
        if job := store.read_file(store.join(source.location, JOB)):
            attributes["job"] = job.decode(errors="replace")
    with draft_folder(file) as folder:
        netcdf.write(data.drop_vars(set(data) - set(arrays)), folder / file.name, mark, attributes)
        source.check_unharmed([*arrays, *map(str, data.coords)])
        put_in_place(folder / file.name, file)
    return []


def _to_paraview(request: Request, source: Source, data: xarray.Dataset, arrays: list[str], file: Path) -> list[str]:
    if source.is_sweep:
        example = " ".join(f"{name}={data[name].values[0]}".replace(" ", "") for name in swept(data))
        raise JobError(
            f"A .pvd holds one run, and this is a sweep of {counted(data.status.size, 'point')}. "
            f"Choose one, as with `{example}`, or export them all to a .nc."
        )
    scene, mark = meshes.arrange(data, arrays, request.positions), _mark(source, file)
    notes = [f"{name} is left out: it has more than three axes in space." for name in scene.left_out]
    if not scene.meshes:
        raise JobError(" ".join(["No array is a grid or lies on particles. Export them to a .nc.", *notes]))
    if not request.overwrite and paraview.mark_of(file) != mark:
        pieces = paraview.folder_of(file)
        if taken := [path for path in (file, pieces) if os.path.lexists(path)]:
            raise not_its_own(taken[0])
    positions = [mesh.positions.name for mesh in scene.meshes if mesh.positions]
    with draft_folder(file) as folder:
        paraview.write(data, scene, folder / file.name, mark)
        source.check_unharmed([*arrays, *positions, *map(str, data.coords)])
        paraview.move(folder / file.name, file)
    return [*(f"The particles' positions are those in {name}." for name in positions), *notes]


def _extent(data: xarray.Dataset) -> str:
    first, last = int(data.step.min()), int(data.step.max())
    points = f" of {counted(data.status.size, 'point')}" if data.status.dims else ""
    span = f"steps {first:,} to {last:,}" if first < last else f"step {first:,}"
    return f"{counted(data.sizes[along(data)], 'snapshot')}{points}, {span}"


def _gaps(source: Source) -> list[str]:
    finished = [
        head.groups[source.series] for head in source.heads.values() if head.finished and source.series in head.groups
    ]
    counts = source.data[SAVED].values if SAVED in source.data.coords else [series.mark.count for series in finished]
    if np.all(np.equal(counts, source.data.sizes[along(source.data)])) or not source.is_sweep:
        return []
    return ["The points differ in the snapshots that they took, and each has NaN for those that it lacks."]


def _unfinished(data: xarray.Dataset) -> list[str]:
    if not (count := int((data.status != "finished").sum())):
        return []
    if data.status.dims:
        return [f"{count:,} of the points did not finish, and have NaN for what they lack. `status` says which."]
    return [f"The run is not finished ({data.status.item()}), so these are its snapshots so far."]
