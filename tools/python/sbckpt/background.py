# SPDX-License-Identifier: LGPL-2.1-or-later
"""The thread whose event loop starts and follows every program, so that callers need no loop.

It lasts as long as the process. The kernel signals those programs when it ends, however that comes.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


@functools.cache
def _loop(_pid: int) -> asyncio.AbstractEventLoop:
    """A forked child has no such thread, and starts its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sbckpt", daemon=True).start()
    return loop


def run(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Waits for the result. An interrupt cancels the work."""
    future = asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()
