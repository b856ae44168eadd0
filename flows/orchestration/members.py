"""The table in an ensemble's report: how its members ended, and their last scalars as a mean and a spread."""

from typing import TYPE_CHECKING, Any

import numpy as np
from ti_flows import store
from ti_flows.markdown import cell
from ti_flows.orchestration.sections import as_table

if TYPE_CHECKING:
    import xarray

_MOST_ROWS, _MOST_SCALARS = 50, 4


def members_table(output: str) -> list[str]:
    from ti_flows.batch.dataset import open_output  # xarray takes a while to import.

    try:
        return _table(open_output(output))
    except (store.StoreError, OSError, ValueError, KeyError, RuntimeError):  # Zarr's, for a damaged array.
        return []


def _last(history: "xarray.DataArray") -> str:
    values = history.values.reshape(-1)
    return f"{kept[-1]:.6g}" if len(kept := values[~np.isnan(values)]) else ""


def _table(members: "xarray.Dataset") -> list[str]:
    from ti_flows.batch.choosing import swept
    from ti_flows.batch.spread import is_band, over_seeds, spread_of

    data = over_seeds(members)
    dims, params = data.status.dims, swept(data)
    scalars = [str(name) for name, each in data.items() if each.size == data.status.size * data.sizes.get("step", 0)]
    scalars = [name for name in scalars if "step" in data[name].dims and not is_band(data, name)][:_MOST_SCALARS]

    def row(number: int) -> list[str]:
        index: dict[Any, Any] = dict(zip(dims, np.unravel_index(number, data.status.shape), strict=True))
        case, fates = data.isel(index), members.status.isel(index).values
        cells = [cell(str(case[name].item()), width=30) for name in params]
        cells += [f"{np.count_nonzero(fates == fate):,}" for fate in ("finished", "failed")]
        for name in scalars:
            spread, mean = spread_of(data, name), _last(case[name])
            cells.append(
                mean if spread is None or not mean else f"{mean} \N{PLUS-MINUS SIGN} {_last(spread.isel(index))}"
            )
        return cells

    numbers = np.unique(np.linspace(0, data.status.size - 1, min(data.status.size, _MOST_ROWS)).round().astype(int))
    headings = [*(cell(name, width=30) for name in params), "Finished", "Failed"]
    headings += [cell(f"Last {name}", width=30) for name in scalars]
    sample = [f"The table has {len(numbers)} of {data.status.size:,} rows."] * (len(numbers) < data.status.size)
    return [as_table(headings, map(row, numbers.tolist())), *sample]
