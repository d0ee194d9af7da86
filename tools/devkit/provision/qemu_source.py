# SPDX-License-Identifier: LGPL-2.1-or-later
"""QEMU's source: a pristine tree, and a second one with this checkout's changes laid over it."""

import json
import re
import shutil

from devkit import paths
from devkit.process import DevkitError, run, say
from devkit.provision import apt
from devkit.provision.files import Tree, locked, read_tree, remove_tree, scratch, write_if_changed

_DEBIAN_RELEASE = "trixie"
# Debian replaces each point release with the next, so only the series can be pinned.
_VERSION_PREFIX = "1:10.0."
_OVERLAY_LIST = ".sbckpt-overlay"


def fetch() -> None:
    """Downloads Debian's source package, checked against the archive's signature."""
    with locked(paths.QEMU_CACHE / "fetch.lock"):
        if paths.QEMU_PRISTINE.exists():
            return
        say("downloading QEMU 10.0")
        mirrors = [each for each in apt.debian_archives() if each.label == "Debian"]
        if not mirrors:
            raise DevkitError("APT knows no mirror of Debian's main archive")
        with scratch(paths.QEMU_CACHE) as folder:
            release = mirrors[0]._replace(codename=_DEBIAN_RELEASE)
            index = apt.PrivateIndex(folder, "deb-src", [release])
            index.get("source", f"qemu={_pick_version(index)}")
            [configure] = folder.glob("qemu-*/configure")
            remove_tree(paths.QEMU_SOURCE)
            remove_tree(paths.QEMU_BUILD)
            configure.parent.rename(paths.QEMU_PRISTINE)


def _pick_version(index: apt.PrivateIndex) -> str:
    offered = index.field("showsrc", "qemu", "Version")
    fitting = [version for version in offered if version.startswith(_VERSION_PREFIX)]
    if not fitting:
        raise DevkitError(f"Debian {_DEBIAN_RELEASE} has no QEMU 10.0, only {', '.join(offered)}")
    return max(fitting, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])


def version() -> str:
    return (paths.QEMU_PRISTINE / "debian/changelog").read_text().partition("\n")[0]


def overlay() -> Tree:
    """Every file in which this checkout's QEMU differs from the pristine one."""
    files = _patched_files()
    for name, content in read_tree(paths.DRIVER).items():
        files[f"qapi/{name}" if name.endswith(".json") else f"sbckpt/{name}"] = content
    return files


def _series() -> list[str]:
    series = paths.PATCHES / "series"
    lines = series.read_text().splitlines() if series.exists() else []
    return [name for line in lines if (name := line.partition("#")[0].strip())]


def _patched_files() -> dict[str, bytes]:
    """Applies the series to copies of just the files that it touches."""
    patches = [paths.PATCHES / name for name in _series()]
    touched: set[str] = set()
    for patch in patches:
        if not patch.is_file():
            raise DevkitError(f"kvm-patches/series names {patch.name}, which does not exist")
        touched.update(re.findall(r"^\+\+\+ [^/\s]+/(\S+)", patch.read_text(), re.MULTILINE))

    with scratch(paths.BUILD) as folder:
        for name in touched:
            if (paths.QEMU_PRISTINE / name).exists():
                write_if_changed(folder / name, (paths.QEMU_PRISTINE / name).read_bytes())
        for patch in patches:
            try:
                run("patch", "-p1", "--force", "--no-backup-if-mismatch", "-i", patch, cwd=folder)
            except DevkitError as error:
                raise DevkitError(f"{patch.name} does not apply: {error}") from None
        return read_tree(folder)


def apply(files: Tree) -> None:
    """Makes the source tree pristine but for `files`. The caller holds the build's lock."""
    if not paths.QEMU_SOURCE.exists():
        with scratch(paths.QEMU_CACHE) as folder:
            shutil.copytree(paths.QEMU_PRISTINE, folder / "source", symlinks=True)
            (folder / "source").rename(paths.QEMU_SOURCE)

    listing = paths.QEMU_SOURCE / _OVERLAY_LIST
    before = set(json.loads(listing.read_text())) if listing.exists() else set()
    # Listed before they are written, so that an interrupted run leaves none unaccounted for.
    _record_overlay(before | files.keys())
    for name in before - files.keys():
        _revert(name)
    for name, content in files.items():
        _write(name, content)
    _record_overlay(set(files))


def _record_overlay(names: set[str]) -> None:
    write_if_changed(paths.QEMU_SOURCE / _OVERLAY_LIST, json.dumps(sorted(names)).encode())


def _write(name: str, content: bytes) -> None:
    pristine = paths.QEMU_PRISTINE / name
    mode = pristine.stat().st_mode & 0o777 if pristine.exists() else 0o644
    write_if_changed(paths.QEMU_SOURCE / name, content, mode)


def _revert(name: str) -> None:
    if (paths.QEMU_PRISTINE / name).exists():
        _write(name, (paths.QEMU_PRISTINE / name).read_bytes())
    else:
        (paths.QEMU_SOURCE / name).unlink(missing_ok=True)
