# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpstore exec and bisect, through Debian's guest agent in the test guest."""

import json
import random
import signal

from devkit.harness.node import AGENT_CHANNEL
from guests import drive, import_base, producer


def shell(node, line, **options):
    return node.run("bash", "-o", "pipefail", "-c", line, **options)


def fails(node, *arguments):
    result = node.run("cpstore", "exec", *arguments, status=125)
    assert result.stdout == ""
    return result.stderr


def test_a_command_has_its_streams_and_its_status_in_a_copy(node, rados_store):
    import_base(node)
    vm = node.boot_with_agent(*drive(), *producer("work"), "-nic", "user,model=virtio-net-pci")
    vm.run("echo unsynced >/mnt/notes; workload fill /ram/big 18 1")
    digest = vm.run("md5sum </ram/big").split()[0]
    vm.checkpoint()
    vm.run("rm /mnt/notes")

    script = 'cat /mnt/notes; rm /mnt/notes; printf "%s|" "$@" >/dev/stderr; exit 7'
    words = ["a b", "$HOME", "'", "", "-x", "é\n"]
    for _ in range(2):
        result = node.run(
            "cpstore", "exec", "work@1", "--", "sh", "-c", script, "sh", *words, status=7
        )
        assert (result.stdout, result.stderr) == ("unsynced\n", "|".join([*words, ""]))
    assert shell(node, "cpstore exec work@1 -- cat /ram/big | md5sum").stdout.split()[0] == digest

    data = random.Random(1).randbytes(1_500_000)
    (node.folder / "in").write_bytes(data)
    shell(node, "cat in | cpstore exec work@1 -- tee /dev/stderr >out 2>err")
    assert (node.folder / "out").read_bytes() == (node.folder / "err").read_bytes() == data
    assert shell(node, "echo x | cpstore exec work@1 -- cat /dev/stdin").stdout == "x\n"
    # Each request waits for the whole reply to the one before.
    converse = "for i in 1 2; do echo >&4; head -c 300000 <&3 | wc -c; done"
    replier = "while read line; do dd if=/ram/big bs=300000 count=1 2>/dev/null; done"
    line = (
        f"coproc cpstore exec work@1 -- sh -c '{replier}'; exec 3<&${{COPROC[0]}} 4>&${{COPROC[1]}}"
    )
    assert shell(node, f"{line}; {converse}; kill $!").stdout.split() == ["300000", "300000"]
    # An input that never ends, or is never read, holds nothing up.
    assert shell(node, "cpstore exec work@1 -- head -1 < <(yes)").stdout == "y\n"
    shell(node, "mkfifo idle; cpstore exec work@1 -- true <>idle")

    assert "not found" in node.run("cpstore", "exec", "work@1", "--", "nothing", status=127).stderr
    killed = node.run("cpstore", "exec", "work@1", "--", "sh", "-c", "kill -9 $$", status=137)
    assert killed.stderr == ""
    assert [each["id"] for each in node.cpstore_json("ls", "work")] == ["work@1"]
    assert [each["series"] for each in node.cpstore_json("ps")] == ["work"]


def test_what_does_not_end_well_is_status_125_with_the_cause(node, dir_store):
    vm = node.boot_with_agent(*producer("work"))
    vm.checkpoint()
    vm.run("killall qemu-ga; while pidof qemu-ga; do usleep 1000; done")
    vm.checkpoint()
    node.qemu("-nodefaults", "-m", "32M", *producer("bare")).checkpoint()

    assert " ".join(AGENT_CHANNEL) in fails(node, "bare@1", "--", "true")
    assert "install qemu-guest-agent" in fails(node, "work@2", "--", "true")
    assert "there is no snapshot work@9" in fails(node, "work@9", "--", "true")
    assert "needs a command" in fails(node, "work@1")
    assert "not UTF-8" in fails(node, "work@1", "--", "cat", "caf\udce9")
    assert "ended before" in fails(node, "work@1", "--", "poweroff", "-f")
    assert "rebooted" in fails(node, "work@1", "--", "reboot", "-f")
    assert "QEMU failed" in fails(node, "work@1", "--qemu", "-m 1G", "--", "true")

    hanging = ("--limit", "3s", "--report", "report", "--", "sleep", "999")
    assert "did not end within the time limit" in fails(node, "work@1", *hanging)
    assert json.loads((node.folder / "report").read_text())["status"] == "limit"
    flood = shell(node, "cpstore exec work@1 --limit 3s -- yes >/dev/null", status=125)
    assert "time limit" in flood.stderr
    assert shell(node, "cpstore exec work@1 -- yes | head -1", status=141).stdout == "y\n"

    child = node.spawn("cpstore", "exec", "work@1", "--", "sh", "-c", "echo up; sleep 999")
    child.stdout.expect("up\n", 60)
    child.send_signal(signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM
    assert {each["series"] for each in node.cpstore_json("ps")} == {"work", "bare"}


def test_a_live_guest_is_left_as_it_was(node, dir_store):
    channel = "virtserialport,name=org.qemu.guest_agent.0,chardev=agent"
    vm = node.boot(
        *("-initrd", node.guest / "agent.cpio", "-device", "virtio-serial", "-device", channel),
        *("-chardev", "socket,id=agent,path=agent,server=on,wait=off"),
    )
    state = "ls -A /dev; ps -o args | grep -v '^\\[' | grep -v '^ps\\|^grep'"
    assert node.cpstore("exec", "--agent", "agent", "--", "echo", "hello") == "hello"
    before = vm.run(state)
    shell(node, "cpstore exec --agent agent -- head -1 < <(yes)")
    fails(node, "--agent", "agent", "--limit", "2s", "--", "sh", "-c", "sleep 999 & sleep 999")
    assert vm.run(state) == before
    node.cpstore("exec", "--agent", "agent", "--", "sh", "-c", "sleep 999 >/dev/null 2>&1 &")
    vm.run("pidof sleep")


def test_bisect_finds_where_an_unsynced_file_went_and_the_guest_goes_back(node, dir_store):
    import_base(node)
    vm = node.boot_with_agent(*drive(), *producer("work"))
    for number in range(1, 13):
        vm.run({8: "echo precious >/mnt/notes", 11: "rm /mnt/notes"}.get(number, ":"))
        vm.run(f"echo {number} >/ram/number")
        vm.checkpoint()

    found = node.run("cpstore", "bisect", "work", "--", "cat", "/mnt/notes")
    assert found.stdout == "work@11\n"
    assert "work@10 passes" in found.stderr
    assert node.cpstore("exec", "work@11~1", "--", "cat", "/mnt/notes") == "precious"
    node.cpstore("rewind", "work", "work@11~1")
    assert vm.run("cat /mnt/notes") == "precious\n"

    # Only ancestors count: 11 to 13 are on another branch now.
    vm.run("echo 99 >/ram/number")
    assert vm.checkpoint() == "work@14"
    below = ("--", "sh", "-c", "n=$(cat /ram/number); [ $n != $0 ] || exit 125; [ $n -lt 11 ]")
    command = ("cpstore", "bisect", "work", "--json", "--good")
    answer = json.loads(node.run(*command, "7", *below, "9").stdout)
    assert (answer["id"], answer["good"]) == ("work@14", "work@10")
    assert "from work@10 to work@14" in node.run(*command, "9", *below, "10", status=1).stderr
    assert "no ancestor" in node.run(*command, "work@12", *below, "0", status=2).stderr
    assert "passes in work@14" in node.run(*command, "1", "--", "true", status=1).stderr
