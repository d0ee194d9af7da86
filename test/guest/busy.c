// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Every page has a generation, which determines its content, and is checked before it is moved on
 * to the next. A restore that mixes two instants, of RAM or of RAM and disk, fails that check.
 */
#include "workload.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    RAM_PAGES_PER_STEP = 256,
    DISK_PAGES_PER_STEP = 8,
    STEPS_PER_ROUND = 16,
    HEADER_WORDS = 8,
    /* A prime above any page count, so that striding by it visits every page in turn. */
    STRIDE_PAGES = 1000000007,
};

struct area {
    const char *name;
    uint64_t seed;
    uint64_t page_count;
    uint64_t cursor;
    uint32_t *generations;
};

static struct area area_new(const char *name, uint64_t seed, uint64_t mib)
{
    return (struct area){
        .name = name,
        .seed = seed,
        .page_count = mib * PAGES_PER_MIB,
        .generations = memory_new(mib * PAGES_PER_MIB * sizeof(uint32_t)),
    };
}

/* A mix of what guests do: most changes are small, some replace the page, a few zero it. */
static void page_generate(const struct area *area, uint64_t index, uint64_t *words)
{
    uint64_t generation = area->generations[index];
    uint64_t seed = area->seed << 32 | index;

    if (generation == 0 || (generation + index) % 16 == 0) {
        memset(words, 0, PAGE_BYTES);
        return;
    }
    pattern_generate(words, PAGE_WORDS, seed, (generation + index) / 4);
    pattern_generate(words, HEADER_WORDS, ~seed, generation);
}

static void page_check_and_advance(struct area *area, uint64_t *words)
{
    uint64_t expected[PAGE_WORDS];

    page_generate(area, area->cursor, expected);
    if (memcmp(words, expected, PAGE_BYTES) != 0) {
        errx(1, "CORRUPT: %s page %" PRIu64 " is not at generation %" PRIu32, area->name,
             area->cursor, area->generations[area->cursor]);
    }
    area->generations[area->cursor]++;
    page_generate(area, area->cursor, words);
}

static void cursor_advance(struct area *area)
{
    area->cursor = (area->cursor + STRIDE_PAGES) % area->page_count;
}

static void ram_step(struct area *area, uint64_t *memory)
{
    for (int i = 0; i < RAM_PAGES_PER_STEP && area->page_count > 0; i++) {
        page_check_and_advance(area, memory + area->cursor * PAGE_WORDS);
        cursor_advance(area);
    }
}

static void disk_step(struct area *area, int fd)
{
    static _Alignas(PAGE_BYTES) uint64_t page[PAGE_WORDS];

    for (int i = 0; i < DISK_PAGES_PER_STEP && area->page_count > 0; i++) {
        file_read(fd, page, PAGE_BYTES, area->cursor * PAGE_BYTES);
        page_check_and_advance(area, page);
        file_write(fd, page, PAGE_BYTES, area->cursor * PAGE_BYTES);
        cursor_advance(area);
    }
}

static int disk_file_create(uint64_t mib)
{
    int fd = file_open("/mnt/busy", O_RDWR | O_CREAT | O_TRUNC | O_DIRECT);

    if (ftruncate(fd, (off_t)(mib << 20)) != 0) {
        err(1, "/mnt/busy");
    }
    return fd;
}

void busy_run(uint64_t ram_mib, uint64_t disk_mib, uint64_t rest_ms)
{
    struct area ram = area_new("RAM", 1, ram_mib);
    struct area disk = area_new("disk", 2, disk_mib);
    uint64_t *memory = memory_new(ram_mib << 20);
    int fd = disk_mib > 0 ? disk_file_create(disk_mib) : -1;

    for (uint64_t round = 1;; round++) {
        for (int step = 0; step < STEPS_PER_ROUND; step++) {
            ram_step(&ram, memory);
            disk_step(&disk, fd);
            if (rest_ms > 0) {
                usleep((useconds_t)(rest_ms * 1000));
            }
        }
        if (fd >= 0) {
            file_sync(fd);
        }
        printf("busy: round %" PRIu64 "\n", round);
    }
}
