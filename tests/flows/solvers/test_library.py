"""Jobs that use sparse matrices and `ti.seed`."""

import numpy as np
import pytest
import ti_flows


def test_a_solver_that_init_prepares_and_a_half_filled_builder_are_resumed(lab, caplog):
    code = """
        u = ti.field(ti.f64, 3)
        builder = ti.linalg.SparseMatrixBuilder(3, 3, 9, ti.f64)

        @ti.kernel
        def assemble(entries: ti.types.sparse_matrix_builder()):
            for i in range(3):
                entries[i, i] += i + 1

        def prepare():
            global solver, matrix
            u.fill(1)
            assemble(builder)
            solver, matrix = ti.linalg.SparseSolver(ti.f64), builder.build()
            solver.compute(matrix + matrix)
            assemble(builder)

        def advance():
            u.from_numpy(builder.build() @ solver.solve(matrix @ u))
            assemble(builder)
    """
    lab.write(code, "init: prepare()\nstep: advance()\nsave: {arrays: [u]}")
    lab.run("steps=1")
    assert np.allclose(lab.run("steps=3").u[-1], (np.arange(1, 4) / 2) ** 3)
    assert "cannot hold" not in caplog.text


def test_a_graph_that_takes_a_builder_is_run_from_python(lab):
    code = """
        u = ti.field(ti.f32, 2)
        entries = ti.linalg.SparseMatrixBuilder(2, 2, 9)

        @ti.kernel
        def add(entries: ti.types.sparse_matrix_builder()):
            entries[0, 1] += 3
            u[1] += 1

        builder = ti.graph.GraphBuilder()
        builder.dispatch(add, ti.graph.Arg(ti.graph.ArgKind.SPARSE_MATRIX_BUILDER, "entries", ti.f32))
        assemble = builder.compile()

        def advance():
            assemble.run({"entries": entries})
            u[0] = (entries.build() @ u)[0]
    """
    lab.write(code, "step: advance()\nsave: {arrays: [u]}")
    lab.run("steps=1")
    assert lab.run("steps=2").u[-1].values.tolist() == [6, 2]
    with pytest.raises(ti_flows.JobError, match="cannot pass the builder 'entries' of the graph assemble"):
        lab.run("steps=1", "step={graph: assemble}", "output=other")


def test_a_seed_in_a_job_is_resumed_and_depends_on_the_jobs_own(lab):
    code = """
        ti.seed(5)
        u = ti.field(ti.f64, ())

        @ti.kernel
        def draw():
            u[None] = ti.random(ti.f64)

        def advance(step):
            if step % 3 == 0:
                ti.seed(9)
            draw()
    """
    lab.write(code, "step: advance(step)\nsave: {arrays: [u], every: 1}")
    lab.run("steps=4")
    drawn = lab.run("steps=9").u.values[-6:].tolist()
    assert drawn[:3] == drawn[3:] and len(set(drawn)) == 3
    assert set(lab.run("steps=9", "seed=1", "output=other").u.values[-6:]).isdisjoint(drawn)
