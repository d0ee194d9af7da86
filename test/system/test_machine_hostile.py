# SPDX-License-Identifier: LGPL-2.1-or-later
"""Whoever can write to a store can forge a description. It must get nothing out of a restore."""

import json
import shlex
import struct

import pytest

from forgery import Forger
from guests import producer

SECRET = "/secret/path"


@pytest.fixture
def forger(dir_store):
    forger = Forger(dir_store)
    yield forger
    forger.close()


def device(driver, properties=None, backends=None, **rest):
    return {"driver": driver, "properties": properties or {}, "backends": backends or {}, **rest}


def machine(**changes):
    """A small description that uses every kind of string."""
    return {
        "version": 1,
        "type": "pc-i440fx-10.0",
        "uuid": "11111111-2222-3333-4444-555555555555",
        "properties": {"x-oem-id": "OEM"},
        "accelerator": {"name": "kvm", "kernel-irqchip": "on"},
        "smp": dict.fromkeys(
            ["cpus", "maxcpus", "sockets", "dies", "modules", "cores", "threads"], 1
        ),
        "cpu": {
            "model": "qemu64",
            "identity": {"model-id": "CPU", "family": 6},
            "options": {"pmu": False},
            "features": {"aes": True},
        },
        "memory": {
            "size": 2**26,
            "max-size": 2**26,
            "slots": 0,
            "backends": [{"id": "mem", "size": 2**26, "canonical-path": False}],
            "nodes": [{"backend": "mem", "cpus": [0]}],
        },
        "rtc": {"base": "utc", "clock": "vm"},
        "icount": {"shift": "auto"},
        "boot": {"order": "c", "reboot": True},
        "globals": [{"driver": "isa-fdc", "property": "fdtypeA", "value": "144"}],
        "drives": [{"id": "d", "volume": "disk/d", "read-only": False, "discard": False}],
        "devices": [
            device("virtio-blk-pci", {"serial": "S"}, {"drive": "d"}, id="disk", bus="pci.0"),
            device("e1000", {}, {"netdev": "lan"}),
            device("isa-serial", {}, {"chardev": "tty"}),
        ],
        **changes,
    }


def dry_run(node, forger, description, status=None):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    return node.run(
        "cpstore", "restore", "--dry-run", forger.commit(text, ["disk/d"]), status=status
    )


def poisoned(value, suffix):
    """Every copy of `value` in which one string, or one key, has gained `suffix`."""
    if isinstance(value, str):
        yield value + suffix
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from ([*value[:i], bad, *value[i + 1 :]] for bad in poisoned(item, suffix))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield {**value, key + suffix: item}
            yield from ({**value, key: bad} for bad in poisoned(item, suffix))


def option_members(argument):
    if argument.startswith("{"):
        return list(json.loads(argument))
    return argument.replace(",,", "\0").split(",")


def test_no_string_can_add_a_member_to_an_option(node, forger):
    assert dry_run(node, forger, machine()).status == 0
    outcomes = set()
    for description in poisoned(machine(), ",injected=on"):
        result = dry_run(node, forger, description)
        outcomes.add(result.status)
        for argument in shlex.split(result.stdout):
            assert not any(m.startswith("injected") for m in option_members(argument)), description
    assert outcomes == {0, 4}


ATTEMPTS = {
    "a device that reads a file": machine(devices=[device("loader", {"file": SECRET})]),
    "a device of the host's": machine(devices=[device("usb-host", {"hostbus": 1})]),
    "a ROM from a file": machine(devices=[device("e1000", {"romfile": SECRET})]),
    "a second driver": machine(devices=[device("e1000", {"driver": "vfio-pci"})]),
    "a nested value": machine(devices=[device("e1000", {"mac": {"file": SECRET}})]),
    "a back end as a property": machine(devices=[device("isa-serial", {"chardev": "monitor"})]),
    "a property as a back end": machine(devices=[device("e1000", {}, {"romfile": "secret"})]),
    "a kernel from a file": machine(properties={"kernel": SECRET}),
    "a file to write": machine(properties={"dumpdtb": SECRET}),
    "a global ROM": machine(globals=[{"driver": "e1000", "property": "romfile", "value": "rom"}]),
    "a global number": machine(globals=[{"driver": "e1000", "property": "romfile", "value": 1}]),
    "another kind of machine": machine(type="xenpv"),
    "an option as a machine": machine(type="-plugin"),
    "a volume that is not there": machine(
        drives=[{"id": "x", "volume": "disk/x", "read-only": False, "discard": False}]
    ),
    "endless flash": machine(drives=[{"id": "f", "flash": 0, "size": 2**50, "read-only": True}]),
    "many banks of flash": machine(
        drives=[{"id": "f", "flash": -1, "size": -1, "read-only": True}] * 100
    ),
    "endless networks": machine(**{"user-networks": 2**40}),
    "escapes for a terminal": machine(devices=[device("\x1b]0;title\x07")]),
    "no members": {"version": 1},
    "no object": [],
    "no JSON": b"\xff{",
    "deep JSON": b"[" * 100_000,
    "a huge one": b" " * 2**21 + json.dumps(machine()).encode(),
}


def test_what_would_reach_the_host_is_refused(node, forger):
    for attempt, description in ATTEMPTS.items():
        result = dry_run(node, forger, description)
        assert result.status in (1, 2, 4), attempt
        assert result.stdout == "", attempt
        [line] = result.stderr.splitlines()
        assert "forged@" in line, attempt
        assert line.isprintable(), attempt


def test_a_number_cannot_pass_for_a_file_name(node, forger):
    (node.folder / "1").write_bytes(b"a file of the user's")
    description = machine(
        accelerator={"name": "tcg"}, drives=[], devices=[device("e1000", {"romfile": 1})]
    )
    result = node.run(
        "cpstore", "restore", forger.commit(json.dumps(description).encode()), status=1
    )
    assert "'romfile', expected: string" in result.stderr


def test_the_kernels_command_line_stays_one_argument(node, forger):
    line = f"x' -plugin {SECRET} $(false) \n,"
    result = dry_run(node, forger, machine(boot={"reboot": True, "append": line}), status=0)
    arguments = shlex.split(result.stdout)
    assert arguments[arguments.index("-append") + 1] == line


def test_an_unknown_version_is_refused_by_name(node, forger):
    snapshot = forger.commit(json.dumps(machine(version=2)).encode())
    assert "version 2" in node.run("cpstore", "restore", snapshot, status=1).stderr
    vm = node.qemu("-nodefaults", "-incoming", f"sbckpt:{snapshot}")
    assert vm.wait() == 1
    assert "version 2" in vm.stderr.text


def test_qemu_survives_members_of_the_wrong_type(node, forger):
    source = node.qemu("-nodefaults", "-S", "-object", "sbckpt,id=ck,series=s")
    node.cpstore("export", source.checkpoint(), "machine.json", "--volume", "machine")
    real = json.loads((node.folder / "machine.json").read_text())
    for key in ("properties", "memory", "cpu", "smp", "devices"):
        for junk in (7, [None, {"backends": []}]):
            snapshot = forger.commit(json.dumps({**real, key: junk}).encode())
            vm = node.qemu("-nodefaults", "-incoming", f"sbckpt:{snapshot}")
            assert vm.wait() == 1
            assert "another machine" in vm.stderr.text


def description_of(node, *arguments):
    source = node.qemu("-nodefaults", "-S", *arguments, *producer("s", "media-max=0"))
    return json.loads(node.cpstore("export", source.checkpoint(), "-", "--volume", "machine"))


def test_a_forged_table_is_not_given_to_qemu(node, forger):
    real = description_of(node)
    for volume in ("file/acpitable", "file/fw_cfg/etc/table-loader", "file/fw_cfg/" + "x" * 60):
        snapshot = forger.commit(json.dumps({**real, "tables": [volume]}).encode(), [volume])
        vm = node.qemu("-nodefaults", "-incoming", f"sbckpt:{snapshot}")
        assert vm.wait() == 1
        assert f"{volume} does not fit here" in vm.stderr.text


def test_a_medium_with_no_digest_is_compared_by_size(node, forger):
    for name in ("a", "b"):
        (node.folder / name).write_text(name * 2048)
    real = description_of(node, "-cdrom", "a")

    def refusal():
        snapshot = forger.commit(json.dumps(real).encode())
        vm = node.qemu("-nodefaults", "-cdrom", "b", "-incoming", f"sbckpt:{snapshot}")
        vm.wait()
        return vm.stderr.text

    assert "other contents" in refusal()
    del real["drives"][0]["digest"]
    assert "pc.ram" in refusal()  # which is looked for once the machine has passed


def test_kvm_is_used_only_for_a_checkpoint_that_was_taken_under_it(node, forger):
    def accelerators(description, *qemu):
        snapshot = forger.commit(json.dumps(description).encode(), ["disk/d"])
        words = shlex.split(node.cpstore("restore", "--dry-run", snapshot, "--", *qemu))
        return [words[i + 1].split(",")[0] for i, word in enumerate(words) if word == "-accel"]

    assert accelerators(machine(accelerator={"name": "tcg"})) == ["tcg"]
    assert accelerators(machine()) == ["kvm", "tcg"]
    assert accelerators(machine(), "-plugin", "libcache.so") == ["tcg"]
    assert accelerators(machine(), "-accel", "tcg,thread=single") == ["tcg"]


def header(number, name, version=1):
    return struct.pack(f">BIB{len(name)}sII", 4, number, len(name), name, 0, version)


def footer(number):
    return struct.pack(">BI", 0x7E, number)


def section(number, name, body, version=1):
    return header(number, name, version) + body + footer(number)


def cpu_section(number, filler, version=12):
    return section(number, b"cpu", filler * 1900, version)


def export_core(node, forger, *sections, status):
    description = machine()
    description["memory"]["size"] = 4096
    description["cpu"]["identity"]["vendor"] = "GenuineIntel"
    state = b"QEVM\0\0\0\3" + section(0, b"timer", bytes(24)) + b"".join(sections) + b"\0"
    snapshot = forger.commit_volumes(
        {"machine": json.dumps(description).encode(), "ram/mem": bytes(4096), "state": state}
    )
    return node.run("cpstore", "export", snapshot, "core", "--format", "elf", status=status)


def test_bytes_in_the_state_of_a_device_do_not_pass_for_a_cpu(node, forger):
    card = section(2, b"e1000", footer(7) + cpu_section(8, b"F"))
    export_core(node, forger, cpu_section(1, b"R"), card, status=0)

    core = (node.folder / "core").read_bytes()
    assert b"RRRRRRRR" in core
    assert b"FFFFFFFF" not in core


def test_a_device_whose_state_forges_its_own_end_is_refused(node, forger):
    card = section(2, b"e1000", footer(2) + cpu_section(8, b"F") + header(3, b"rest"))
    last = section(3, b"globalstate", b"")

    refusal = export_core(node, forger, cpu_section(1, b"R"), card, last, status=4)
    assert "unclear where its sections end" in refusal.stderr


def test_another_version_of_a_cpu_is_refused_by_name(node, forger):
    refusal = export_core(node, forger, cpu_section(1, b"R", version=13), status=1)
    assert "version 13" in refusal.stderr
