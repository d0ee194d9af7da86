# SPDX-License-Identifier: LGPL-2.1-or-later
"""A replay goes to any instruction of its recording, and gdb goes backwards in it."""

import random
import re
import shlex
from itertools import pairwise

import pytest

from devkit.harness import debian, exact
from guests import import_base, refused, run_state, start_busy, wait_until
from recordings import RECORD, boot_recorded, matching_intervals, take_checkpoints


def replay_for_debugging(node, start):
    socket = ("-chardev", "socket,id=gdb,path=gdb.sock,server=on,wait=off", "-gdb", "chardev:gdb")
    vm = node.restore(start, "--exact", "--until", "run@latest", qemu=["-S", *socket])
    wait_until(lambda: run_state(vm) != "inmigrate", "the replay is restored")
    return vm


def gdb(node, *commands):
    """Returns what each command printed."""
    script = ["target remote gdb.sock", *(f for each in commands for f in ("echo ===\\n", each))]
    options = [word for line in script for word in ("-ex", line)]
    line = shlex.join(["gdb", "-nx", "-batch", *options, "-ex", "echo ===\\n", "-ex", "disconnect"])
    return node.run("sh", "-c", f"{line} 2>&1").stdout.split("===\n")[1:-1]


def number(printed):
    return int(re.search(r"= .*?(0x[0-9a-f]+)", printed)[1], 16)


def seek(vm, icount):
    vm.qmp("replay-seek", icount=icount)
    wait_until(lambda: run_state(vm) == "paused", "the seek has ended")
    assert vm.qmp("query-replay")["icount"] == icount
    return vm.hmp("info registers")


def test_gdb_finds_who_wrote_a_word_three_checkpoints_earlier(node, rados_store):
    import_base(node)
    source = boot_recorded(node, "run")
    source.send("workload word &")
    word, spoiler, notice = source.expect(r"word: at (\w+), spoiler (\w+), notice (\w+)\n").groups()
    before = source.checkpoint()
    source.send("kill -USR1 $!")
    source.expect("word: spoiled")
    take_checkpoints(source, 3)
    source.send("kill -USR2 $!")
    source.expect("word: is 101")
    source.quit()
    node.cpstore("rm", "run@1")  # the boot, which would take long to search

    vm = replay_for_debugging(node, "run@latest~1")
    value, where, registers = f"p/x *(long *){word}", "p/x $pc", "info registers"
    answers = iter(
        gdb(
            node,
            *(f"hbreak *{notice}", "continue", value, registers),
            *(f"watch *(long *){word}", "reverse-continue", where, value, registers),
            *("stepi", value, "reverse-stepi", registers),
            *("reverse-continue", "monitor info replay"),
            *("continue", where, "continue", registers),
            *("continue", "reverse-continue", registers),
        )
    )

    def take(count):
        return [next(answers) for _ in range(count)]

    _, _, spoiled, at_notice = take(4)
    _, watched, pc, unspoiled, at_spoiler = take(5)
    assert (number(spoiled), number(unspoiled), number(pc)) == (0x101, 1, int(spoiler, 16))
    assert "Old value = 257\nNew value = 1\n" in watched
    _, stepped, _, stepped_back = take(4)
    assert (number(stepped), stepped_back) == (0x101, at_spoiler)
    beginning, count = take(2)
    assert "No more reverse-execution history" in beginning
    assert f"= {node.cpstore_json('info', before)['instructions']}" in count
    forwards, past_spoiler, _, at_notice_again = take(4)
    assert "Old value = 1\nNew value = 257\n" in forwards
    assert 0 < number(past_spoiler) - int(spoiler, 16) < 16
    assert at_notice_again == at_notice
    end, breakpoint_again, at_notice_from_the_end = take(3)
    assert "No more reverse-execution history" in end
    assert "Breakpoint 1," in breakpoint_again
    assert at_notice_from_the_end == at_notice

    vm.qmp("cont")
    assert vm.wait() == 0


@pytest.mark.long
@pytest.mark.parametrize("machine", [(), ("-machine", "q35")], ids=["pc", "q35"])
def test_seeks_agree_with_each_other_and_with_the_recording(node, dir_store, machine):
    import_base(node)
    source = boot_recorded(node, "run", *machine)
    start_busy(source, ram_mib=2, disk_mib=1, rest_ms=1)
    first = source.checkpoint()
    for _ in range(3):
        source.expect("busy: round")
        source.checkpoint()
    source.quit()
    intervals = matching_intervals(node, "run")[1:]
    counts = [each["instructions"] for each in node.cpstore_json("ls", "run")]

    vm = replay_for_debugging(node, first)
    choices = random.Random(5)
    for index in [2, 0, 1]:
        start, end = counts[index + 1 : index + 3]
        places = sorted((choices.randrange(start, end) for _ in range(3)), reverse=True)
        places += [places[-1] - step for step in (1, 2, 5000) if places[-1] - step > start]
        # Backwards, each comes from a bookmark. Forwards, none does.
        backwards = [seek(vm, place) for place in places]
        vm.qmp("replay-break", icount=end + 1)
        vm.qmp("cont")
        assert vm.wait_event("SBCKPT_REPLAYED").data["next"] == intervals[index]["next"]
        vm.rewind(intervals[index]["id"])
        vm.qmp("stop")
        seek(vm, start)
        assert [seek(vm, place) for place in reversed(places)] == backwards[::-1]

    refused(vm, f"from instruction 0 to {counts[-1]}", "replay-seek", icount=counts[-1] + 1)
    seek(vm, counts[-1])
    seek(vm, 0)
    seek(vm, counts[-1] - 1)
    vm.qmp("cont")
    assert vm.wait() == 0


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("machine", exact.MACHINES)
def test_debian_still_joins_after_stops_and_bookmarks_amid_its_traffic(node, dir_store, machine):
    debian.import_disk(node)
    port = exact.free_port()
    ready = debian.make_checkpoint(node, "ready", *exact.machine_arguments(machine, port))
    network = ("-nic", f"user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22")
    source = node.restore(ready, "--series=run", "--interval=300ms", qemu=[*RECORD, *network])
    source.wait_event("SBCKPT_STABLE")
    for _ in range(2):
        exact.work_over_ssh(node, port)
    source.quit()
    counts = [each["instructions"] for each in node.cpstore_json("ls", "run")]

    # Each interval is stopped in, taken up from a bookmark, and then compared at its end.
    vm, choices = replay_for_debugging(node, "run@1"), random.Random(7)
    for start, end in pairwise(counts):
        place = choices.randrange(start + 1, end)
        registers = seek(vm, place)
        seek(vm, choices.randrange(start, place))
        assert seek(vm, place) == registers
        seek(vm, place - 1)
        while (place := place + 1 + (end - start) // 7) < end:
            vm.qmp("replay-break", icount=place)
            vm.qmp("cont")
            wait_until(lambda: run_state(vm) == "paused", "the replay is at its break")
        if end < counts[-1]:
            vm.qmp("replay-break", icount=end + 1)
        vm.qmp("cont")
        assert vm.wait_event("SBCKPT_REPLAYED").data["matches-next"]
    assert vm.wait() == 0
