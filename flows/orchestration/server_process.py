"""A Prefect server on an inherited socket. It starts at the first line of its input and stops at the end of that.

So it lives exactly as long as its parent, however that ends. It is run as a script, to import nothing of ours.
"""

import gc
import os
import socket
import sys
import threading
import time
from typing import Any

FLUSH_SECONDS = 0.5


def _with_quick_retries(app: Any) -> Any:
    """The server answers 503 when two SQLite transactions collide. Left to itself, a client would then sleep 2 s."""

    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        async def sending(message: Any) -> None:
            if message.get("status") == 503:
                message["headers"] = [*message["headers"], (b"retry-after", b"0.25")]
            await send(message)

        await app(scope, receive, sending)

    return wrapped


def main() -> None:
    # Prefect makes very many lasting objects, which the default thresholds would have scanned again and again.
    gc.set_threshold(50_000, 20, 20)
    import uvicorn
    from prefect.server.api.server import create_app

    has_ui = os.environ["PREFECT_SERVER_UI_ENABLED"] == "True"
    app = _with_quick_retries(create_app(ephemeral=not has_ui, final=True))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))

    def follow_parent() -> None:
        while os.read(0, 1):
            pass
        time.sleep(FLUSH_SECONDS)  # For the last events to pass through its queues.
        server.should_exit = True

    if os.read(0, 1):
        threading.Thread(target=follow_parent, daemon=True).start()
        server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
