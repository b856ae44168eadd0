"""Further stencil, particle and reduction programs, at odd sizes. They show whether the passes are general."""

from workloads import F1, F2, F3, Workload, ti, uniform, vectors, zeros


def gray_scott(rows: int, columns: int, repeat: int) -> Workload:
    """Reaction and diffusion of two species, by a nine-point stencil that is clamped at the edges."""

    def react(src: vectors(2, 2), dst: vectors(2, 2)):
        for i, j in src:
            around = -20 * src[i, j]
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                if ti.static(a != 0 or b != 0):
                    near = src[ti.max(0, ti.min(rows - 1, i + a)), ti.max(0, ti.min(columns - 1, j + b))]
                    around += (4 if ti.static(a * b == 0) else 1) * near
            u, v = src[i, j][0], src[i, j][1]
            change = ti.Vector([0.04 * (1 - u) - u * v * v, u * v * v - 0.1 * v])
            dst[i, j] = src[i, j] + ti.Vector([0.03, 0.015]) * around + 0.5 * change

    start = uniform(rows, columns, 2, high=0.5)
    return Workload({"a": (start, (2,)), "b": (start, (2,))}, [(react, "a b"), (react, "b a")], repeat)


def jacobi3d(n: int, repeat: int) -> Workload:
    """Relaxation in a box whose walls are found by a test, with the largest change of each sweep."""

    def relax(src: F3, dst: F3):
        for i, j, k in src:
            if 0 < i < n - 1 and 0 < j < n + 1 and 0 < k < n + 3:
                across = src[i - 1, j, k] + src[i + 1, j, k] + src[i, j - 1, k] + src[i, j + 1, k]
                dst[i, j, k] = (across + src[i, j, k - 1] + src[i, j, k + 1]) / 6

    def residual(a: F3, b: F3, worst: F1):
        largest = 0.0
        for i, j, k in a:
            ti.atomic_max(largest, ti.abs(a[i, j, k] - b[i, j, k]))
        worst[0] = largest

    u = uniform(n, n + 2, n + 4)
    steps = [(relax, "a b"), (relax, "b a"), (residual, "a b worst")]
    return Workload({"a": (u, ()), "b": (u, ()), "worst": (zeros(1), ())}, steps, repeat)


def tracers(count: int, cells: int, repeat: int) -> Workload:
    """Particles carried by a gridded flow, and counted into its cells."""

    def carry(x: vectors(2, 1), flow: vectors(2, 2)):
        for p in x:
            at = x[p] * (cells - 1)
            cell = ti.min(ti.cast(at, ti.i32), cells - 2)
            f = at - cell
            low = flow[cell[0], cell[1]] * (1 - f[1]) + flow[cell[0], cell[1] + 1] * f[1]
            high = flow[cell[0] + 1, cell[1]] * (1 - f[1]) + flow[cell[0] + 1, cell[1] + 1] * f[1]
            x[p] = ti.max(0.0, ti.min(1.0, x[p] + 0.001 * (low * (1 - f[0]) + high * f[0])))

    def deposit(x: vectors(2, 1), density: F2):
        for p in x:
            ti.atomic_add(density[ti.cast(x[p] * (cells - 1), ti.i32)], 1.0)

    arrays = {
        "x": (uniform(count, 2), (2,)),
        "flow": (uniform(cells, cells, 2, low=-1), (2,)),
        "density": (zeros(cells, cells), ()),
    }
    return Workload(arrays, [(carry, "x flow"), (deposit, "x density")], repeat)


def standardise(n: int, repeat: int) -> Workload:
    """Takes the mean and the variance of a signal, rescales it by them, and bends it."""

    def moments(x: F1, m: F1):
        first, second = 0.0, 0.0
        for i in x:
            ti.atomic_add(first, x[i])
            ti.atomic_add(second, x[i] * x[i])
        m[0] = first / n
        m[1] = second / n - m[0] * m[0]

    def rescale(x: F1, m: F1):
        for i in x:
            x[i] = (x[i] - m[0]) * ti.rsqrt(m[1])

    def bend(x: F1):
        for i in x:
            x[i] = ti.sin(x[i]) + 0.1 * ti.exp(-x[i] * x[i])

    arrays = {"x": (uniform(n), ()), "m": (zeros(2), ())}
    return Workload(arrays, [(moments, "x m"), (rescale, "x m"), (bend, "x")], repeat)


def power_iteration(n: int, repeat: int) -> Workload:
    """A dense matrix times a vector, row by row, and the result's norm."""

    def multiply(a: F2, x: F1, y: F1):
        for i in y:
            total = 0.0
            for j in range(n):
                total += a[i, j] * x[j]
            y[i] = total

    def normalise(x: F1, y: F1):
        total = 0.0
        for i in y:
            ti.atomic_add(total, y[i] * y[i])
        for i in x:
            x[i] = y[i] * ti.rsqrt(total)

    arrays = {"a": (uniform(n, n), ()), "x": (uniform(n), ()), "y": (zeros(n), ())}
    return Workload(arrays, [(multiply, "a x y"), (normalise, "x y")], repeat)


def tallies(rows: int, columns: int, repeat: int) -> Workload:
    """A table's sums by row and by column, and the histogram of its entries."""

    def by_row(a: F2, sums: F1):
        for i, j in a:
            ti.atomic_add(sums[i], a[i, j])

    def by_column(a: F2, sums: F1):
        for i, j in a:
            ti.atomic_add(sums[j], a[i, j])

    def histogram(a: F2, bins: F1):
        for i, j in a:
            ti.atomic_add(bins[ti.cast(a[i, j] * 200, ti.i32)], 1.0)

    arrays = {"a": uniform(rows, columns), "r": zeros(rows), "c": zeros(columns), "bins": zeros(201)}
    steps = [(by_row, "a r"), (by_column, "a c"), (histogram, "a bins")]
    return Workload({name: (value, ()) for name, value in arrays.items()}, steps, repeat)


# name -> (function, arguments on CUDA, arguments on the CPU)
OTHERS = {
    "gray_scott": (gray_scott, (4099, 3001, 10), (1021, 769, 10)),
    "jacobi3d": (jacobi3d, (301, 10), (101, 10)),
    "tracers": (tracers, (10_000_019, 257, 10), (500_009, 129, 10)),
    "standardise": (standardise, (30_000_001, 10), (1_000_003, 10)),
    "tallies": (tallies, (10_007, 3001, 5), (2003, 501, 5)),
    "power_iteration": (power_iteration, (6007, 10), (1501, 10)),
}
