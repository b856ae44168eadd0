"""At the critical temperature, the Binder cumulant U = 1 - <m⁴> / 3<m²>² is nearly the same for every size."""

import matplotlib.pyplot as plt
import numpy as np
import xarray

ONSAGER = 2 / np.log(1 + np.sqrt(2))
BLOCKS = 10


def cumulants(moments):
    """U with each block of steps left out in turn, for the jackknife. The first tenth of the run is its warm-up."""
    settled = moments[["m2", "m4"]].isel(step=slice(1 + moments.sizes["step"] // 10, None))
    blocks = settled.coarsen(step=settled.sizes["step"] // BLOCKS, boundary="trim").mean().drop_vars("step")
    rest = (blocks.sum("step") - blocks) / (blocks.sizes["step"] - 1)
    return (1 - rest.m4 / (3 * rest.m2**2)).rename(step="block").drop_vars("status")


def with_error(estimates):
    return estimates.mean("block"), estimates.std("block") * np.sqrt(estimates.sizes["block"] - 1)


def crossing(temperatures, gap):
    """Where a parabola through the gap between two curves is 0."""
    roots = np.polynomial.Polynomial.fit(temperatures, gap, 2).roots()
    inside = [root.real for root in roots if not root.imag and temperatures.min() <= root.real <= temperatures.max()]
    if len(inside) != 1:
        raise ValueError("the cumulants do not cross once. Run more steps, or sweep a wider range of temperatures.")
    return inside[0]


def critical_temperature(large, small, medium):
    """`large` has the job's own results. The other two are named for entries of its `needs`."""
    sizes = {"small": small, "medium": medium, "large": large}
    u = xarray.concat(map(cumulants, sizes.values()), xarray.DataArray(list(sizes), dims="lattice"), join="inner")
    u = u.transpose("lattice", "block", "temperature")
    temperatures = u.temperature.values
    # Each smaller lattice against the largest.
    found = [[crossing(temperatures, gap) for gap in (u[-1] - each).values] for each in u[:-1]]
    critical, critical_error = with_error(xarray.DataArray(np.mean(found, axis=0), dims="block"))
    mean, error = with_error(u)

    figure, axes = plt.subplots(figsize=(6.4, 4))
    for name in sizes:
        axes.errorbar(temperatures, mean.sel(lattice=name), error.sel(lattice=name), marker="o", label=name)
    axes.axvspan(critical - critical_error, critical + critical_error, color="grey", alpha=0.3, label="crossing")
    axes.axvline(ONSAGER, color="black", linestyle="--", label=f"Onsager, {ONSAGER:.4f}")
    axes.set(xlabel="temperature", ylabel="Binder cumulant", title=f"Tc = {critical:.4f} ± {critical_error:.4f}")
    axes.legend()
    return {
        "critical_temperature": critical,
        "critical_temperature_error": critical_error,
        "cumulant": mean,
        "cumulant_error": error,
        "crossing": figure,
        "cumulants": mean.to_pandas().T,
    }
