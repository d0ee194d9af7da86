# SPDX-License-Identifier: LGPL-2.1-or-later
"""The test guest, in build/guest: Debian's cloud kernel, an initramfs and an ext4 disk.

build/guest/generic holds the same guest on Debian's generic kernel. That boots more slowly, but has
drivers for the hardware that QEMU emulates, which a test loads with modprobe.
build/guest/agent.cpio is the initramfs with Debian's qemu-ga, which it starts.
"""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from devkit import paths
from devkit.process import run, say
from devkit.provision import apt, qemu_source
from devkit.provision.files import (
    copy_if_changed,
    digest,
    locked,
    read_tree,
    remove_tree,
    scratch,
    stamp_matches,
)

CFLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror")

_HELPER = paths.ROOT / "tools/guest/sbckpt-guest.c"
_KERNEL = paths.CACHE / "kernel"
_GENERIC_KERNEL = paths.CACHE / "generic-kernel"
_AGENT = paths.CACHE / "guest-agent"
_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "virtio_balloon", "virtio_console")
_DRIVERS = """
    ahci ata_piix floppy megaraid_sas mptsas pata_legacy sd_mod sr_mod sym53c8xx
    nd_pmem nfit usb_storage virtio_blk virtio_scsi vmw_pvscsi
    ehci_pci uhci_hcd xhci_pci
    8139cp e100 e1000 e1000e igb ne2k_pci pcnet32 tulip virtio_net vmxnet3
    bochs cirrus qxl virtio_gpu
    9p 9pnet_virtio qemu_fw_cfg virtio_mem virtio_pci
"""
# The job's input: folders of QEMU's source, as real files that are at hand anyway.
_DISK_FOLDERS = ("hw",)
_DISK_SIZE = "256M"


def build() -> None:
    _fetch_kernel("linux-image-cloud-amd64", _KERNEL)
    _fetch_kernel("linux-image-amd64", _GENERIC_KERNEL)
    _fetch_agent()
    recipe = Path(__file__).read_text() + _HELPER.read_text()
    releases = map(_release, (_KERNEL, _GENERIC_KERNEL))
    key = digest(recipe, *releases, qemu_source.version(), read_tree(paths.GUEST_SOURCE))
    if stamp_matches(paths.GUEST / "stamp", key):
        return

    say("building the test guest")
    with scratch(paths.BUILD) as folder:
        guest = folder / "guest"
        _make_programs(folder / "cloud")
        shutil.copytree(folder / "cloud", folder / "generic")
        _copy_modules(_MODULES, folder / "cloud/lib/modules")
        _install_drivers(folder / "generic")
        _make_boot_files(_KERNEL, folder / "cloud", guest)
        _install_agent(folder / "cloud")
        _make_archive(folder / "cloud", guest / "agent.cpio")
        _make_boot_files(_GENERIC_KERNEL, folder / "generic", guest / "generic")
        _make_disk(folder / "disk", guest / "disk.img")
        _copy_modules(("kvm_amd", "vhost_net", "tun"), guest / "kvm-modules")
        (guest / "stamp").write_text(key)
        remove_tree(paths.GUEST)
        guest.rename(paths.GUEST)


def _unpack(index: apt.PrivateIndex, package: str, folder: Path) -> Path:
    """Installing would touch the host's boot loader, or start a service."""
    index.get("download", package)
    [file] = folder.glob("*.deb")
    run("dpkg-deb", "--extract", file, folder / "files")
    return folder / "files"


def _fetch_kernel(metapackage: str, kernel: Path) -> None:
    with locked(kernel.with_suffix(".lock")):
        if kernel.exists():
            return
        say(f"downloading {metapackage} for the guest")
        with scratch(paths.CACHE) as folder:
            index = apt.PrivateIndex(folder, "deb", apt.debian_archives())
            files = _unpack(
                index, index.field("show", metapackage, "Depends")[0].split()[0], folder
            )
            run("/sbin/depmod", "--basedir", files, _release(files))
            files.rename(kernel)


def _fetch_agent() -> None:
    with locked(_AGENT.with_suffix(".lock")):
        if _AGENT.exists():
            return
        with scratch(paths.CACHE) as folder:
            index = apt.PrivateIndex(folder, "deb", apt.debian_archives())
            _unpack(index, "qemu-guest-agent", folder).rename(_AGENT)


def _install_agent(root: Path) -> None:
    program = _AGENT / "usr/sbin/qemu-ga"
    shutil.copy(program, root / "bin")
    for library in re.findall(r"\s/(\S+)", run("ldd", program)):
        copy_if_changed(Path("/", library).resolve(), root / library)


def _release(kernel: Path) -> str:
    [modules] = kernel.glob("lib/modules/*")
    return modules.name


def _module_files(kernel: Path, names: Sequence[str]) -> list[Path]:
    """The modules and all that they need, in an order in which they load."""
    where = ["--config=/dev/null", f"--dirname={kernel}", f"--set-version={_release(kernel)}"]
    plan = run("/sbin/modprobe", *where, "--show-depends", "--all", *names).splitlines()
    files = [line.removeprefix("insmod ").strip() for line in plan if line.startswith("insmod ")]
    return [Path(file) for file in dict.fromkeys(files)]


def _copy_modules(names: Sequence[str], folder: Path) -> None:
    """Copies modules of the cloud kernel, numbered in an order in which they load."""
    folder.mkdir(parents=True)
    for number, file in enumerate(_module_files(_KERNEL, names)):
        shutil.copy(file, folder / f"{number:02}-{file.name}")


def _install_drivers(root: Path) -> None:
    """Puts modules of the generic kernel where modprobe finds them."""
    for file in _module_files(_GENERIC_KERNEL, _DRIVERS.split()):
        copy_if_changed(file, root / file.relative_to(_GENERIC_KERNEL))
    run("/sbin/depmod", "--basedir", root, _release(_GENERIC_KERNEL))


def _make_programs(root: Path) -> None:
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(paths.GUEST_SOURCE / "init", root)
    sources = sorted(paths.GUEST_SOURCE.glob("*.c"))
    run("cc", *CFLAGS, "-static", "-s", "-o", root / "bin/workload", *sources, "-lz", "-lxxhash")
    run("cc", *CFLAGS, "-static", "-s", "-o", root / "bin/sbckpt-guest", _HELPER)


def _make_boot_files(kernel: Path, root: Path, folder: Path) -> None:
    folder.mkdir()
    shutil.copy(kernel / f"boot/vmlinuz-{_release(kernel)}", folder / "vmlinuz")
    _make_archive(root, folder / "initramfs.cpio")


def _make_archive(root: Path, archive: Path) -> None:
    """It is not compressed: an emulated CPU would spend longer on that than on reading."""
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    cpio = ["cpio", "--quiet", "--create", "--format=newc", "--owner=0:0", f"--file={archive}"]
    subprocess.run(cpio, cwd=root, input=names, text=True, check=True)


def _make_disk(root: Path, image: Path) -> None:
    for name in _DISK_FOLDERS:
        shutil.copytree(paths.QEMU_PRISTINE / name, root / "files" / name, symlinks=True)
    # Initialised now, so that an idle guest writes nothing to its disk.
    extended = "root_owner=0:0,lazy_itable_init=0,lazy_journal_init=0"
    run("/sbin/mkfs.ext4", "-q", "-b", "4096", "-E", extended, "-d", root, image, _DISK_SIZE)
