/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The radix tree behind a map. A node that several maps share is copied before it is changed. */
#include "disk/map.h"

#include <stdatomic.h>

#define FANOUT_BITS 5
#define FANOUT (1u << FANOUT_BITS)
#define ROOT_LEVEL 8 /* an entry of level L covers FANOUT^L pages */
_Static_assert(UINT64_C(1) << (FANOUT_BITS * ROOT_LEVEL) == SB_MAP_PAGES, "the root covers all");

/*
 * A value is a node's address, or has an sb_run_kind in its low bits and a slot
 * above them. Only level 0 has slots; zeros may stand at any level.
 */
#define KIND_BITS 2
#define KIND_MASK ((UINT64_C(1) << KIND_BITS) - 1)

typedef struct map_node {
    atomic_uint holders;
    sb_map_entry entries[FANOUT];
} map_node;

typedef struct map_edit {
    sb_slots *slots;
    uint64_t first, end, generation;
    const sb_slot *list;
} map_edit;

static map_node *node_of(const sb_map_entry *entry)
{
    return entry->value & KIND_MASK ? NULL : (map_node *)(uintptr_t)entry->value;
}

static sb_run_kind kind_of(const sb_map_entry *entry)
{
    return (sb_run_kind)(entry->value & KIND_MASK);
}

static sb_slot slot_of(const sb_map_entry *entry)
{
    return (sb_slot)(entry->value >> KIND_BITS);
}

static uint64_t level_pages(unsigned level)
{
    return UINT64_C(1) << (FANOUT_BITS * level);
}

static unsigned level_index(uint64_t page, unsigned level)
{
    return (page >> (FANOUT_BITS * level)) % FANOUT;
}

static void entry_hold(sb_slots *slots, const sb_map_entry *entry)
{
    map_node *node = node_of(entry);
    if (node)
        node->holders++;
    else if (kind_of(entry) == SB_RUN_LOCAL)
        sb_slots_hold(slots, slot_of(entry), 1);
}

static void entry_clear(sb_slots *slots, sb_map_entry *entry)
{
    map_node *node = node_of(entry);
    if (kind_of(entry) == SB_RUN_LOCAL) {
        sb_slots_release(slots, slot_of(entry), 1);
    } else if (node && --node->holders == 0) {
        for (unsigned i = 0; i < FANOUT; i++)
            entry_clear(slots, &node->entries[i]);
        free(node);
    }
    *entry = (sb_map_entry){0};
}

sb_map sb_map_copy(const sb_map *map)
{
    entry_hold(map->slots, &map->root);
    return *map;
}

void sb_map_clear(sb_map *map)
{
    entry_clear(map->slots, &map->root);
}

/* Grows a run by what lies under `entry`. Returns whether it may grow further. */
static bool run_extend(sb_run *run, const sb_map_entry *entry, unsigned level, uint64_t end,
                       uint64_t since)
{
    uint64_t next = run->page + run->count;
    bool changed = entry->generation > since;
    const map_node *node = changed && level > 0 ? node_of(entry) : NULL;
    if (node) {
        for (unsigned i = level_index(next, level - 1); i < FANOUT; i++)
            if (!run_extend(run, &node->entries[i], level - 1, end, since))
                return false;
        return true;
    }
    sb_run_kind kind = changed ? kind_of(entry) : SB_RUN_UNCHANGED;
    if (run->count == 0) {
        run->kind = kind;
        run->slot = kind == SB_RUN_LOCAL ? slot_of(entry) : 0;
    } else if (kind != run->kind ||
               (kind == SB_RUN_LOCAL && slot_of(entry) != run->slot + run->count)) {
        return false;
    }
    next = sb_min((next | (level_pages(level) - 1)) + 1, end);
    run->count = next - run->page;
    return next < end;
}

sb_run sb_map_find(const sb_map *map, uint64_t page, uint64_t end, uint64_t since)
{
    sb_run run = {.page = page};
    run_extend(&run, &map->root, ROOT_LEVEL, end, since);
    return run;
}

/* Gives an entry a node that no other map has, with the same meaning as before. */
static map_node *node_own(sb_slots *slots, sb_map_entry *entry)
{
    map_node *old = node_of(entry);
    if (old && old->holders == 1)
        return old;
    map_node *node = malloc(sizeof(*node));
    if (!node)
        return NULL;
    atomic_init(&node->holders, 1);
    for (unsigned i = 0; i < FANOUT; i++) {
        node->entries[i] = old ? old->entries[i] : *entry;
        entry_hold(slots, &node->entries[i]);
    }
    uint64_t generation = entry->generation;
    entry_clear(slots, entry);
    *entry = (sb_map_entry){(uintptr_t)node, generation};
    return node;
}

static bool edit_covers(const map_edit *edit, unsigned level, uint64_t start)
{
    return edit->first <= start && start + level_pages(level) <= edit->end;
}

typedef bool edit_fn(const map_edit *edit, sb_map_entry *entry, unsigned level, uint64_t start);

static bool children_edit(const map_edit *edit, map_node *node, unsigned level, uint64_t start,
                          edit_fn *apply)
{
    uint64_t span = level_pages(level - 1);
    for (uint64_t i = edit->first > start ? level_index(edit->first, level - 1) : 0;
         i < FANOUT && start + i * span < edit->end; i++)
        if (!apply(edit, &node->entries[i], level - 1, start + i * span))
            return false;
    return true;
}

static bool entry_set(const map_edit *edit, sb_map_entry *entry, unsigned level, uint64_t start)
{
    if (level == 0 || (!edit->list && edit_covers(edit, level, start))) {
        entry_clear(edit->slots, entry);
        *entry = (sb_map_entry){SB_RUN_ZERO, edit->generation};
        if (edit->list)
            entry->value = (uint64_t)edit->list[start - edit->first] << KIND_BITS | SB_RUN_LOCAL;
        entry_hold(edit->slots, entry);
        return true;
    }
    map_node *node = node_own(edit->slots, entry);
    if (!node)
        return false;
    entry->generation = edit->generation;
    return children_edit(edit, node, level, start, entry_set);
}

bool sb_map_set(sb_map *map, uint64_t page, uint64_t count, const sb_slot *list,
                uint64_t generation)
{
    map_edit edit = {map->slots, page, page + count, generation, list};
    return count == 0 || entry_set(&edit, &map->root, ROOT_LEVEL, 0);
}

static bool entry_forget(const map_edit *edit, sb_map_entry *entry, unsigned level, uint64_t start)
{
    bool is_old = entry->generation <= edit->generation;
    if (entry->value == 0 || (!node_of(entry) && !is_old))
        return true;
    if (is_old && edit_covers(edit, level, start)) {
        entry_clear(edit->slots, entry);
        return true;
    }
    map_node *node = node_own(edit->slots, entry);
    if (!node || !children_edit(edit, node, level, start, entry_forget))
        return false;
    if (sb_is_zero(node->entries, sizeof(node->entries)))
        entry_clear(edit->slots, entry);
    return true;
}

void sb_map_forget(sb_map *map, uint64_t page, uint64_t count, uint64_t generation)
{
    map_edit edit = {map->slots, page, page + count, generation, NULL};
    entry_forget(&edit, &map->root, ROOT_LEVEL, 0);
}
