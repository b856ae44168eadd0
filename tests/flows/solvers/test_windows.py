"""A job whose file opens a window."""

from pathlib import Path

import pytest

import ti_runtime as ti

SOLVER = """
    level = ti.field(ti.f32, (4, 4))
    gui = ti.GUI("solver", 4)

    @ti.kernel
    def rise():
        for i, j in level:
            level[i, j] += 0.2

    def advance():
        rise()
        if gui.running:
            gui.set_image(level)
            gui.show(f"frame{gui.frame}.png")
"""


@pytest.mark.parametrize("loop", ["while gui.running", "while not gui.get_event(gui.EXIT)"])
def test_the_files_own_loop_is_skipped_and_the_frames_go_on_after_a_resume(lab, loop):
    lab.write(f"{SOLVER}\n    {loop}:\n        advance()", "step: advance()\nsave: {arrays: [level]}")
    lab.run("steps=2")
    assert lab.run("steps=4").level[-1, 0, 0] == pytest.approx(0.8)
    assert [ti.tools.imread(path)[0, 0, 0] for path in sorted(Path().glob("frame*.png"))] == [51, 102, 153, 204]


def test_a_window_that_init_opens_stays_off_screen_and_is_back_after_a_resume(lab, monkeypatch):
    monkeypatch.setattr("ti_runtime.drawing.frames.Screen", None)
    code = SOLVER.replace(
        'ti.GUI("solver", 4)', 'None\n    def open_it():\n        global gui\n        gui = ti.GUI("late", 4)'
    )
    lab.write(code, "init: open_it()\nstep: advance()")
    for steps in (1, 3):
        lab.run(f"steps={steps}")
    assert [ti.tools.imread(f"frame{k}.png")[0, 0, 0] for k in range(3)] == [51, 102, 153]


def test_a_loop_that_never_asks_is_refused(lab):
    lab.write(f"{SOLVER}\n    while True:\n        gui.show()", "step: advance()\nsteps: 1")
    assert "solver.py:18" in (said := lab.refusal()) and 'under `if __name__ == "__main__":`' in said


def test_a_job_can_end_in_the_midst_of_a_frame(lab):
    lab.write(f"{SOLVER}\n    def draw():\n        gui.set_image(level)", "step: draw()\nsteps: 1")
    lab.run()
    lab.write(SOLVER + "\n    gui.set_image(level)", "step: rise()\nsteps: 2\nsave: {arrays: [level]}")
    assert lab.run("output=other").level[-1, 0, 0] == pytest.approx(0.4)


def test_the_limit_on_frames_does_not_end_a_job(lab, monkeypatch):
    monkeypatch.setenv("TI_MAX_FRAMES", "2")
    monkeypatch.setenv("TI_FRAMES", "frames")
    lab.write(f"{SOLVER}\n    def show():\n        gui.show()", "step: [rise(), show()]\nsave: {arrays: [level]}")
    assert lab.run("steps=10").level[-1, 0, 0] == pytest.approx(2) and len([*Path("frames").iterdir()]) == 2
