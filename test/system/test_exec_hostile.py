# SPDX-License-Identifier: LGPL-2.1-or-later
"""Whatever a guest's agent answers, exec ends in time, with a message that is safe to print."""

import json
import socket
import threading
from contextlib import suppress

import pytest

ANSWERS = {
    "an endless line": (b"x" * 65536, "longer than any"),
    "endless lines": (b"\n" * 65536, "makes no sense"),
    "deep nesting": (b"[" * 60000 + b"\n", "makes no sense"),
    "no pid": (b'{"return": {"pid": -1}}\n', "makes no sense"),
    "a status that is none": (
        b'{"return": {"pid": 1, "exited": true, "exitcode": 256}}\n',
        "makes no sense",
    ),
    "output that is cut": (
        b'{"return": {"pid": 1, "exited": true, "exitcode": 0, "out-truncated": true}}\n',
        "makes no sense",
    ),
    "bad base64": (
        b'{"return": {"pid": 1, "exited": true, "exitcode": 0, "out-data": "a!"}}\n',
        "makes no sense",
    ),
    "escapes": (b'{"error": {"desc": "\\u001b[2Jno\\n"}}\n', "refuses: ?[2Jno?"),
    "never an end": (b'{"return": {"pid": 1, "exited": false}}\n', "time limit"),
}


def serve(listener, answer, syncs):
    """Answers the sync, and then says the same for ever. It hangs up on a second sync."""
    connection = listener.accept()[0]

    def drain():
        with suppress(OSError):
            while b"\xff" not in (received := connection.recv(65536)) and received:
                pass
            connection.shutdown(socket.SHUT_RDWR)

    with connection, suppress(OSError):
        request = b""
        while not request.endswith(b"}}"):
            request += connection.recv(4096)
        if syncs:
            reply = {"return": json.loads(request[1:])["arguments"]["id"]}
            connection.sendall(b'stale\n\xff{"return": 1}\n\xff%s\n' % json.dumps(reply).encode())
        threading.Thread(target=drain, daemon=True).start()
        while True:
            connection.sendall(answer)


def exec_against(node, answer, syncs=True):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(node.folder / "agent"))
        listener.listen()
        threading.Thread(target=serve, args=(listener, answer, syncs), daemon=True).start()
        result = node.run("cpstore", "exec", "--agent=agent", "--limit=1s", "--", "ls", status=125)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(("answer", "cause"), ANSWERS.values(), ids=ANSWERS)
def test_a_bad_answer(node, answer, cause):
    assert cause in exec_against(node, answer)


def test_a_flood_in_place_of_the_first_answer(node):
    assert "did not answer" in exec_against(node, b"x" * 65536, syncs=False)
