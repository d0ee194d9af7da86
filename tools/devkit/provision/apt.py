# SPDX-License-Identifier: LGPL-2.1-or-later
"""Debian packages: installing them, and downloading from an index of our own."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from devkit.process import Arg, DevkitError, run, say
from devkit.provision import host
from devkit.provision.files import locked, scratch

_PACKAGE_LIST = Path(__file__).with_name("packages.txt")
_TESTS_MARK = "# --no-tests stops here."
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# These packages start services. The tests need none of them, as they start daemons of their own.
_SERVICES = {
    "ceph-common": ("ceph.target", "ceph-crash.service"),
    "munge": ("munge.service",),
    "slurmctld": ("slurmctld.service",),
    "slurmd": ("slurmd.service",),
}


def wanted(tests: bool) -> set[str]:
    text = _PACKAGE_LIST.read_text()
    lines = (text if tests else text.partition(_TESTS_MARK)[0]).splitlines()
    return {name for line in lines for name in line.partition("#")[0].split()}


def _installed() -> set[str]:
    if not host.has_apt():
        raise DevkitError(
            "this system has no APT to get QEMU's source from; unpack a QEMU 10.0 release, and run"
            " tools/setup --qemu-source DIR (see docs/install.md)"
        )
    listing = run("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n")
    return {line.split()[1] for line in listing.splitlines() if line.startswith("installed ")}


def _as_root(*argv: Arg) -> None:
    run(*([] if os.geteuid() == 0 else ["sudo"]), *argv, show=True)


def install_missing(tests: bool) -> None:
    installed = _installed()
    missing = sorted(wanted(tests) - installed)
    if not missing:
        return
    if os.geteuid() != 0 and not shutil.which("sudo"):
        raise DevkitError(f"sudo is missing; as root, run: apt-get install {' '.join(missing)}")

    say(f"installing {' '.join(missing)}")
    _as_root("apt-get", "update", "-q")
    install = ["apt-get", "install", "-qy", "--no-install-recommends", *missing]
    _as_root("env", "DEBIAN_FRONTEND=noninteractive", *install)

    # Where a package was installed before, its services are somebody's own and are left alone.
    for package, services in _SERVICES.items():
        if package in _installed() - installed and Path("/run/systemd/system").is_dir():
            _as_root("systemctl", "disable", "--now", *services)


class Archive(NamedTuple):
    uri: str
    codename: str
    label: str


def debian_archives() -> list[Archive]:
    """Debian's own archives, as the system's APT is set up to reach them."""
    fields = "$(ORIGIN) $(REPO_URI) $(CODENAME) $(LABEL)"
    for _attempt in range(2):
        rows = {tuple(row.split()) for row in _index_targets(fields)}
        if found := sorted(
            Archive(*row[1:]) for row in rows if row[0] == "Debian" and len(row) == 4
        ):
            return found
        # A system image often ships with no package lists.
        _as_root("apt-get", "update", "-q")
    raise DevkitError("APT knows no Debian mirror; add one to /etc/apt/sources.list")


def _index_targets(fields: str) -> list[str]:
    return run("apt-get", "indextargets", "--format", fields).splitlines()


class PrivateIndex:
    """A fresh package index in `folder`. It needs no root and leaves the system's alone."""

    def __init__(self, folder: Path, kind: str, archives: Sequence[Archive]) -> None:
        """`kind` is "deb" or "deb-src"."""
        self._folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "cache/archives/partial").mkdir(parents=True)
        (folder / "sources.list").write_text(
            "".join(
                f"{kind} [signed-by={_KEYRING}] {archive.uri} {archive.codename} main\n"
                for archive in archives
            )
        )
        self._options = [
            f"-oDir::Etc::SourceList={folder}/sources.list",
            "-oDir::Etc::SourceParts=-",
            f"-oDir::State::Lists={folder}/lists",
            f"-oDir::Cache={folder}/cache",
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=3",
        ]
        self.get("update", "--error-on=any")

    def get(self, *arguments: str) -> None:
        """Runs apt-get. Downloads land in the index's folder."""
        run("apt-get", *self._options, *arguments, cwd=self._folder)

    def field(self, command: str, package: str, name: str) -> list[str]:
        """The values of one field in the records that `apt-cache COMMAND PACKAGE` prints."""
        lines = run("apt-cache", *self._options, command, package).splitlines()
        return [line.partition(": ")[2] for line in lines if line.startswith(f"{name}: ")]


def unpack(release: str, packages: Sequence[str], root: Path) -> None:
    """Unless it exists, makes `root` hold the files of packages and of all that they need."""
    with locked(root.with_suffix(".lock")):
        if root.exists():
            return
        say(f"downloading {' '.join(packages)} of Debian {release}")
        mirrors = [each for each in debian_archives() if each.label == "Debian"]
        if not mirrors:
            raise DevkitError("APT knows no mirror of Debian's main archive")
        with scratch(root.parent) as folder:
            index = PrivateIndex(folder, "deb", [mirrors[0]._replace(codename=release)])
            (nothing := folder / "status").touch()
            options = (f"-oDir::State::status={nothing}", "-oDebug::NoLocking=1", "--download-only")
            index.get("install", "-qy", "--no-install-recommends", *options, *packages)
            for package in sorted(folder.glob("cache/archives/*.deb")):
                run("dpkg-deb", "--extract", package, folder / "root")
            (folder / "root").rename(root)
