"""Each shipped simulation, copied as a user would copy it, against theory or published figures."""

import numpy as np
import pytest
import ti_flows
from ti_flows.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, overrides=None, **params):
        assert main(["new", name]) == 0
        overrides = {f"params.{key}": value for key, value in params.items()} | (overrides or {})
        return ti_flows.open(ti_flows.run(f"{name}.yaml", overrides, local=True).output).load()

    return run


def start_from(**arrays):
    for name, values in arrays.items():
        np.save(f"{name}.npy", values)
    return {"init": None} | {f"arrays.{name}.from": f"{name}.npy" for name in arrays}


def test_the_hot_spot_spreads_as_a_gaussian(run):
    data = run("heat", {"steps": 300})
    n, alpha = 256, 0.2
    start = n**2 / 400  # the variance, in cells
    variance = start + 2 * alpha * 2 * data.step.values[:, None, None]
    y, x = np.mgrid[:n, :n] - n / 2
    assert abs(data.u.values - 100 * start / variance * np.exp(-(x**2 + y**2) / (2 * variance))).max() < 0.05


def test_the_cavity_has_the_extrema_of_ghia_ghia_and_shin(run):
    velocity = run("cavity", {"steps": 100}, n=49).velocity
    assert abs(velocity[-1] - velocity[-2]).max() < 1e-3
    u, v = velocity[-1].isel(x=24, component=0), velocity[-1].isel(y=24, component=1)
    assert [u.min().item(), v.max().item(), v.min().item()] == pytest.approx([-0.211, 0.175, -0.245], rel=0.05)


def test_taylor_green_vortices_drift_and_decay(run):
    n, viscosity = 64, 0.05
    data = run("taylor_green", {"steps": 40}, n=n)
    time = data.step.values * 20 * 0.005
    assert data.energy.values == pytest.approx(np.exp(-4 * viscosity * time) / 4, rel=0.02)
    # The energy alone would decay so even if nothing were advected.
    x, y = (np.mgrid[:n, :n] + 0.5) * 2 * np.pi / n - np.reshape([0.5, 0.25], (2, 1, 1)) * time[-1]
    exact = 2 * np.sin(x) * np.sin(y) * np.exp(-2 * viscosity * time[-1])
    assert abs(data.vorticity[-1].values - exact).max() < 0.03 * exact.max()


def test_the_dam_break_keeps_its_mass_and_owes_its_momentum_to_gravity_and_the_walls(run):
    data = run("dam_break", {"steps": 30}, n=48, particles=3000, dt=4e-4)
    mass, time = 0.3 * 0.6, data.step.values * 50 * 4e-4
    assert data.mass.values == pytest.approx(mass, rel=1e-5)
    weight = np.outer(time, [0, -9.8 * mass])
    assert abs(data.momentum.values - data.wall_impulse.values - weight).max() < 1e-4 * abs(weight).max()
    assert data.position.min() > 0 and data.position.max() < 1
    # No front outruns that of Ritter's solution, at twice the speed of a shallow-water wave.
    front = data.position.isel(axis=0).max("particle").values
    assert (front - front[0] <= 2 * np.sqrt(9.8 * 0.6) * time).all()
    assert front[-1] > 0.9


def test_two_bodies_keep_the_period_and_the_energy_of_kepler(run):
    masses, axis, eccentricity = np.array([0.8, 0.2]), 1.5, 0.5
    period, nearest = 2 * np.pi * axis**1.5, axis * (1 - eccentricity)
    shares = np.array([[-masses[1]], [masses[0]]])
    start = start_from(
        mass=masses, position=shares * [nearest, 0, 0], velocity=shares * [0, np.sqrt(2 / nearest - 1 / axis), 0]
    )
    data = run("nbody", start | {"steps": 600}, n=2, softening=1e-4, dt=period / 2000)
    apart = data.position.diff("body").squeeze("body")
    assert apart.sel(step=[200, 400, 600]).values == pytest.approx(np.tile([nearest, 0, 0], (3, 1)), abs=3e-3)
    assert apart.sel(step=100).values == pytest.approx([-axis * (1 + eccentricity), 0, 0], abs=3e-3)
    assert data.energy.values[1:] == pytest.approx(-masses.prod() / (2 * axis), rel=1e-4)


def test_the_ising_sweep_has_onsagers_magnetisation(run):
    data = run("ising", {"steps": 60, "sweep.temperature": [1.7, 2.0, 2.1, 2.8]}, n=64)
    *ordered, disordered = data.magnetisation.sel(step=slice(10, None)).mean("step").values
    assert ordered == pytest.approx((1 - np.sinh(2 / data.temperature.values[:3]) ** -4) ** (1 / 8), abs=0.01)
    assert disordered < 0.12


def test_gray_scott_settles_forms_patterns_or_dies_as_its_rates_say(run):
    feed, kill = 0.042, 0.056
    data = run("gray_scott", {"steps": 4000, "sweep.feed": [feed], "sweep.kill": [kill, 0.061, 0.075]}, n=48)
    uniform, patterned, dead = data.v.isel(feed=0, step=-1).values
    # The larger root of u v = feed + kill and u v^2 = feed (1 - u), which exists only for the first of these rates.
    steady = feed * (1 + np.sqrt(1 - 4 * (feed + kill) ** 2 / feed)) / (2 * (feed + kill))
    assert uniform == pytest.approx(steady, rel=1e-3)
    assert patterned.min() < 0.1 and patterned.max() > 0.3
    assert dead.max() < 1e-6
    assert ti_flows.load("gray_scott.yaml").schedule.mode == "continue"


def test_the_binder_cumulants_cross_at_onsagers_temperature(run):
    small = {"steps": 40, "sweep.temperature": [2.17, 2.22, 2.27, 2.32, 2.37]}
    needs = {f"needs.{name}.{key}": value for name in ("small", "medium") for key, value in small.items()}
    run("binder", small | needs | {"needs.medium.params.n": 10}, n=16)
    found = ti_flows.open("runs/binder", "after")
    assert found.critical_temperature.item() == pytest.approx(2.269, rel=0.01)
    assert 0 < found.critical_temperature_error < 0.015
    assert (found.cumulant.sel(temperature=2.17).diff("lattice") > 0).all()
    assert (found.cumulant.sel(temperature=2.37).diff("lattice") < 0).all()


def spectral_run(run, vorticity, steps, **params):
    init = {"init": ["to_modes(vorticity, w)", "begin(w, trial)", "measure(w, energy, enstrophy)"], "steps": steps}
    return run("turbulence", start_from(vorticity=vorticity) | init, n=len(vorticity), **params)


def test_a_spectral_vortex_drifts_and_decays_exactly(run):
    x, y = np.mgrid[:16, :16] * np.pi / 8
    data = spectral_run(run, np.sin(2 * x) * np.sin(2 * y), 5, viscosity=0.1, drift=[0.5, -1], dt=0.005)
    t = 0.1 * data.step.values[:, None, None]
    assert abs(data.vorticity - np.sin(2 * (x - t / 2)) * np.sin(2 * (y + t)) * np.exp(-0.8 * t)).max() < 1e-6
    assert data.energy.values == pytest.approx(np.exp(-1.6 * t.ravel()) / 64, rel=1e-6)


def test_two_crossing_waves_make_a_third(run):
    x, y = np.mgrid[:16, :16] * np.pi / 8
    data = spectral_run(run, np.cos(x) + np.cos(2 * y), 1, viscosity=0, dt=1e-6)
    rate = (data.vorticity[1] - data.vorticity[0]) / 20e-6
    assert abs(rate - 1.5 * np.sin(x) * np.sin(2 * y)).max() < 1e-4


def test_turbulence_without_viscosity_keeps_its_energy_and_enstrophy(run):
    data = run("turbulence", {"steps": 4}, n=32, peak=3, viscosity=0, dt=0.005)
    assert abs(data.vorticity[-1] - data.vorticity[0]).max() > 1
    assert data.enstrophy.values == pytest.approx((data.vorticity[0] ** 2).mean().item() / 2, rel=1e-6)
    assert data.energy.values == pytest.approx(data.energy[0].item(), rel=1e-6)


def test_the_inversion_finds_the_hidden_anomaly(run):
    data = run("inversion", {"fit.iterations": 20}, n=48).isel(step=-1)
    y, x = np.mgrid[:48, :48] / 48
    hidden, found = 0.04 * np.exp(-((y - 0.45) ** 2 + (x - 0.58) ** 2) / 0.01), data.speed.values - 0.4
    assert np.linalg.norm(found - hidden) < 0.25 * np.linalg.norm(hidden) and found.argmax() == hidden.argmax()
