# SPDX-License-Identifier: LGPL-2.1-or-later
"""The thread whose event loop starts and follows every program, so that callers need no loop.

It lasts as long as the process. The kernel signals those programs when it ends, however that comes.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop() -> asyncio.AbstractEventLoop:
    """There is one for each process, so a forked child starts its own. setdefault is atomic."""
    if os.getpid() not in _loops:
        made = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), made) is made:
            threading.Thread(target=made.run_forever, name="sbckpt", daemon=True).start()
        else:
            made.close()
    return _loops[os.getpid()]


def run(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Waits for the result. An interrupt cancels the work."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()
