// SPDX-License-Identifier: LGPL-2.1-or-later
#include "workload.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

int file_open(const char *path, int flags)
{
    int fd = open(path, flags, 0644);

    if (fd < 0) {
        err(1, "%s", path);
    }
    return fd;
}

void file_read(int fd, void *buffer, size_t length_bytes, uint64_t offset_bytes)
{
    if (pread(fd, buffer, length_bytes, (off_t)offset_bytes) != (ssize_t)length_bytes) {
        err(1, "CORRUPT: cannot read %zu bytes at %" PRIu64, length_bytes, offset_bytes);
    }
}

void file_write(int fd, const void *buffer, size_t length_bytes, uint64_t offset_bytes)
{
    if (pwrite(fd, buffer, length_bytes, (off_t)offset_bytes) != (ssize_t)length_bytes) {
        err(1, "cannot write %zu bytes at %" PRIu64, length_bytes, offset_bytes);
    }
}

void file_sync(int fd)
{
    if (fsync(fd) != 0) {
        err(1, "fsync");
    }
}

void page_cache_drop(void)
{
    int fd = file_open("/proc/sys/vm/drop_caches", O_WRONLY);

    sync();
    file_write(fd, "3", 1, 0);
    close(fd);
}

/* Both round up by a byte, because a mapping cannot be empty. */
void *memory_new(size_t length_bytes)
{
    void *memory =
        mmap(NULL, length_bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        err(1, "cannot allocate %zu bytes", length_bytes);
    }
    return memory;
}

void memory_free(void *memory, size_t length_bytes)
{
    munmap(memory, length_bytes + 1);
}
