# SPDX-License-Identifier: LGPL-2.1-or-later
"""Builds of libsbckpt, cpstore and the unit tests."""

from pathlib import Path

from devkit import paths
from devkit.process import run, say
from devkit.provision import host
from devkit.provision.files import digest, stamp_matches


def _common_options() -> list[str]:
    # With no path of the checkout in its objects, a fresh clone is served from ccache.
    launcher = f"env;CCACHE_DIR={paths.CCACHE};CCACHE_BASEDIR={paths.ROOT};ccache"
    return [
        "-GNinja",
        "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}",
        f'-DCMAKE_C_FLAGS="-fdebug-prefix-map={paths.ROOT}=."',
    ]


def build(folder: Path, *options: str) -> None:
    """Configures `folder`, unless it was last configured alike, and builds everything in it."""
    arguments = [*_common_options(), *options]
    stamp = folder / "options.stamp"
    if not stamp_matches(stamp, digest(*arguments)):
        say(f"building libsbckpt and cpstore in {folder.relative_to(paths.ROOT)}")
        run("cmake", "--fresh", "-S", paths.ROOT, "-B", folder, *arguments)
        stamp.write_text(digest(*arguments))
    run("cmake", "--build", folder)


def install(tests: bool) -> None:
    build(
        paths.CMAKE_BUILD,
        f"-DCMAKE_INSTALL_PREFIX={paths.PREFIX}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_INSTALL_RPATH=$ORIGIN/../lib",
        *([] if tests else ["-DBUILD_TESTING=OFF"]),
        *([] if host.is_debian_12() else ["-DSBCKPT_WERROR=OFF"]),
    )
    run("cmake", "--install", paths.CMAKE_BUILD)
