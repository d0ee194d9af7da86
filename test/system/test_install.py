# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installing into a prefix and from the Debian package, and working with nothing else at hand."""

import json
import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness import debian
from devkit.harness.stranger import SYSTEM_PATH, Stranger
from devkit.process import run
from devkit.provision import apt
from guests import BARE, drive, producer


@pytest.fixture
def new_stranger(workdir, request):
    def make(root=None):
        user = Stranger(workdir / "user", root)
        request.addfinalizer(lambda: print(user.report()))
        request.addfinalizer(user.close)
        return user

    return make


@pytest.fixture
def clone(workdir):
    """Of the last commit."""
    run("git", "clone", "--quiet", f"file://{paths.ROOT}", workdir / "clone")
    return workdir / "clone"


def import_checkpoint_and_restore(user):
    assert user.run("id", "-u").stdout != "0\n"
    for gone in (paths.ROOT / "README.md", paths.QEMU_CACHE):
        user.run("test", "-e", gone, status=1)
    image = user.folder / "base.qcow2"
    run(paths.BIN / "qemu-img", "convert", "-Oqcow2", paths.GUEST / "disk.img", image)
    image.chmod(0o644)
    user.cpstore("init")
    assert user.cpstore("import", image, "base") == "base@1"

    path = user.run("sh", "-c", 'eval "$(cpstore env)" && printf %s "$PATH"').stdout
    source = user.boot(*drive(), *producer("job"), env={"PATH": path})
    source.run("workload fill /ram/data 4 1 && workload fill /mnt/data 4 2")
    checkpoint = source.checkpoint()
    source.kill()

    restored = user.restore(checkpoint, qemu=("-plugin", "libhotpages.so"))
    restored.run("workload verify /ram/data 4 1 && workload verify /mnt/data 4 2")
    assert restored.power_off() == 0

    machine = (*BARE, "-display", "none")
    user.run("cpsim", "record", "run", "--exact", "--duration", "200ms", "--", *machine)
    user.run("cpsim", "run", "run", "--out", "results", "--plugin", "cache")
    [interval] = json.loads((user.folder / "results/results.json").read_text())["intervals"]
    assert interval["matches_next"]


def test_a_prefix_works_by_itself_and_leaves_its_own_qemu_alone(workdir, new_stranger):
    prefix = workdir / "any prefix"
    theirs = [prefix / "bin" / program.name for program in paths.BIN.glob("qemu-*")]
    theirs[0].parent.mkdir(parents=True)
    for program in theirs:
        program.write_text("#!/bin/sh\nexit 99\n")
        program.chmod(0o755)
    for _ in range(2):
        run("cmake", "--install", paths.CMAKE_BUILD, "--prefix", prefix)
    assert {program.read_text() for program in theirs} == {"#!/bin/sh\nexit 99\n"}
    assert not (prefix / "share/qemu").exists()
    unit = (prefix / "lib/systemd/system/sbckpt-agent@.service").read_text()
    assert f'ExecStart="{prefix}/bin/cpstore" agent' in unit

    user = new_stranger()
    user.env["PATH"] = f"{prefix}/bin:{SYSTEM_PATH}"
    import_checkpoint_and_restore(user)


def test_a_python_package_from_elsewhere_finds_the_installed_qemu(node, installed):
    env = {"PATH": f"{installed}/bin:{SYSTEM_PATH}", "PYTHONPATH": f"{paths.ROOT}/tools/python"}
    script = "from sbckpt import programs; print(programs.qemu())"
    found = node.run(sys.executable, "-c", script, env=env).stdout
    assert found == f"{installed}/lib/sbckpt/bin/qemu-system-x86_64\n"


def test_python_finds_the_package_in_a_home_prefix_and_that_its_cpstore(node, installed):
    env = {"PATH": SYSTEM_PATH, "PYTHONUSERBASE": str(installed), "PYTHONPATH": ""}
    script = "from sbckpt import programs; print(programs.cpstore())"
    found = node.run("/usr/bin/python3", "-c", script, env=env).stdout
    assert Path(found.strip()).resolve() == installed / "bin/cpstore"


def test_a_checkout_has_one_qemu_which_is_beside_cpstore(node):
    assert node.cpstore_json("env") == {"bin": str(paths.BIN)}


def test_the_package_is_built_with_what_setup_installs():
    [field] = re.findall(r"Build-Depends:((?:\n .*)+)", (paths.ROOT / "debian/control").read_text())
    declared = {each.split()[0].removesuffix("-compat") for each in field.split(",")}
    always_there = {"build-essential", "dpkg-dev", "patch", "xz-utils"}
    assert declared | always_there == apt.wanted(tests=False)


@pytest.mark.long
def test_installed_from_a_clone_that_is_gone(workdir, clone, new_stranger, rados_store):
    run(clone / "tools/setup", "--no-tests")
    run("cmake", "--install", clone / "build/cmake", "--prefix", workdir / "prefix")
    shutil.rmtree(clone)

    user = new_stranger()
    user.env["PATH"] = f"{workdir}/prefix/bin:{SYSTEM_PATH}"
    user.use(rados_store)
    import_checkpoint_and_restore(user)


@pytest.fixture
def package(workdir, clone):
    """The Debian package, whose clone is gone."""
    assert os.geteuid() == 0, "making a new system needs root"
    options = {"DEB_BUILD_OPTIONS": "terse"}
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=clone, env=options)
    shutil.rmtree(clone)
    [package] = workdir.glob("sbckpt_*.deb")
    return package


def new_system(root, *packages):
    """The least Debian that there is, with udev, the packages and what those declare."""
    [uri] = {each.uri for each in apt.debian_archives() if each.label == "Debian"}
    included = ",".join(map(str, ["udev", *packages]))
    run(
        *("unshare", "--mount", "mmdebstrap", "--variant=essential", f"--include={included}"),
        "--dpkgopt=force-unsafe-io",
        *("--hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount", "bookworm", root, uri),
    )


def userfaultfd_status(user):
    checks = user.cpstore_json("doctor")
    return next(check["status"] for check in checks if check["check"] == "userfaultfd")


def assert_the_rule_lets_the_kvm_group_in(root, user):
    """On a device file of that system's own."""
    sysfs = "/sys/class/misc/userfaultfd"
    device = root / "dev/userfaultfd"
    numbers = map(int, Path(sysfs, "dev").read_text().split(":"))
    os.mknod(device, stat.S_IFCHR | 0o600, os.makedev(*numbers))
    script = 'cd "$0" && mount -rt sysfs sys sys && mount -t proc proc proc && chroot . "$@"'
    run("unshare", "--mount", "sh", "-c", script, root, "udevadm", "test", sysfs)

    kvm = int(run("chroot", root, "getent", "group", "kvm").split(":")[2])
    assert (device.stat().st_gid, stat.S_IMODE(device.stat().st_mode)) == (kvm, 0o660)
    user.groups.append(kvm)
    assert userfaultfd_status(user) == "ok"


@pytest.mark.long
def test_installed_from_the_package_on_a_new_system(workdir, package, new_stranger, rados_store):
    root = workdir / "root"
    new_system(root, package)
    assert [*root.glob("usr/bin/qemu*"), *root.glob("usr/share/qemu")] == []
    assert (root / "usr/share/man/man1/cpstore-restore.1.gz").exists()

    user = new_stranger(root)
    user.use(rados_store)
    assert f"cpstore {package.name.split('_')[1]}" == user.cpstore("--version")
    import_checkpoint_and_restore(user)
    assert_the_rule_lets_the_kvm_group_in(root, user)

    run("chroot", root, "dpkg", "--purge", "sbckpt")
    assert list(root.glob("usr/**/*sbckpt*")) == []


LIBVIRT_HOST = "systemd-sysv dbus linux-image-cloud-amd64 apparmor libvirt-daemon-system"
DOMAIN = """<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>work</name><memory unit='M'>64</memory><features><acpi/></features>
  <os><type machine='q35'>hvm</type></os>
  <devices>
    <emulator>/usr/lib/sbckpt/bin/qemu-system-x86_64</emulator>
    <disk type='file'><source file='/var/lib/libvirt/images/own'/><target dev='vda'/></disk>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-object'/>
    <qemu:arg value='sbckpt,id=ck,series=work,store=dir:/var/lib/sbckpt,events=off'/>
  </qemu:commandline>
</domain>"""


@pytest.mark.long
def test_the_package_works_under_the_system_daemon_and_apparmor(node, workdir, package):
    """That host is a guest of ours, so that its kernel can enforce the profiles."""
    root, disk = workdir / "root", workdir / "host.img"
    new_system(root, package, *LIBVIRT_HOST.split())
    shutil.copytree(paths.ROOT / "test/debian/etc", root / "etc", dirs_exist_ok=True)
    (root / "root/work.xml").write_text(DOMAIN)
    run("/sbin/mkfs.ext4", "-qL", "root", "-d", root, disk, "6G")
    vm = node.qemu(
        *("-m", "2G", "-nic", "none", "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
        *("-kernel", root / "vmlinuz", "-initrd", root / "initrd.img"),
        *("-append", "root=LABEL=root rw console=ttyS0 quiet no_timer_check"),
    )
    vm.expect("root@debian:~# ", debian.BOOT_TIMEOUT_S)
    vm.send("stty -echo; PS1= PS2=; export SBCKPT_STORE=dir:/var/lib/sbckpt")

    def on_host(script):
        return vm.run(f"(set -e; {script}) 2>&1 | cat; [ $PIPESTATUS = 0 ]", debian.BOOT_TIMEOUT_S)

    on_host("systemctl is-system-running --wait || :; install -d -o libvirt-qemu /var/lib/sbckpt")
    assert re.search("warning +libvirt", on_host("cpstore init; cpstore doctor"))
    on_host("sbckpt-libvirt-setup; systemctl reload apparmor; systemctl restart libvirtd")
    assert re.search("ok +libvirt", on_host("cpstore doctor"))
    on_host("head -c 8M /dev/urandom >/var/lib/libvirt/images/own; virsh create work.xml")
    on_host("cpstore restore $(cpstore commit work) --libvirt copy --series copy")
    on_host("cpstore export $(cpstore commit copy) - | cmp - /var/lib/libvirt/images/own")

    assert re.search(r"libvirt-\S+ \(enforcing\)", on_host("virsh dominfo copy"))
    assert '"copy-on-write":true' in on_host("virsh qemu-monitor-command work query-sbckpt")
    assert re.findall('.*apparmor="DENIED".*', on_host("dmesg")) == []
