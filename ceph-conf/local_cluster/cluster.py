# SPDX-License-Identifier: LGPL-2.1-or-later
"""A monitor and some OSDs whose whole state lies in one folder."""

import json
import random
import re
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from local_cluster import ClusterError
from local_cluster.daemon import Daemon, clean_environment

_TEMPLATE = Path(__file__).with_name("ceph.conf.in")
_START_TIMEOUT_S = 120
_HEADROOM_BYTES = 8 << 30
_OWN_FILES = ("ceph.conf", "mon", "osd.*", "run", "log", "client.admin.keyring")
_ADMIN_CAPS = {"mon": "allow *", "osd": "allow *", "mgr": "allow *"}
_OSD_CAPS = {"mon": "allow profile osd", "osd": "allow *", "mgr": "allow profile osd"}


def _run(*argv: str | Path) -> str:
    try:
        done = subprocess.run(
            argv,
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_START_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise ClusterError(f"{argv[0]} is not installed; run tools/setup") from None
    except subprocess.TimeoutExpired as error:
        raise ClusterError(str(error)) from None
    if done.returncode != 0:
        tail = "\n".join(done.stderr.splitlines()[-15:])
        raise ClusterError(f"`{' '.join(map(str, argv))}` failed:\n{tail}")
    return done.stdout


def _free_port() -> int:
    """A port below the ephemeral range, so that no connection takes it before the monitor does."""
    for port in random.sample(range(10000, 32768), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise ClusterError("found no free port on 127.0.0.1")


class Cluster:
    def __init__(self, folder: Path) -> None:
        if re.search(r"""[\s#;,=$"'\\]""", str(folder)):
            raise ClusterError(f"{folder}: Ceph takes no path with spaces or any of #;,=$\"'\\")
        self.folder = folder
        self.conf = folder / "ceph.conf"
        self.mon = Daemon(folder, "mon", "a")
        self.osds = self._make_osds(len(list(folder.glob("osd.*/"))))

    def _make_osds(self, count: int) -> list[Daemon]:
        return [Daemon(self.folder, "osd", str(number)) for number in range(count)]

    def exists(self) -> bool:
        return self.conf.is_file() and (self.folder / "mon/kv_backend").is_file()

    def osd_size_bytes(self) -> int:
        return (self.folder / "osd.0/block").stat().st_size - _HEADROOM_BYTES

    def _own_files(self) -> list[Path]:
        return [path for pattern in _OWN_FILES for path in self.folder.glob(pattern)]

    def create(self, osd_count: int, osd_size_bytes: int) -> None:
        """Makes and starts a new cluster. On failure, leaves the folder as it was."""
        if in_the_way := self._own_files():
            raise ClusterError(f"{in_the_way[0]} is in the way; choose an empty folder")
        self.osds = self._make_osds(osd_count)
        try:
            self._create_monitor(osd_size_bytes)
            self._start_monitor()
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._create_osd, self.osds))
            self._start_osds(self.osds)
        except BaseException:
            self.stop()
            for path in self._own_files():
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            raise

    def resume(self) -> None:
        """Starts the daemons that are not running. On failure, stops those again."""
        stopped = [daemon for daemon in (self.mon, *self.osds) if daemon.pid() is None]
        try:
            if self.mon in stopped:
                self._start_monitor()
            self._start_osds([osd for osd in self.osds if osd in stopped])
        except BaseException:
            for daemon in stopped:
                daemon.stop()
            raise

    def restart_osd(self, number: int) -> None:
        if not 0 <= number < len(self.osds):
            raise ClusterError(f"{self.folder} has no osd.{number}")
        if self.mon.pid() is None:
            raise ClusterError(f"{self.folder} is down; use `local-cluster up`")
        self.osds[number].stop()
        self._start_osds([self.osds[number]])

    def stop(self) -> None:
        for daemon in (*self.osds, self.mon):
            daemon.stop()

    def _ceph(self, *arguments: str) -> str:
        return _run("ceph", "--conf", self.conf, *arguments)

    def _create_key(self, name: str, caps: dict[str, str]) -> str:
        keyring = self.folder / f"{name}.keyring"
        options = [word for service, cap in caps.items() for word in ("--cap", service, cap)]
        _run("ceph-authtool", "--create-keyring", keyring, "--gen-key", "--name", name, *options)
        return keyring.read_text()

    def _write_conf(self, fsid: str, port: int, osd_size_bytes: int) -> None:
        file_bytes = osd_size_bytes + _HEADROOM_BYTES
        full_ratio = min(osd_size_bytes / file_bytes, 0.95)
        text = _TEMPLATE.read_text().format(
            folder=self.folder,
            fsid=fsid,
            port=port,
            file_bytes=file_bytes,
            full_ratio=full_ratio,
            nearly_full_ratio=full_ratio * 0.9,
            write_buffer_bytes=min(osd_size_bytes // 128, 256 << 20),
        )
        self.conf.write_text(text)

    def _create_monitor(self, osd_size_bytes: int) -> None:
        fsid, port = str(uuid.uuid4()), _free_port()
        for name in ("run", "log", "mon"):
            (self.folder / name).mkdir(mode=0o700 if name == "mon" else 0o777)
        self._write_conf(fsid, port, osd_size_bytes)

        # A new monitor adopts every key in the keyring that it is made with.
        keyring, monmap = self.folder / "run/initial.keyring", self.folder / "run/monmap"
        keys = [self._create_key("client.admin", _ADMIN_CAPS)]
        keys += [self._create_key(osd.name, _OSD_CAPS) for osd in self.osds]
        keyring.touch(mode=0o600)
        keyring.write_text("".join(keys))
        _run("ceph-authtool", keyring, "--gen-key", "--name", "mon.", "--cap", "mon", "allow *")

        address = f"[v2:127.0.0.1:{port}]"
        _run("monmaptool", "--create", "--fsid", fsid, "--addv", self.mon.ident, address, monmap)
        _run(*self.mon.command, "--mkfs", "--monmap", monmap, "--keyring", keyring)
        keyring.unlink()
        monmap.unlink()

    def _create_osd(self, osd: Daemon) -> None:
        osd_uuid = str(uuid.uuid4())
        (self.folder / osd.name).mkdir(mode=0o700)
        self._ceph("osd", "new", osd_uuid, osd.ident)
        _run(*osd.command, "--mkfs", "--osd-uuid", osd_uuid, "--no-mon-config")

    def _start_monitor(self) -> None:
        self.mon.start()
        # A client that comes too early backs off for seconds.
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._monitor_listens():
            self._pause([self.mon], deadline)

    def _monitor_listens(self) -> bool:
        [port] = re.findall(r"^mon host = .*:(\d+)\]$", self.conf.read_text(), re.MULTILINE)
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(port))) == 0

    def _start_osds(self, osds: Sequence[Daemon]) -> None:
        if not osds:
            return
        # The map may still show a killed OSD as up. Only a later boot counts.
        epoch = json.loads(self._ceph("osd", "dump", "--format=json"))["epoch"]
        for osd in osds:
            osd.start()
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not {osd.ident for osd in osds} <= self._osds_up_since(epoch):
            self._pause([self.mon, *osds], deadline)

    def _osds_up_since(self, epoch: int) -> set[str]:
        osds = json.loads(self._ceph("osd", "dump", "--format=json"))["osds"]
        return {str(osd["osd"]) for osd in osds if osd["up"] and osd["up_from"] > epoch}

    @staticmethod
    def _pause(awaited: Sequence[Daemon], deadline: float) -> None:
        for daemon in awaited:
            daemon.check_alive()
        if time.monotonic() > deadline:
            names = ", ".join(daemon.name for daemon in awaited)
            raise ClusterError(f"not ready after {_START_TIMEOUT_S} s: {names}")
        time.sleep(0.1)
