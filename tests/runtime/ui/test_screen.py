"""Real windows, on an X server of our own. Each program works its own mouse and keys, and waits for their effect."""

import textwrap

HANDS = """
import subprocess, time
import numpy as np
from PIL import ImageGrab

def do(words):
    subprocess.run(["xdotool", *words.split()], check=True)

def until(is_done):
    end = time.monotonic() + 100
    while not is_done():
        assert time.monotonic() < end, "it never happened"
        frame()

def screen(x, y):
    return ImageGrab.grab().getpixel((x, y))
"""


def test_a_gui_shows_its_picture_and_hears_keys_mouse_and_widgets(display, start, output_of):
    source = """
        gui = ti.GUI("test", (400, 300))  # in the middle, with its top left corner at (200, 150)
        speed, reset, seen = gui.slider("speed", 10, 20), gui.button("reset"), []

        def frame():
            seen.extend(gui.get_events(gui.PRESS, gui.WHEEL, (gui.RELEASE, "a")))
            gui.circle((0.25, 0.25), 0xFF8000, 20)
            gui.show()

        until(lambda: screen(300, 375) == (255, 128, 0))
        do("mousemove 300 225")
        until(lambda: gui.get_cursor_pos() == (0.25, 0.75))
        do("keydown shift keydown a")
        until(lambda: gui.is_pressed("a") and gui.is_pressed(gui.SHIFT))
        do("keyup a keyup shift key Left key space click 3 click 4")
        until(lambda: seen and seen[-1].key == gui.WHEEL)
        print([(event.type.name, event.key) for event in seen], seen[1].modifier, seen[-1].delta, gui.is_pressed("a"))
        do("mousemove 400 186 mousedown 1 mousemove 590 300 mouseup 1")
        until(lambda: speed.value == 20)
        do("mousemove 400 208 click 1")
        until(lambda: seen[-1].key == reset)

        import pygame  # The server has no window manager, whose button would send this.
        pygame.event.post(pygame.event.Event(pygame.WINDOWCLOSE, window=gui._frames.screen._window))
        until(lambda: not gui.running)
        print(gui.get_event(gui.EXIT))
    """
    keys = [("PRESS", "Shift"), ("PRESS", "a"), ("RELEASE", "a"), ("PRESS", "Left"), ("PRESS", " "), ("PRESS", "RMB")]
    wanted = f"{[*keys, ('MOTION', 'Wheel')]} ['Shift'] (0, 120) False\nTrue\n"
    assert output_of(start(HANDS + textwrap.dedent(source), DISPLAY=display)) == wanted


def test_a_windows_widgets_and_camera_follow_the_mouse_and_keys(display, start, output_of):
    source = """
        window = ti.ui.Window("test", (400, 300), vsync=True, pos=(20, 30))
        other = ti.ui.Window("other", (50, 50), pos=(700, 9))
        camera, count, flag, colour, clicks = ti.ui.Camera(), 0, False, (0, 0, 0), 0

        def frame():
            global count, flag, colour, clicks
            camera.track_user_inputs(window, 0.01, hold_key=ti.ui.RMB)
            window.get_canvas().set_background_color((0, 1, 0))
            with window.get_gui().sub_window("Panel", 0, 0, 0.53, 0.5) as panel:  # Its rows span x = 26 to 226.
                count = panel.slider_int("count", count, 0, 10)
                flag = panel.checkbox("flag", flag)
                colour = panel.color_edit_3("colour", colour)
                clicks += panel.button("go")
            window.show()

        until(lambda: screen(400, 300) == (0, 255, 0))
        do("mousemove 103 66 click 1 mousemove 35 88 click 1 mousemove 85 110 click 1 mousemove 90 132 click 1")
        until(lambda: clicks)
        print(count, flag, colour, clicks)
        do("mousemove 90 40 click 1")
        until(lambda: screen(90, 150) == (0, 255, 0))
        do("keydown w")
        until(lambda: camera.curr_position.z > 0)
        do("keyup w mousemove 300 200 mousedown 3")
        until(lambda: window.is_pressed(ti.ui.RMB))
        frame()
        do("mousemove 400 200")
        until(lambda: camera.curr_lookat.x < 0)
        do("mouseup 3 key Escape")
        until(lambda: window.get_event(ti.ui.RELEASE) and window.event.key == ti.ui.ESCAPE)
        print(np.round((camera.curr_lookat - camera.curr_position).to_list(), 3).tolist(), other.get_events())
    """
    # A quarter of the window at the usual speed turns it by half a radian.
    wanted = "7 True (0.0, 0.5, 0.0) 1\n[-0.479, 0.0, 0.878] []\n"
    assert output_of(start(HANDS + textwrap.dedent(source), DISPLAY=display)) == wanted


def test_without_pygame_a_window_runs_off_screen_and_names_the_extra(display, start):
    process = start("import sys\nsys.modules['pygame'] = None\nti.GUI().show()", DISPLAY=display)
    assert "the extra `gui`" in process.communicate(timeout=240)[1] and process.returncode == 0
