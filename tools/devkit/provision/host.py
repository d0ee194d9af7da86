# SPDX-License-Identifier: LGPL-2.1-or-later
"""What kind of system this is."""

import platform
import shutil

from devkit.process import DevkitError

_PROGRAMS = ("cc", "ccache", "cmake", "ninja", "nm", "patch", "patchelf", "pkg-config", "protoc-c")


def is_debian_12() -> bool:
    """Whose packages are listed here, and whose compiler is known to find nothing to warn of."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return False
    return (release["ID"], release.get("VERSION_ID")) == ("debian", "12")


def has_apt() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-query")))


def check_programs() -> None:
    """CMake and QEMU's configure name the libraries that are missing."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise DevkitError(f"install {', '.join(missing)}; docs/install.md lists what is needed")
