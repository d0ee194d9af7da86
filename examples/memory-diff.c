/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Lists the pages of guest memory that differ between two checkpoints in
 * SBCKPT_STORE: the RAM block, the offset in it, and how many bytes differ.
 *
 *   cc memory-diff.c $(pkg-config --cflags --libs sbckpt) -o memory-diff
 *   ./memory-diff build@41 build@42
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <sbckpt.h>

typedef struct comparison {
    const sbckpt_volume *before, *after;
    sbckpt_error *error;
} comparison;

/* A block may have been resized. Past its end it counts as zeros. */
static int page_read(const sbckpt_volume *block, uint64_t offset, uint8_t *page,
                     sbckpt_error *error)
{
    uint64_t size = sbckpt_volume_size(block);
    memset(page, 0, SBCKPT_PAGE_BYTES);
    if (offset >= size)
        return 0;
    size_t length = size - offset < SBCKPT_PAGE_BYTES ? size - offset : SBCKPT_PAGE_BYTES;
    return sbckpt_volume_read(block, offset, page, length, error);
}

/* Is called only for what the two do not share, so the rest of memory is never read. */
static int extent_compare(void *opaque, uint64_t start, uint64_t length_bytes)
{
    const comparison *c = opaque;
    for (uint64_t offset = start; offset < start + length_bytes; offset += SBCKPT_PAGE_BYTES) {
        uint8_t before[SBCKPT_PAGE_BYTES], after[SBCKPT_PAGE_BYTES];
        int result = page_read(c->before, offset, before, c->error);
        if (result == 0)
            result = page_read(c->after, offset, after, c->error);
        if (result != 0)
            return result;
        unsigned differing = 0;
        for (size_t i = 0; i < SBCKPT_PAGE_BYTES; i++)
            differing += before[i] != after[i];
        if (differing > 0)
            printf("%s 0x%08" PRIx64 " %u\n", sbckpt_volume_name(c->after), offset, differing);
    }
    return 0;
}

static int memory_compare(const sbckpt_snapshot *before, const sbckpt_snapshot *after,
                          sbckpt_error *error)
{
    comparison c = {NULL, NULL, error};
    for (size_t i = 0; (c.after = sbckpt_snapshot_volume_at(after, i)) != NULL; i++) {
        const char *name = sbckpt_volume_name(c.after);
        if (strncmp(name, "ram/", 4) != 0)
            continue;
        int result = sbckpt_snapshot_find_volume(before, name, &c.before, error);
        if (result == 0)
            result = sbckpt_volume_diff(c.before, c.after, extent_compare, &c, error);
        if (result != 0)
            return result;
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "Usage: %s ID ID\n", argv[0]);
        return 2;
    }
    sbckpt_error error;
    sbckpt_store *store = NULL;
    sbckpt_snapshot *before = NULL, *after = NULL;
    int result = sbckpt_store_open(NULL, NULL, &store, &error);
    if (result == 0)
        result = sbckpt_snapshot_open(store, argv[1], &before, &error);
    if (result == 0)
        result = sbckpt_snapshot_open(store, argv[2], &after, &error);
    if (result == 0)
        result = memory_compare(before, after, &error);
    if (result != 0)
        fprintf(stderr, "%s: %s\n", argv[0], error.message);
    sbckpt_snapshot_close(after);
    sbckpt_snapshot_close(before);
    sbckpt_store_close(store);
    return sbckpt_exit_status(result);
}
