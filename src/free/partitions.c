/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * MBR and GPT partition tables. libblkid and libfdisk read only what has a file
 * descriptor, which a guest's disk has not, and they forgive what must raise a doubt here.
 */
#include "free/region.h"
#include "util/buffer.h"

#define SECTOR_BYTES 512
#define LARGE_SECTOR_BYTES 4096

#define MBR_ENTRIES 4
#define MBR_ENTRY_BYTES 16
#define MBR_TABLE_OFFSET 446
#define MBR_SIGNATURE_OFFSET 510
#define MBR_TYPE_GPT 0xee
#define FIRST_LOGICAL_NUMBER 5

#define GPT_SIGNATURE "EFI PART"
#define GPT_HEADER_BYTES_MIN 92
#define GPT_ENTRY_BYTES 128
#define GPT_ENTRIES_MAX 1024
#define GPT_TYPE_BYTES 16

/* Offsets in the header, and in an entry. */
enum {
    GPT_HEADER_SIZE = 12,
    GPT_HEADER_CRC = 16,
    GPT_FIRST_USABLE = 40,
    GPT_LAST_USABLE = 48,
    GPT_ENTRIES_SECTOR = 72,
    GPT_ENTRY_COUNT = 80,
    GPT_ENTRY_SIZE = 84,
    GPT_ENTRIES_CRC = 88,

    GPT_ENTRY_FIRST = 32,
    GPT_ENTRY_LAST = 40,
};

static const char damaged[] = "its partition table is damaged";
static const char outside[] = "a partition is past the end of the disk";

typedef struct mbr_entry {
    uint8_t status, type;
    uint64_t offset, length; /* in bytes; no length means no partition */
} mbr_entry;

static const char *partition_add(const sb_disk_region *disk, sb_partitions *partitions,
                                 uint64_t offset, uint64_t length, unsigned number)
{
    if (partitions->count == SB_PARTITIONS_MAX)
        return "it has too many partitions";
    if (!sb_disk_region_holds(disk, offset, length))
        return outside;
    partitions->items[partitions->count++] = (sb_disk_region){disk->disk, offset, length, number};
    return NULL;
}

/* The CRC of IEEE 802.3. */
static uint32_t crc_of(const uint8_t *data, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

/* Returns the disk's sector size, which is where the header is; or 0 if it has no sound one. */
static uint64_t gpt_header_read(const sb_disk_region *disk, uint8_t header[SECTOR_BYTES])
{
    static const uint64_t sizes[] = {SECTOR_BYTES, LARGE_SECTOR_BYTES};
    for (size_t i = 0; i < SB_COUNT(sizes); i++) {
        if (!sb_disk_region_read(disk, sizes[i], header, SECTOR_BYTES) ||
            memcmp(header, GPT_SIGNATURE, strlen(GPT_SIGNATURE)) != 0)
            continue;
        uint64_t length = sb_load_fixed(header + GPT_HEADER_SIZE, 4);
        uint64_t crc = sb_load_fixed(header + GPT_HEADER_CRC, 4);
        sb_store_fixed(header + GPT_HEADER_CRC, 0, 4);
        bool fits = length >= GPT_HEADER_BYTES_MIN && length <= SECTOR_BYTES;
        return fits && crc_of(header, length) == crc ? sizes[i] : 0;
    }
    return 0;
}

static const char *gpt_read(const sb_disk_region *disk, sb_partitions *partitions)
{
    uint8_t header[SECTOR_BYTES];
    uint64_t sector_bytes = gpt_header_read(disk, header);
    if (sector_bytes == 0)
        return damaged;
    uint64_t first_usable = sb_load_fixed(header + GPT_FIRST_USABLE, 8);
    uint64_t last_usable = sb_load_fixed(header + GPT_LAST_USABLE, 8);
    uint64_t table_sector = sb_load_fixed(header + GPT_ENTRIES_SECTOR, 8);
    uint64_t count = sb_load_fixed(header + GPT_ENTRY_COUNT, 4), bytes = count * GPT_ENTRY_BYTES;
    if (last_usable >= disk->length / sector_bytes)
        return outside;
    if (count > GPT_ENTRIES_MAX || sb_load_fixed(header + GPT_ENTRY_SIZE, 4) != GPT_ENTRY_BYTES ||
        first_usable > last_usable || table_sector < 2 || table_sector > first_usable ||
        bytes > (first_usable - table_sector) * sector_bytes)
        return damaged;

    SB_AUTO_FREE uint8_t *table = malloc(bytes + 1);
    if (!table || !sb_disk_region_read(disk, table_sector * sector_bytes, table, bytes))
        return SB_DOUBT_UNREADABLE;
    const char *doubt =
        crc_of(table, bytes) == sb_load_fixed(header + GPT_ENTRIES_CRC, 4) ? NULL : damaged;
    for (unsigned i = 0; i < count && !doubt; i++) {
        const uint8_t *entry = table + i * GPT_ENTRY_BYTES;
        uint64_t first = sb_load_fixed(entry + GPT_ENTRY_FIRST, 8);
        uint64_t last = sb_load_fixed(entry + GPT_ENTRY_LAST, 8);
        if (sb_is_zero(entry, GPT_TYPE_BYTES))
            continue;
        if (first < first_usable || first > last || last > last_usable)
            return damaged;
        doubt = partition_add(disk, partitions, first * sector_bytes,
                              (last - first + 1) * sector_bytes, i + 1);
    }
    return doubt;
}

/* A sector without the signature has no entries. */
static const char *mbr_read(const sb_disk_region *region, uint64_t offset,
                            mbr_entry entries[MBR_ENTRIES])
{
    uint8_t sector[SECTOR_BYTES];
    memset(entries, 0, MBR_ENTRIES * sizeof(*entries));
    if (!sb_disk_region_read(region, offset, sector, sizeof(sector)))
        return SB_DOUBT_UNREADABLE;
    if (sb_load_fixed(sector + MBR_SIGNATURE_OFFSET, 2) != 0xaa55)
        return NULL;
    for (size_t i = 0; i < MBR_ENTRIES; i++) {
        const uint8_t *raw = sector + MBR_TABLE_OFFSET + i * MBR_ENTRY_BYTES;
        entries[i] = (mbr_entry){raw[0], raw[4], sb_load_fixed(raw + 8, 4) * SECTOR_BYTES,
                                 sb_load_fixed(raw + 12, 4) * SECTOR_BYTES};
        if ((entries[i].status & 0x7f) != 0 || (entries[i].length > 0 && entries[i].offset == 0))
            return damaged;
    }
    return NULL;
}

static bool is_extended(const mbr_entry *entry)
{
    return entry->type == 0x05 || entry->type == 0x0f || entry->type == 0x85;
}

/*
 * Each link of the chain has a partition, counted from the link, and the next link,
 * counted from the first. A link is listed as a region, so that no partition can cover it.
 */
static const char *logicals_read(const sb_disk_region *disk, const mbr_entry *extended,
                                 sb_partitions *partitions)
{
    const sb_disk_region area = {disk->disk, extended->offset, extended->length};
    const char *doubt = sb_disk_region_holds(disk, area.offset, area.length) ? NULL : outside;
    unsigned number = FIRST_LOGICAL_NUMBER;
    for (uint64_t link = 0; !doubt;) {
        mbr_entry entries[MBR_ENTRIES];
        if ((doubt = mbr_read(&area, link, entries)))
            return doubt;
        const mbr_entry *own = &entries[0], *next = &entries[1];
        if (entries[2].length > 0 || entries[3].length > 0 ||
            (own->length > 0 && is_extended(own)) || (next->length > 0 && !is_extended(next)) ||
            !sb_disk_region_holds(&area, link + own->offset, own->length))
            return damaged;
        doubt = partition_add(disk, partitions, area.offset + link, SECTOR_BYTES, 0);
        if (!doubt && own->length > 0)
            doubt = partition_add(disk, partitions, area.offset + link + own->offset, own->length,
                                  number++);
        if (next->length == 0)
            break;
        link = next->offset;
    }
    return doubt;
}

static const char *table_read(const sb_disk_region *disk, sb_partitions *partitions)
{
    mbr_entry entries[MBR_ENTRIES];
    const char *doubt = mbr_read(disk, 0, entries);
    size_t used = 0, protective = 0;
    for (size_t i = 0; i < MBR_ENTRIES; i++) {
        used += entries[i].length > 0;
        protective += entries[i].type == MBR_TYPE_GPT;
    }
    if (!doubt && protective > 0)
        return used == 1 ? gpt_read(disk, partitions) : "it has both MBR and GPT partitions";
    for (unsigned i = 0; i < MBR_ENTRIES && !doubt; i++) {
        const mbr_entry *entry = &entries[i];
        if (entry->length > 0)
            doubt = is_extended(entry)
                        ? logicals_read(disk, entry, partitions)
                        : partition_add(disk, partitions, entry->offset, entry->length, i + 1);
    }
    return doubt;
}

static int offset_compare(const void *a, const void *b)
{
    return sb_compare(((const sb_disk_region *)a)->offset, ((const sb_disk_region *)b)->offset);
}

const char *sb_partitions_read(const sb_disk_region *disk, sb_partitions *partitions)
{
    partitions->count = 0;
    const char *doubt = table_read(disk, partitions);
    sb_disk_region *items = partitions->items;
    qsort(items, partitions->count, sizeof(*items), offset_compare);
    for (size_t i = 1; i < partitions->count && !doubt; i++)
        if (items[i - 1].offset + items[i - 1].length > items[i].offset)
            doubt = "its partitions overlap";
    return doubt;
}
