"""Where a scene is seen from."""

import enum
import math
import time
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.drawing.arguments import leading, number
from ti_runtime.values.matrix import Vector

__all__ = ["Camera", "ProjectionMode", "make_camera"]

_STEEPEST = math.radians(89)


class ProjectionMode(enum.Enum):
    Perspective, Orthogonal = 0, 1


def _unit(vector: HostArray) -> HostArray:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


class Camera:
    """The matrices are Taichi's: they multiply rows, and the depth is 1 at the near plane and 0 at the far one."""

    def __init__(self) -> None:
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)
        self._mode = ProjectionMode.Perspective
        self._lens: dict[str, float] = {
            "fov": 45,
            "left": -1,
            "right": 1,
            "top": -1,
            "bottom": 1,
            "z_near": 0.1,
            "z_far": 1000,
        }
        self._last_time: float | None = None
        self._last_cursor: tuple[float, float] | None = None

    def position(self, x: float, y: float, z: float) -> None:
        self.curr_position = Vector(leading((x, y, z), 3, "The position"))

    def lookat(self, x: float, y: float, z: float) -> None:
        self.curr_lookat = Vector(leading((x, y, z), 3, "The point to look at"))

    def up(self, x: float, y: float, z: float) -> None:
        self.curr_up = Vector(leading((x, y, z), 3, "The way up"))

    def projection_mode(self, mode: ProjectionMode) -> None:
        self._mode = ProjectionMode(mode)

    def _set(self, name: str, value: float) -> None:
        self._lens[name] = number(value, name)

    def fov(self, fov: float) -> None:
        """From bottom to top, in degrees."""
        self._set("fov", fov)

    def left(self, left: float) -> None:
        self._set("left", left)

    def right(self, right: float) -> None:
        self._set("right", right)

    def top(self, top: float) -> None:
        """As in Taichi, the picture is upright when `top` is less than `bottom`."""
        self._set("top", top)

    def bottom(self, bottom: float) -> None:
        self._set("bottom", bottom)

    def z_near(self, z_near: float) -> None:
        self._set("z_near", z_near)

    def z_far(self, z_far: float) -> None:
        self._set("z_far", z_far)

    def _vectors(self) -> list[HostArray]:
        return [np.array(leading(each, 3, "A vector")) for each in (self.curr_position, self.curr_lookat, self.curr_up)]

    def get_view_matrix(self) -> HostArray:
        eye, target, up = self._vectors()
        ahead = _unit(target - eye)
        right = _unit(np.cross(ahead, up))
        matrix = np.eye(4, dtype=np.float32)
        matrix[:3, :3] = np.column_stack([right, np.cross(right, ahead), -ahead])
        matrix[3, :3] = -eye @ matrix[:3, :3]
        return matrix

    def get_projection_matrix(self, aspect: float) -> HostArray:
        """`aspect` is the window's width over its height."""
        fov, left, right, top, bottom, near, far = self._lens.values()
        rows: list[tuple[float, ...]]
        try:
            if self._mode is ProjectionMode.Perspective:
                zoom = 1 / math.tan(math.radians(fov) / 2)
                rows = [(zoom / aspect, 0, 0, 0), (0, zoom, 0, 0), (0, 0, near / (far - near), -1)]
                rows.append((0, 0, far * near / (far - near), 0))
            else:
                rows = [(2 / (right - left), 0, 0, 0), (0, 2 / (bottom - top), 0, 0), (0, 0, 1 / (far - near), 0)]
                rows.append(((left + right) / (left - right), (top + bottom) / (top - bottom), far / (far - near), 1))
        except ZeroDivisionError:
            raise ValueError(
                f"The camera sees nothing, as its view has no width, height or depth: {self._lens}"
            ) from None
        return np.array(rows, np.float32)

    def track_user_inputs(
        self,
        window: Any,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """W, A, S and D move, E rises and Q sinks, by `movement_speed` in each 60th of a second.

        The mouse turns the camera while `hold_key` is down, or always if there is none.
        """
        now, cursor = time.perf_counter(), window.get_cursor_pos()
        seconds, self._last_time = now - (self._last_time or now), now
        turns = hold_key is None or window.is_pressed(hold_key)
        dx, dy = np.subtract(cursor, self._last_cursor) if turns and self._last_cursor else (0, 0)
        self._last_cursor = cursor if turns and any(cursor) else None  # It is (0, 0) until the mouse has been seen.
        steps = [window.is_pressed(more) - window.is_pressed(less) for more, less in ("ws", "da", "eq")]
        if not (dx or dy or any(steps)):
            return
        eye, target, up = self._vectors()
        distance, ahead, up = np.linalg.norm(target - eye), _unit(target - eye), _unit(up)
        right = _unit(np.cross(ahead, up))
        eye += movement_speed * seconds * 60 * (steps @ np.array([ahead, right, up]))
        if dx or dy:
            pitch = np.clip(math.asin(np.clip(ahead @ up, -1, 1)) + dy * pitch_speed, -_STEEPEST, _STEEPEST)
            level = np.cross(up, right) * math.cos(dx * yaw_speed) + right * math.sin(dx * yaw_speed)
            ahead = level * math.cos(pitch) + up * math.sin(pitch)
        self.position(*eye)
        self.lookat(*(eye + distance * ahead))


def make_camera() -> Camera:
    return Camera()
