# SPDX-License-Identifier: LGPL-2.1-or-later
"""What virt-install makes of Debian, with UEFI, a TPM and cloud-init, outlives all of its files."""

import base64
import json
import re
import secrets
import time

import pytest

from devkit.harness.debian import BOOT_TIMEOUT_S
from devkit.provision import debian_guest
from guests import ids

USER_DATA = "#cloud-config\nwrite_files: [{path: /root/seeded, content: by cloud-init}]\n"
SEAL = """cd /root; tpm2_createprimary -Q -G ecc -c primary
    echo sealed secret | tpm2_create -Q -C primary -i - -c sealed; tpm2_flushcontext -t
    tpm2_evictcontrol -Q -c sealed 0x81000007; echo in memory >/run/note"""
CHECK = """tpm2_unseal -c 0x81000007; cat /run/note /root/seeded; echo
    echo 3 >/proc/sys/vm/drop_caches; blkid -o value -s LABEL /dev/sr0; dpkg --verify coreutils"""
CHECKED = "sealed secret\nin memory\nby cloud-init\ncidata\n"


def in_domain(node, name, script):
    """Waits for the guest's agent, and has it run the script."""

    def ask(command, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        answer = node.run("virsh", "qemu-agent-command", name, request, status=None)
        return json.loads(answer.stdout)["return"] if answer.status == 0 else None

    def until(condition):
        deadline = time.monotonic() + BOOT_TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline, f"{name} does not answer"
            time.sleep(1)
        return result

    until(lambda: ask("guest-info"))
    words = {"path": "/bin/sh", "arg": ["-ec", f"exec 2>&1; {script}"], "capture-output": True}
    started = ask("guest-exec", **words)
    ended = until(lambda: (s := ask("guest-exec-status", **started)) and s["exited"] and s)
    output = base64.b64decode(ended.get("out-data", "")).decode()
    assert ended["exitcode"] == 0, output
    return output


def make_rbd_disk(libvirt, admin, store, image):
    """Returns virt-install's words for it."""
    admin.run("qemu-img", "convert", "-Oraw", debian_guest.ensure().disk, f"rbd:{image}",
              timeout_s=BOOT_TIMEOUT_S)  # fmt: skip
    secret = "<secret><usage type='ceph'><name>admin</name></usage></secret>"
    (libvirt.node.folder / "secret.xml").write_text(secret)
    (libvirt.node.folder / "key").write_text(store.cluster.ceph("auth", "get-key", "client.admin"))
    libvirt.virsh("secret-define", "secret.xml")
    uuid = libvirt.virsh("secret-list").split()[0]
    libvirt.virsh("secret-set-value", uuid, "--file", "key")
    attributes = (
        "auth/@username=admin",
        "auth/secret/@type=ceph",
        f"auth/secret/@uuid={uuid}",
        f"source/config/@file={libvirt.node.env['CEPH_CONF']}",
    )
    paths = [f"xpath{number}.set=./{each}" for number, each in enumerate(attributes)]
    return ",".join(["source.protocol=rbd", f"source.name={image}", *paths])


@pytest.mark.long
@pytest.mark.parametrize("kind", ["qcow2", "rbd"])
def test_a_domain_is_restored_by_its_id_alone(libvirt, node, rados_store, kind):
    user, image = libvirt.node, f"{rados_store.pool}/{secrets.token_hex(4)}"
    user.use(rados_store)
    if kind == "rbd":
        disk = make_rbd_disk(libvirt, node, rados_store, image)
    else:
        raw, disk = user.copy_in(debian_guest.ensure().disk), "own.qcow2"
        user.run("qemu-img", "convert", "-Oqcow2", raw, disk, timeout_s=BOOT_TIMEOUT_S)
        raw.unlink()
    (user.folder / "user-data").write_text(USER_DATA)
    producer = f"sbckpt,id=ck,series=work,store={rados_store.uri},interval=1s,events=off"
    user.run(
        *("virt-install", "--name", "work", "--osinfo", "debian11", "--memory", "1024", "--import"),
        *("--disk", disk, "--boot", "uefi", "--tpm", "default", "--graphics", "spice,listen=none"),
        *("--cloud-init", "user-data=user-data", "--noautoconsole", "--check", "all=off"),
        f"--qemu-commandline=-object {producer},keep-last=20",
        *(f"--qemu-commandline=env={name}={user.env[name]}" for name in ("CEPH_CONF", "CEPH_ARGS")),
        timeout_s=BOOT_TIMEOUT_S,
    )
    in_domain(user, "work", f"systemctl is-system-running --wait || :; {SEAL}")
    assert in_domain(user, "work", CHECK) == CHECKED
    before = ids(user, "work")
    libvirt.virsh("destroy", "work")
    assert not re.search("sbckpt: .*failed", libvirt.log("work"))
    libvirt.virsh("undefine", "--nvram", "--tpm", "work")
    if kind == "rbd":
        node.run("rbd", "rm", "--no-progress", image, timeout_s=BOOT_TIMEOUT_S)
    else:
        user.run("qemu-img", "check", disk)
        (user.folder / disk).unlink()
    assert len(before) >= 20

    restored = node.restore("work@latest")
    restored.send("stty -echo; PS1= PS2=")
    assert restored.run(CHECK).replace("\r", "") == CHECKED
    restored.kill()

    user.run("cpstore", "restore", "work@latest", "--libvirt", "copy", timeout_s=BOOT_TIMEOUT_S)
    assert in_domain(user, "copy", CHECK) == CHECKED
    libvirt.virsh("managedsave", "copy")
    libvirt.virsh("start", "copy")
    assert in_domain(user, "copy", f"{CHECK}; sync") == CHECKED
    libvirt.virsh("destroy", "copy")
    libvirt.virsh("start", "copy")
    assert in_domain(user, "copy", "tpm2_unseal -c 0x81000007") == "sealed secret\n"
