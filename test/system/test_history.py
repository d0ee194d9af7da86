# SPDX-License-Identifier: LGPL-2.1-or-later
"""Ids by time and by ancestry, and the commands that show history: log, ps and ls."""

import re
from datetime import datetime, timedelta, timezone

import pytest

from guests import BARE, create_base, drive, ids, incoming, producer, run_state, wait_until


@pytest.fixture
def guest(node, store):
    """work@1 to @6 follow base@1; @7 and @8 follow @3; and try@1 is a clone of @5."""
    create_base(node)
    vm = node.qemu(*BARE, *drive(), *producer("work", "on-exit=off"))
    for number in range(1, 9):
        if number == 7:
            vm.rewind("work@3")
        vm.checkpoint()
    node.cpstore("clone", "work@5", "try")
    return vm


def refusal(node, status, *arguments, env=None):
    return node.run("cpstore", *arguments, status=status, env=env).stderr


def test_a_time_names_the_newest_snapshot_at_or_before_it(node, guest):
    listed = re.findall(r"^(work@\d) +\w+ +(\S+)", node.cpstore("ls", "work"), re.MULTILINE)
    assert [node.cpstore("resolve", f"work@{time}") for _, time in listed] == ids(node, "work")

    third = datetime.fromisoformat(listed[2][1])
    east = third.astimezone(timezone(timedelta(hours=5, minutes=30)))
    assert node.cpstore("resolve", f"work@{east.isoformat()}") == "work@3"
    assert node.cpstore("resolve", f"work@{east - timedelta(microseconds=1)}") == "work@2"
    local = f"work@{east.replace(tzinfo=None).isoformat()}~1"
    assert node.run("cpstore", "resolve", local, env={"TZ": "IST-5:30"}).stdout == "work@2\n"
    assert node.cpstore("wait", "work@-1ms") == "work@8"

    assert "its oldest, work@1, is of" in refusal(node, 3, "resolve", "work@-1h")
    assert "its oldest" in refusal(node, 3, "wait", "work@2001-01-01T00:00")
    berlin = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    assert "add +02:00 for the first" in refusal(
        node, 2, "info", "work@2026-10-25T02:30", env=berlin
    )
    assert "@2026-12-31T10:15" in refusal(node, 3, "info", "work@2026-12-31")


def test_ancestry_crosses_clones_rewinds_and_the_boot(node, guest):
    expected = {
        "work@8~2": "work@3",
        "try@1~~": "work@4",
        "work@latest~5": "base@1",
        "work@4~0": "work@4",
    }
    assert {each: node.cpstore("resolve", each) for each in expected} == expected
    assert "base@1 has no parent" in refusal(node, 3, "resolve", "work@2~3")

    assert guest.rewind("try@1~2")["id"] == "work@4"
    node.cpstore("verify", "try@1~1")
    node.cpstore("tag", "try@1~1", "forked")
    assert node.cpstore("resolve", "work@forked") == "work@5"
    time = node.cpstore_json("info", "work@2")["time"]
    copy = node.qemu(*BARE, *drive(f"work@{time}~2"), *incoming(f"work@{time}"))
    wait_until(lambda: run_state(copy) == "running", "the copy runs")
    assert copy.qmp("query-sbckpt")["restore"]["id"] == "work@2"

    # Nothing goes unless all can, and each id means what it did at the start.
    assert "has the tag" in refusal(node, 1, "rm", "work@1", "work@5")
    assert "work@99" in refusal(node, 3, "rm", "work@1", "work@99")
    removed = node.cpstore("rm", "work@latest", "work@latest~1", "work@8", "try@1", "try", "work@2")
    assert removed.split() == ["work@8", "work@7", "try@1", "work@2"]
    assert "work@2, is no longer there" in refusal(node, 3, "resolve", "work@4~2")


def test_log_draws_the_branches_and_folds_plain_runs(node, guest):
    def drawn(*arguments):
        return re.sub(r" +20\S+Z", "", re.sub("  +", "  ", node.cpstore("log", *arguments)))

    for _ in range(4):
        guest.checkpoint()
    node.cpstore("tag", "work@11", "good")
    node.cpstore("import", node.copy_in(node.guest / "stamp"), "other")
    tree = (
        "* base@1  image\n* work@1\n* work@2\n* work@3\n"
        "|\\\n| * work@4\n| * work@5\n| |\\\n| | * try@1\n| * work@6\n"
        "* work@7\n: work@8 to @10  3 checkpoints\n* work@11  (good)\n* work@12"
    )
    assert drawn("work") == tree
    assert drawn() == f"{tree}\n\n* other@1  image"
    line = [
        (row["first"], row["count"], row["parent"]) for row in node.cpstore_json("log", "try@1")
    ]
    assert line == [
        ("base@1", 1, None),
        ("work@1", 1, "base@1"),
        ("work@2", 3, "work@1"),
        ("work@5", 1, "work@4"),
        ("try@1", 1, "work@5"),
    ]
    node.cpstore("rm", "work@2")
    assert drawn("work@3", "--all").endswith("* work@1\n* work@3  after removed ones")
    assert 'did you mean "work"' in refusal(node, 3, "log", "wrok")


def test_ps_and_ls_show_only_who_is_alive(node, guest):
    def listed():
        return {row["pid"]: (row["series"], row["from"]) for row in node.cpstore_json("ps")}

    began = datetime.now().astimezone()
    copy, fork = node.restore("work@2"), node.restore("work@4", "--series", "fork")
    fork.checkpoint()
    copy.rewind("work@6")
    alive = {
        guest.pid: ("work", "work@3"),
        copy.pid: (None, "work@6"),
        fork.pid: ("fork", "work@4"),
    }
    wait_until(lambda: listed() == alive, "all are listed")
    since = [datetime.fromisoformat(row["since"]) for row in node.cpstore_json("ps")]
    assert since[0] < began < since[1] <= since[2]
    assert f"pid {guest.pid}" in node.cpstore("ls")

    for vm in (guest, copy, fork):
        vm.kill()
    assert listed() == {}
    assert {row["writer"] for row in node.cpstore_json("ls")} == {None}
