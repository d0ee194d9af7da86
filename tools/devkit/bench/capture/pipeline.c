// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * pipeline SERIES DUMP...
 *
 * Commits the pages of each dump of RAM that differ from the dump before, and prints a line for
 * it: their bytes, and the CPU nanoseconds of bare XXH3 + lz4 and of the writer.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lz4.h>
#include <sbckpt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    PAGE_BYTES = SBCKPT_PAGE_BYTES,
    FRAME_BYTES = 64 * 1024
};

typedef struct changes {
    size_t ram_bytes, count;
    char *ram;         /* as of the last dump */
    char *pages;       /* those that it changed, side by side, as staging would hold them */
    uint64_t *offsets; /* of each in RAM */
} changes;

static sbckpt_error error;
static volatile uint64_t hash_sink; /* so that the hashing is not optimised away */

static void check(int result)
{
    if (result < 0)
        errx(1, "%s", error.message);
}

static uint64_t cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void *map(size_t length_bytes, int fd)
{
    void *memory = mmap(NULL, length_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    return memory;
}

static void changes_load(changes *c, const char *path)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        err(1, "%s", path);
    if (!c->ram) {
        c->ram_bytes = (size_t)lseek(fd, 0, SEEK_END);
        c->ram = map(c->ram_bytes, -1);
        c->pages = map(c->ram_bytes, -1);
        c->offsets = map(c->ram_bytes / PAGE_BYTES * sizeof(*c->offsets), -1);
    }
    char *dump = map(c->ram_bytes, fd);
    c->count = 0;
    for (size_t offset = 0; offset < c->ram_bytes; offset += PAGE_BYTES) {
        if (memcmp(dump + offset, c->ram + offset, PAGE_BYTES) != 0) {
            memcpy(c->pages + c->count * PAGE_BYTES, dump + offset, PAGE_BYTES);
            c->offsets[c->count++] = offset;
        }
    }
    munmap(c->ram, c->ram_bytes);
    c->ram = dump;
    close(fd);
}

static void bare_run(const changes *c)
{
    static char frame[LZ4_COMPRESSBOUND(FRAME_BYTES)];
    size_t total_bytes = c->count * PAGE_BYTES;
    for (size_t start = 0; start < total_bytes; start += FRAME_BYTES) {
        size_t length = total_bytes - start < FRAME_BYTES ? total_bytes - start : FRAME_BYTES;
        for (size_t offset = start; offset < start + length; offset += PAGE_BYTES)
            hash_sink = XXH3_128bits(c->pages + offset, PAGE_BYTES).low64;
        LZ4_compress_default(c->pages + start, frame, (int)length, sizeof(frame));
    }
}

static void writer_run(sbckpt_writer *writer, const changes *c, sbckpt_start start)
{
    sbckpt_volume_spec spec = SBCKPT_INIT(sbckpt_volume_spec);
    spec.name = "ram/dump";
    spec.size_bytes = c->ram_bytes;
    spec.start = start;
    sbckpt_commit *commit = NULL;
    unsigned volume = 0;
    check(sbckpt_commit_begin(writer, &commit, &error));
    check(sbckpt_commit_add_volume(commit, &spec, &volume, &error));
    for (size_t i = 0; i < c->count; i++)
        check(sbckpt_commit_write(commit, volume, c->offsets[i], c->pages + i * PAGE_BYTES,
                                  PAGE_BYTES, &error));
    char id[SBCKPT_ID_BYTES];
    sbckpt_commit_info info = SBCKPT_INIT(sbckpt_commit_info);
    check(sbckpt_commit_finish(commit, &info, id, &error));
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: pipeline SERIES DUMP...");
    sbckpt_store *store = NULL;
    sbckpt_writer *writer = NULL;
    check(sbckpt_store_open(NULL, NULL, &store, &error));
    check(sbckpt_writer_open(store, argv[1], NULL, &writer, &error));

    changes c = {0};
    for (int i = 2; i < argc; i++) {
        changes_load(&c, argv[i]);
        uint64_t start_ns = cpu_ns();
        bare_run(&c);
        uint64_t middle_ns = cpu_ns();
        writer_run(writer, &c, i == 2 ? SBCKPT_START_EMPTY : SBCKPT_START_PREVIOUS);
        printf("%zu %" PRIu64 " %" PRIu64 "\n", c.count * PAGE_BYTES, middle_ns - start_ns,
               cpu_ns() - middle_ns);
    }
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
    return 0;
}
