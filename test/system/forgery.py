# SPDX-License-Identifier: LGPL-2.1-or-later
"""Checkpoints that no producer would make."""

import ctypes

from devkit import paths

CHECKPOINT = 2
ID_BYTES = 264


class VolumeSpec(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("name", ctypes.c_char_p), ("bytes", ctypes.c_uint64))


class CommitInfo(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("kind", ctypes.c_int), ("final", ctypes.c_int))


class Forger:
    """Commits checkpoints of any volumes, through the library."""

    def __init__(self, store):
        self.library = ctypes.CDLL(str(paths.PREFIX / "lib/libsbckpt.so"))
        self.store, self.writer = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("store_open", store.uri.encode(), None, ctypes.byref(self.store))
        self.call("writer_open", self.store, b"forged", None, ctypes.byref(self.writer))

    def call(self, name, *arguments):
        assert getattr(self.library, f"sbckpt_{name}")(*arguments, None) == 0

    def commit(self, text, other_volumes=()):
        """The other volumes are blank."""
        blank = bytes(len(text))
        return self.commit_volumes({**dict.fromkeys(other_volumes, blank), "machine": text})

    def commit_volumes(self, volumes):
        commit, volume = ctypes.c_void_p(), ctypes.c_uint()
        self.call("commit_begin", self.writer, ctypes.byref(commit))
        for name, data in volumes.items():
            spec = VolumeSpec(ctypes.sizeof(VolumeSpec), name.encode(), len(data))
            self.call("commit_add_volume", commit, ctypes.byref(spec), ctypes.byref(volume))
            size = ctypes.c_size_t(len(data))
            self.call("commit_write", commit, volume, ctypes.c_uint64(0), data, size)
        info = CommitInfo(ctypes.sizeof(CommitInfo), CHECKPOINT)
        snapshot = ctypes.create_string_buffer(ID_BYTES)
        self.call("commit_finish", commit, ctypes.byref(info), snapshot)
        return snapshot.value.decode()

    def close(self):
        self.library.sbckpt_writer_close(self.writer)
        self.library.sbckpt_store_close(self.store)
