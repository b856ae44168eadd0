"""Programs in which neighbouring points take different paths: a particle fluid and a ray marcher."""

import math

import numpy as np
from workloads import F1, Workload, ti, uniform, vectors, zeros


def sph(side: int, is_sorted: bool, repeat: int) -> Workload:
    """Weakly compressible SPH for a cube of side³ particles, which search the 27 cells around them for neighbours.

    Either each cell lists its particles, or the particles themselves are sorted by cell at each step.
    """
    spacing, capacity = 0.02, 24
    h = 2 * spacing  # the reach of the cubic spline, and the width of a cell
    cells = side // 2 + 4
    rest, sound = 1000.0, 20.0
    mass, stiffness, dt = rest * spacing**3, rest * sound**2 / 7, 0.2 * spacing / sound
    scale = 8 / (math.pi * h**3)
    counts, lists = (ti.types.ndarray(dtype=ti.i32, ndim=ndim) for ndim in (3, 4))
    points = vectors(3, 1)

    @ti.func
    def spline(distance):
        q, result = distance / h, 0.0
        if q <= 0.5:
            result = scale * (6 * q**3 - 6 * q**2 + 1)
        elif q <= 1:
            result = 2 * scale * (1 - q) ** 3
        return result

    @ti.func
    def spline_gradient(r):
        distance, result = r.norm(), ti.Vector([0.0, 0.0, 0.0])
        q = distance / h
        if distance > 1e-6 and q <= 1:
            direction = r / (distance * h)
            if q <= 0.5:  # noqa: SIM108
                result = 6 * scale * q * (3 * q - 2) * direction
            else:
                result = -6 * scale * (1 - q) ** 2 * direction
        return result

    @ti.func
    def span(count: ti.template(), members: ti.template(), cell):
        first, last = 0, ti.min(count[cell], capacity)
        if ti.static(is_sorted):
            first, last = members[cell[0], cell[1], cell[2], 0], members[cell[0], cell[1], cell[2], 1]
        return first, last

    @ti.func
    def member(members: ti.template(), cell, slot):
        return slot if ti.static(is_sorted) else members[cell[0], cell[1], cell[2], slot]

    def clear(count: counts):
        for cell in ti.grouped(count):
            count[cell] = 0

    def enlist(x: points, count: counts, members: lists):
        for p in x:
            cell = ti.cast(x[p] / h, ti.i32)
            slot = ti.atomic_add(count[cell], 1)
            if slot < capacity:
                members[cell[0], cell[1], cell[2], slot] = p

    def tally(x: points, v: points, old: vectors(6, 1), count: counts):
        for p in x:
            old[p] = ti.Vector([x[p][0], x[p][1], x[p][2], v[p][0], v[p][1], v[p][2]])
            ti.atomic_add(count[ti.cast(x[p] / h, ti.i32)], 1)

    def scan(count: counts, members: lists):
        """Both of a cell's numbers in `members` become the place of its first particle."""
        for i, j in ti.ndrange(cells, cells):
            column = 0
            for k in range(cells):
                column += count[i, j, k]
            members[i, j, 0, 2] = column
        for i in range(cells):
            slab = 0
            for j in range(cells):
                slab += members[i, j, 0, 2]
            members[i, 0, 0, 3] = slab
        for i, j in ti.ndrange(cells, cells):
            before = 0
            for k in range(cells):
                before += members[k, 0, 0, 3] * (k < i) + members[i, k, 0, 2] * (k < j)
            for k in range(cells):
                members[i, j, k, 0] = members[i, j, k, 1] = before
                before += count[i, j, k]

    def reorder(x: points, v: points, old: vectors(6, 1), members: lists):
        for p in old:
            cell = ti.cast(old[p][0:3] / h, ti.i32)
            place = ti.atomic_add(members[cell[0], cell[1], cell[2], 1], 1)
            x[place], v[place] = old[p][0:3], old[p][3:6]

    def weigh(x: points, density: F1, pressure: F1, count: counts, members: lists):
        for p in x:
            home, total = ti.cast(x[p] / h, ti.i32), 0.0
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2), (-1, 2))):
                cell = home + offset
                if cell.min() >= 0 and cell.max() < cells:
                    first, last = span(count, members, cell)
                    for slot in range(first, last):
                        distance = (x[p] - x[member(members, cell, slot)]).norm()
                        if distance < h:
                            total += mass * spline(distance)
            density[p] = ti.max(total, rest)
            pressure[p] = stiffness * ((density[p] / rest) ** 7 - 1)

    def push(x: points, v: points, a: points, density: F1, pressure: F1, count: counts, members: lists):
        for p in x:
            home, total = ti.cast(x[p] / h, ti.i32), ti.Vector([0.0, -9.8, 0.0])
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2), (-1, 2))):
                cell = home + offset
                if cell.min() >= 0 and cell.max() < cells:
                    first, last = span(count, members, cell)
                    for slot in range(first, last):
                        other = member(members, cell, slot)
                        r = x[p] - x[other]
                        if other != p and r.norm() < h:
                            gradient = spline_gradient(r)
                            squeeze = pressure[p] / density[p] ** 2 + pressure[other] / density[other] ** 2
                            approach = (v[p] - v[other]).dot(r) / (r.norm_sqr() + 0.01 * h * h)
                            total += mass * (0.1 * approach / density[other] - squeeze) * gradient
            a[p] = total

    def move(x: points, v: points, a: points):
        for p in x:
            v[p] += dt * a[p]
            x[p] += dt * v[p]
            for k in ti.static(range(3)):
                if x[p][k] < h or x[p][k] > (cells - 1) * h:
                    x[p][k] = ti.max(h, ti.min((cells - 1) * h, x[p][k]))
                    v[p][k] *= -0.5

    n = side**3
    lattice = np.indices((side,) * 3, np.float32).reshape(3, n).T
    arrays = {
        "x": (h + spacing * (lattice + uniform(n, 3, high=0.3) - 0.15 + 1), (3,)),
        "v": (uniform(n, 3, low=-0.1, high=0.1), (3,)),
        "a": (zeros(n, 3), (3,)),
        "density": (zeros(n), ()),
        "pressure": (zeros(n), ()),
        "count": (np.zeros((cells,) * 3, np.int32), ()),
        "members": (np.zeros((cells,) * 3 + (4 if is_sorted else capacity,), np.int32), ()),
    }
    binning = [(enlist, "x count members")]
    if is_sorted:
        arrays["old"] = zeros(n, 6), (6,)
        binning = [(tally, "x v old count"), (scan, "count members"), (reorder, "x v old members")]
    steps = [
        (clear, "count"),
        *binning,
        (weigh, "x density pressure count members"),
        (push, "x v a density pressure count members"),
        (move, "x v a"),
    ]
    return Workload(arrays, steps, repeat)


def ray_march(width: int, height: int, repeat: int) -> Workload:
    """Sphere tracing of a distance field, with a soft shadow, ambient occlusion and a chequered floor."""
    far = 20.0

    @ti.func
    def smooth_min(a, b, k):
        blend = ti.max(k - ti.abs(a - b), 0.0) / k
        return ti.min(a, b) - 0.25 * k * blend * blend

    @ti.func
    def scene(p):
        sphere = (p - ti.Vector([-0.9, 0.7, 0.0])).norm() - 0.7
        corner = ti.abs(p - ti.Vector([0.5, 0.5, 0.3])) - 0.45
        box = ti.max(corner, 0.0).norm() + ti.min(corner.max(), 0.0) - 0.05
        q = p - ti.Vector([0.4, 0.2, -1.2])
        torus = ti.Vector([ti.Vector([q[0], q[2]]).norm() - 0.6, q[1]]).norm() - 0.2
        return ti.min(ti.min(smooth_min(sphere, box, 0.5), torus), p[1])

    @ti.func
    def march(origin, direction):
        t, steps = 0.0, 0
        while steps < 128 and t < far:
            gap = scene(origin + t * direction)
            if gap < 1e-3:
                break
            t += gap
            steps += 1
        return t

    @ti.func
    def normal_at(p):
        normal = ti.Vector([0.0, 0.0, 0.0])
        for k in ti.static(range(3)):
            nudge = 2e-3 * ti.Vector.unit(3, k, ti.f32)
            normal[k] = scene(p + nudge) - scene(p - nudge)
        return normal.normalized()

    @ti.func
    def shadow(p, light):
        lit, t = 1.0, 0.02
        for _ in range(48):
            gap = scene(p + t * light)
            lit = ti.min(lit, 8 * gap / t)
            t += ti.max(0.02, ti.min(gap, 0.5))
            if lit < 0.005 or t > 6:
                break
        return ti.max(lit, 0.0)

    @ti.func
    def openness(p, normal):
        hidden, weight = 0.0, 1.0
        for k in range(5):
            reach = 0.01 + 0.03 * k
            hidden += (reach - scene(p + reach * normal)) * weight
            weight *= 0.9
        return ti.max(0.0, ti.min(1.0, 1 - 3 * hidden))

    def render(image: vectors(3, 2)):
        for i, j in image:
            origin = ti.Vector([0.0, 1.6, -4.5])
            direction = ti.Vector([(i - 0.5 * width) / height, j / height - 0.75, 1.2]).normalized()
            light = ti.Vector([0.6, 0.7, -0.4]).normalized()
            sky = ti.Vector([0.6, 0.75, 0.95]) - 0.5 * direction[1]
            colour, t = sky, march(origin, direction)
            if t < far:
                p = origin + t * direction
                normal, paint = normal_at(p), ti.Vector([0.8, 0.35, 0.2])
                if p[1] < 2e-3:
                    paint = ti.Vector([0.3, 0.3, 0.3]) + 0.3 * (ti.cast(ti.floor(p[0]) + ti.floor(p[2]), ti.i32) & 1)
                diffuse = ti.max(normal.dot(light), 0.0)
                if diffuse > 0:
                    diffuse *= shadow(p, light)
                gloss = ti.max(normal.dot((light - direction).normalized()), 0.0) ** 32
                colour = paint * (diffuse + 0.3 * openness(p, normal) * sky) + 0.5 * gloss * diffuse
                colour += (sky - colour) * (1 - ti.exp(-0.0005 * t**3))
            image[i, j] = colour**0.4545

    return Workload({"image": (zeros(width, height, 3), (3,))}, [(render, "image")], repeat)


# name -> (function, arguments on CUDA, arguments on the CPU)
BRANCHY = {
    "sph": (sph, (100, False, 5), (32, False, 2)),
    "sph_sorted": (sph, (100, True, 5), (32, True, 2)),
    "ray_march": (ray_march, (3840, 2160, 1), (640, 360, 1)),
}
