/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Collects what the host lists, and writes the small volumes among it to a commit. */
#include "capture/inventory.h"

#include <stdio.h>

#include "disk/external.h"
#include "reader/snapshot.h"
#include "util/error.h"

static void item_clear(sb_inventory_item *item)
{
    free(item->name);
    sb_external_unref(item->external);
    if (item->kind == SB_INVENTORY_BYTES)
        free((void *)item->data);
}

void sb_inventory_clear(sbckpt_parts *inventory)
{
    for (size_t i = 0; i < inventory->count; i++)
        item_clear(&inventory->items[i]);
    free(inventory->items);
    *inventory = (sbckpt_parts){0};
}

/* Where to report a failure, so that the first is kept. */
static sbckpt_error *first_failure(sbckpt_parts *inventory)
{
    return inventory->failure.code == 0 ? &inventory->failure : NULL;
}

static const sb_inventory_item *find(const sbckpt_parts *inventory, const char *name)
{
    for (size_t i = 0; inventory && i < inventory->count; i++)
        if (strcmp(inventory->items[i].name, name) == 0)
            return &inventory->items[i];
    return NULL;
}

/* Takes over what `item` owns. */
static void add(sbckpt_parts *inventory, const char *prefix, const char *name,
                sb_inventory_item item)
{
    if (asprintf(&item.name, "%s%s", prefix, name ? name : "") < 0)
        item.name = NULL;
    if (!item.name || !SB_ARRAY_GROW(inventory->items, inventory->capacity, inventory->count)) {
        sb_error_set(first_failure(inventory), -ENOMEM, "out of memory");
    } else if (!name || !*name || find(inventory, item.name)) {
        sb_error_set(first_failure(inventory), -EINVAL,
                     "each part of a machine needs a name of its own, which \"%s\" is not",
                     item.name);
    } else {
        item.ram.name = item.name + strlen(prefix);
        inventory->items[inventory->count++] = item;
        return;
    }
    item_clear(&item);
}

void sbckpt_parts_add_ram(sbckpt_parts *inventory, const sbckpt_ram_block *block)
{
    sb_inventory_item item = {SB_INVENTORY_RAM};
    if (sb_options_load(&item.ram, sizeof(item.ram), block, first_failure(inventory)) == 0)
        add(inventory, "ram/", item.ram.name, item);
}

void sbckpt_parts_add_disk(sbckpt_parts *inventory, const char *drive, sbckpt_disk *disk)
{
    add(inventory, sb_drive_prefix(drive ? drive : ""), drive,
        (sb_inventory_item){SB_INVENTORY_DISK, .disk = disk});
}

void sbckpt_parts_add_external(sbckpt_parts *inventory, const char *drive,
                               sbckpt_external *external, uint64_t size_bytes)
{
    add(inventory, sb_drive_prefix(drive ? drive : ""), drive,
        (sb_inventory_item){SB_INVENTORY_EXTERNAL, .external = sb_external_ref(external),
                            .length = size_bytes});
}

void sbckpt_parts_add_bytes(sbckpt_parts *inventory, const char *name, const void *data,
                            size_t length_bytes)
{
    void *copy = malloc(length_bytes + 1);
    if (!copy) {
        sb_error_set(first_failure(inventory), -ENOMEM, "out of memory");
        return;
    }
    if (length_bytes > 0)
        memcpy(copy, data, length_bytes);
    add(inventory, "", name,
        (sb_inventory_item){SB_INVENTORY_BYTES, .data = copy, .length = length_bytes});
}

void sbckpt_parts_add_constant(sbckpt_parts *inventory, const char *name, const void *data,
                               size_t length_bytes)
{
    add(inventory, "", name,
        (sb_inventory_item){SB_INVENTORY_CONSTANT, .data = data, .length = length_bytes});
}

void sbckpt_parts_set_guest_time(sbckpt_parts *inventory, int64_t guest_time_ns)
{
    inventory->guest_time_ns = guest_time_ns;
}

void sbckpt_parts_set_instructions(sbckpt_parts *inventory, uint64_t instructions)
{
    inventory->recording.instructions = instructions;
}

static const sb_inventory_item *next_of_kind(const sbckpt_parts *inventory, size_t *index,
                                             sb_inventory_kind kind)
{
    while (*index < inventory->count)
        if (inventory->items[(*index)++].kind == kind)
            return &inventory->items[*index - 1];
    return NULL;
}

bool sb_inventory_agree(const sbckpt_parts *a, const sbckpt_parts *b, sb_inventory_kind kind)
{
    for (size_t in_a = 0, in_b = 0;;) {
        const sb_inventory_item *x = next_of_kind(a, &in_a, kind);
        const sb_inventory_item *y = next_of_kind(b, &in_b, kind);
        if (!x || !y)
            return x == y;
        if (strcmp(x->name, y->name) != 0 || x->disk != y->disk || x->external != y->external ||
            x->length != y->length || x->ram.address != y->ram.address ||
            x->ram.size_bytes != y->ram.size_bytes)
            return false;
    }
}

static bool has_data(const sb_inventory_item *item)
{
    return item->kind == SB_INVENTORY_BYTES || item->kind == SB_INVENTORY_CONSTANT;
}

void sb_inventory_merge(sbckpt_parts *to, sbckpt_parts *from)
{
    for (size_t i = 0; i < from->count; i++) {
        sb_inventory_item *item = &from->items[i];
        if (!has_data(item) || find(to, item->name))
            continue;
        add(to, "", item->name, *item);
        item->data = NULL;
    }
}

static int write_item(const sb_inventory_item *item, const sb_inventory_item *before,
                      sbckpt_commit *commit, sbckpt_error *error)
{
    bool continues = before && before->kind == item->kind && before->length == item->length;
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = item->name, .size_bytes = item->length,
                    .start = continues ? SBCKPT_START_PREVIOUS : SBCKPT_START_EMPTY);
    unsigned volume;
    SB_TRY(sbckpt_commit_add_volume(commit, &spec, &volume, error));
    if (continues && item->data == before->data)
        return 0;

    bool compares = continues && item->kind == SB_INVENTORY_BYTES;
    for (size_t offset = 0; offset < item->length; offset += SB_PAGE) {
        const uint8_t *page = (const uint8_t *)item->data + offset;
        size_t length = sb_min(SB_PAGE, item->length - offset);
        if (!compares || memcmp(page, (const uint8_t *)before->data + offset, length) != 0)
            SB_TRY(sbckpt_commit_write(commit, volume, offset, page, length, error));
    }
    return 0;
}

int sb_inventory_write(const sbckpt_parts *inventory, const sbckpt_parts *previous,
                       sbckpt_commit *commit, sbckpt_error *error)
{
    if (inventory->failure.code != 0)
        return sb_fail_with(error, &inventory->failure);
    for (size_t i = 0; i < inventory->count; i++) {
        const sb_inventory_item *item = &inventory->items[i];
        if (has_data(item))
            SB_TRY(write_item(item, find(previous, item->name), commit, error));
    }
    return 0;
}
