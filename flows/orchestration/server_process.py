"""A Prefect server on an inherited socket. It stops at the end of its input.

So it lives exactly as long as its parent, however that ends. It is run as a script, so as not to import our package.
"""

import asyncio
import gc
import os
import random
import runpy
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

FLUSH_SECONDS = 0.5
RETRY_SECONDS = 20
UNAVAILABLE = 503


class _Exchange:
    """A request that can be put to the application again, for as long as its answers are 503."""

    def __init__(self, receive: Any, send: Any) -> None:
        self._receive, self._send = receive, send
        self._received: list[Any] = []
        self._position = 0
        self._is_last = self._is_refused = False

    async def is_answered_by(self, app: Any, scope: dict[str, Any], *, is_last: bool) -> bool:
        self._position, self._is_last, self._is_refused = 0, is_last, False
        try:
            await app(dict(scope), self._replay, self._answer)
        except Exception:  # Starlette raises the error again once it has answered.
            if not self._is_refused:
                raise
        return not self._is_refused

    async def _replay(self) -> Any:
        if self._position == len(self._received):
            self._received.append(await self._receive())
        self._position += 1
        return self._received[self._position - 1]

    async def _answer(self, message: Any) -> None:
        self._is_refused |= message.get("status") == UNAVAILABLE and not self._is_last
        if not self._is_refused:
            await self._send(message)


def _with_retries(app: Any) -> Any:
    """The server answers 503 when two SQLite transactions collide, and has then rolled the loser back.

    The UI would show that as an error, and Prefect's client would sleep 2 s before it tried again.
    Requests that have lost take turns, or on a busy machine they would keep colliding with each other.
    """
    turn = asyncio.Lock()

    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        if await (exchange := _Exchange(receive, send)).is_answered_by(app, scope, is_last=False):
            return
        async with turn:
            deadline = time.monotonic() + RETRY_SECONDS
            while not await exchange.is_answered_by(app, scope, is_last=time.monotonic() > deadline):
                await asyncio.sleep(random.uniform(0.02, 0.3))

    return wrapped


def main() -> None:
    # Prefect makes very many lasting objects, which the default thresholds would have scanned again and again.
    gc.set_threshold(50_000, 20, 20)
    import uvicorn

    internals = runpy.run_path(str(Path(__file__).with_name("internals.py")))
    has_ui = os.environ["PREFECT_SERVER_UI_ENABLED"] == "True"
    app = _with_retries(internals["server_app"](with_ui=has_ui))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))

    def follow_parent() -> None:
        while os.read(0, 1):
            pass
        time.sleep(FLUSH_SECONDS)  # For the last events to pass through its queues.
        server.should_exit = True

    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
