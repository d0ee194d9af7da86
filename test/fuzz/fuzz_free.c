/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each input is the start of a disk, whose rest is zeros. */
#include "fuzz.h"

#define DISK_BYTES (16 * SB_MIB)
#define SECTOR ((size_t)512)
#define BLOCK ((size_t)1024)
#define SEED_BLOCKS 64
#define SEED_USED_BLOCKS 8 /* with the boot block, which the bitmap lacks */

typedef struct disk {
    sb_bytes start;
    uint64_t reported_end;
} disk;

static int disk_read(void *opaque, uint64_t offset, void *buffer, size_t length)
{
    sb_bytes start = ((const disk *)opaque)->start;
    assert(offset <= DISK_BYTES && length <= DISK_BYTES - offset);
    memset(buffer, 0, length);
    if (offset < start.length)
        memcpy(buffer, start.data + offset, sb_min(length, start.length - offset));
    return 0;
}

static int run_check(void *opaque, uint64_t offset, uint64_t length)
{
    disk *self = opaque;
    assert(offset > 0 && offset >= self->reported_end && length > 0);
    assert(offset % SB_PAGE == 0 && length % SB_PAGE == 0 && offset + length <= DISK_BYTES);
    self->reported_end = offset + length;
    return 0;
}

static bool has_free_pages(sb_bytes start)
{
    disk self = {start};
    sbckpt_free_options options =
        SBCKPT_INIT(sbckpt_free_options, .size_bytes = DISK_BYTES, .read = disk_read,
                    .on_free = run_check, .opaque = &self);
    fuzz_must(sbckpt_free_blocks_find(&options, NULL), NULL);
    return self.reported_end > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    has_free_pages((sb_bytes){data, length});
    return 0;
}

/* The least that passes for ext2: a superblock, one group's descriptor and its block bitmap. */
static void filesystem_make(uint8_t *place)
{
    static const struct {
        size_t offset;
        uint32_t value;
    } fields[] = {
        {BLOCK, 16},                                      /* inodes */
        {BLOCK + 4, SEED_BLOCKS},                         /* blocks */
        {BLOCK + 20, 1},                                  /* the first block */
        {BLOCK + 32, 8192},                               /* blocks in a group */
        {BLOCK + 36, 8192},                               /* clusters in a group */
        {BLOCK + 40, 16},                                 /* inodes in a group */
        {BLOCK + 56, 0x1ef53},                            /* the magic, and "clean" */
        {BLOCK + 76, 1},                                  /* the revision */
        {BLOCK + 88, 128},                                /* bytes in an inode */
        {2 * BLOCK, 3},                                   /* the block bitmap */
        {2 * BLOCK + 4, 4},                               /* the inode bitmap */
        {2 * BLOCK + 8, 5},                               /* the inode table */
        {2 * BLOCK + 12, SEED_BLOCKS - SEED_USED_BLOCKS}, /* free blocks */
        {3 * BLOCK, 0x7f},
    };
    for (size_t i = 0; i < SB_COUNT(fields); i++)
        sb_store_fixed(place + fields[i].offset, fields[i].value, 4);
}

static void table_make(uint8_t *sector, uint8_t type, uint32_t sectors)
{
    sector[446 + 4] = type;
    sb_store_fixed(sector + 446 + 8, 1, 4);
    sb_store_fixed(sector + 446 + 12, sectors, 4);
    sb_store_fixed(sector + 510, 0xaa55, 2);
}

void fuzz_make_seeds(void)
{
    /* With no table, in a primary partition, and in a logical one. */
    for (size_t tables = 0; tables < 3; tables++) {
        uint8_t seed[2 * SECTOR + 4 * BLOCK] = {0};
        for (size_t i = 0; i < tables; i++)
            table_make(seed + i * SECTOR, i + 1 < tables ? 0x05 : 0x83, 30000 - i);
        filesystem_make(seed + tables * SECTOR);
        assert(has_free_pages((sb_bytes){seed, sizeof(seed)}));
        fuzz_seed((sb_bytes){seed, sizeof(seed)});
    }
}
