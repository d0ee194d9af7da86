/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A share's file: the pages, then a slot for each, and then a header. */
#include "ram/share.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "pack/hash.h"
#include "reader/snapshot.h"
#include "util/file.h"

#define FORMAT 1
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define SAMPLES 32
/* The first pages that a guest loads are those that it writes, in which any two checkpoints differ.
 */
#define CONFLICTS_ALLOWED 8192

/*
 * A slot's state is the rest of its record's reference, and below that two flags and the count of
 * its pins. A count that reaches PINS_COUNTLESS stays there.
 */
#define STATE_CLAIMED (UINT64_C(1) << 15)
#define STATE_FILLED (UINT64_C(1) << 14)
#define STATE_PINS (STATE_FILLED - 1)
#define STATE_RECORD (~(STATE_FILLED | STATE_PINS))
#define PINS_FREEING STATE_PINS
#define PINS_COUNTLESS (STATE_PINS - 1)

typedef struct slot {
    _Atomic uint64_t session, state;
} slot;

typedef struct header {
    sb_share_key key;
    _Atomic uint64_t claims;
    _Atomic uint64_t samples[SAMPLES]; /* pages that were filled, plus 1, spread evenly */
} header;

struct sb_share {
    int fd;
    uint64_t pages;
    slot *slots;
    header *header;
    atomic_bool has_slots[]; /* by chunk: they have memory, so touching them cannot raise SIGBUS */
};

sb_share_key sb_share_key_of(const sbckpt_volume *volume)
{
    const sbckpt_snapshot *snapshot = volume->snapshot;
    return (sb_share_key){FORMAT, snapshot->store->pack_reader.store_id, snapshot->entry.series_id,
                          sb_text_hash(volume->name), sb_pages_in(volume->tree.size_bytes)};
}

static uint64_t slots_bytes(uint64_t pages)
{
    return sb_chunks_in(pages) * SB_CHUNK_PAGES * sizeof(slot);
}

static off_t header_offset(uint64_t pages)
{
    return (off_t)(pages * SB_PAGE + slots_bytes(pages));
}

static off_t file_bytes(uint64_t pages)
{
    return header_offset(pages) + (off_t)SB_PAGE;
}

static bool is_within_limit(uint64_t pages)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= (rlim_t)file_bytes(pages);
}

static bool file_is_share(int fd, const sb_share_key *key)
{
    struct stat status;
    sb_share_key theirs;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & SEALS) == SEALS && fstat(fd, &status) == 0 &&
           status.st_size == file_bytes(key->pages) &&
           pread(fd, &theirs, sizeof(theirs), header_offset(key->pages)) == sizeof(theirs) &&
           memcmp(&theirs, key, sizeof(theirs)) == 0;
}

sb_share *sb_share_attach(const sb_share_key *key, int fd)
{
    SB_AUTO_CLOSE int file = fd;
    SB_AUTO_FREE sb_share *share =
        calloc(1, sizeof(*share) + sb_chunks_in(key->pages) * sizeof(*share->has_slots));
    if (!share || !is_within_limit(key->pages) || !file_is_share(file, key))
        return NULL;
    share->slots = mmap(NULL, slots_bytes(key->pages) + SB_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
                        file, (off_t)(key->pages * SB_PAGE));
    if (share->slots == MAP_FAILED)
        return NULL;
    share->header = (header *)(share->slots + slots_bytes(key->pages) / sizeof(slot));
    share->pages = key->pages;
    share->fd = sb_steal_fd(&file);
    return SB_STEAL(share);
}

sb_share *sb_share_create(const sb_share_key *key)
{
    int fd = memfd_create("sbckpt-share", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && is_within_limit(key->pages) && fchmod(fd, 0600) == 0 &&
        ftruncate(fd, file_bytes(key->pages)) == 0 &&
        sb_file_write(fd, key, sizeof(*key), (uint64_t)header_offset(key->pages)) == 0)
        fcntl(fd, F_ADD_SEALS, SEALS);
    return sb_share_attach(key, fd);
}

void sb_share_close(sb_share *share)
{
    if (!share)
        return;
    munmap(share->slots, slots_bytes(share->pages) + SB_PAGE);
    close(share->fd);
    free(share);
}

int sb_share_fd(const sb_share *share)
{
    return share->fd;
}

/* NULL if there is no memory for it. */
static slot *slot_get(sb_share *share, uint64_t page)
{
    uint64_t chunk = page / SB_CHUNK_PAGES, length = SB_CHUNK_PAGES * sizeof(slot);
    if (!share->has_slots[chunk] &&
        fallocate(share->fd, 0, (off_t)(share->pages * SB_PAGE + chunk * length), (off_t)length) <
            0)
        return NULL;
    share->has_slots[chunk] = true;
    return &share->slots[page];
}

static uint64_t state_of(sb_ref ref)
{
    return (uint64_t)ref.sequence << 32 | (uint64_t)ref.slot << 16 | STATE_CLAIMED;
}

static bool slot_is_for(slot *place, sb_ref ref)
{
    return place->session == ref.session && (place->state & STATE_RECORD) == state_of(ref);
}

static int page_order(const void *a, const void *b)
{
    return sb_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

bool sb_share_suits(sb_share *share, const sbckpt_volume *volume)
{
    uint64_t pages[SAMPLES];
    sb_ref refs[SAMPLES];
    size_t count = 0, conflicts = 0;
    uint64_t claims = share->header->claims;
    if (claims <= CONFLICTS_ALLOWED)
        return true;
    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t page = share->header->samples[i] - 1;
        if (page < share->pages && slot_get(share, page))
            pages[count++] = page;
    }
    qsort(pages, count, sizeof(*pages), page_order);
    if (sb_tree_lookup(&volume->snapshot->store->pack_reader, volume->tree, pages, count, refs,
                       NULL) != 0)
        return false;
    for (size_t i = 0; i < count; i++)
        conflicts += !slot_is_for(&share->slots[pages[i]], refs[i]);
    return 2 * conflicts <= count || claims * conflicts / count <= CONFLICTS_ALLOWED;
}

/* The two words are each set once, the second only by those who agree with the first. */
static bool slot_claim(slot *place, sb_ref ref)
{
    atomic_compare_exchange_strong(&place->session, &(uint64_t){0}, ref.session);
    return place->session == ref.session &&
           atomic_compare_exchange_strong(&place->state, &(uint64_t){0}, state_of(ref));
}

sb_pin sb_share_pin(sb_share *share, uint64_t page, sb_ref ref, bool claims)
{
    slot *place = sb_ref_is_hole(ref) || ref.slot >= SB_SLOTS_MAX ? NULL : slot_get(share, page);
    if (place && claims && slot_claim(place, ref))
        share->header->claims++;
    if (!place || !slot_is_for(place, ref))
        return SB_PIN_REFUSED;
    uint64_t state = place->state;
    do {
        if ((state & STATE_PINS) == PINS_FREEING || !(claims || (state & STATE_FILLED)))
            return SB_PIN_REFUSED;
    } while ((state & STATE_PINS) != PINS_COUNTLESS &&
             !atomic_compare_exchange_weak(&place->state, &state, state + 1));
    return state & STATE_FILLED ? SB_PIN_FILLED : SB_PIN_EMPTY;
}

bool sb_share_block(sb_share *share, uint64_t page)
{
    const sb_ref none = {UINT64_MAX, UINT32_MAX, SB_SLOTS_MAX - 1};
    slot *place = slot_get(share, page);
    return place && (slot_claim(place, none) || slot_is_for(place, none));
}

static uint64_t sample_rank(uint64_t page)
{
    return XXH3_64bits(&page, sizeof(page));
}

/* Each sample is the page of the least rank in its class, and so as likely one as any other. */
static void sample_offer(header *file, uint64_t page)
{
    uint64_t rank = sample_rank(page), held = file->samples[rank % SAMPLES];
    if (held == 0 || rank < sample_rank(held - 1))
        file->samples[rank % SAMPLES] = page + 1;
}

/* Whoever else writes these slots, even after they are mapped, writes the same bytes. */
bool sb_share_fill(sb_share *share, uint64_t first, size_t count, const void *data)
{
    if (sb_file_write(share->fd, data, count * SB_PAGE, first * SB_PAGE) != 0)
        return false;
    for (uint64_t page = first; page < first + count; page++) {
        share->slots[page].state |= STATE_FILLED;
        sample_offer(share->header, page);
    }
    return true;
}

/* Returns whether that was the last pin, in which case nobody can take another for now. */
static bool slot_unpin(slot *place)
{
    uint64_t state = place->state, next;
    do {
        if ((state & STATE_PINS) == PINS_COUNTLESS)
            return false;
        next = (state & STATE_PINS) == 1 ? (state & STATE_RECORD) | PINS_FREEING : state - 1;
    } while (!atomic_compare_exchange_weak(&place->state, &state, next));
    return (next & STATE_PINS) == PINS_FREEING;
}

void sb_share_unpin(sb_share *share, uint64_t chunk, const sb_pageset *pages)
{
    uint64_t base = chunk * SB_CHUNK_PAGES;
    sb_pageset unused = {0};
    SB_EACH_PAGE (page, pages)
        if (slot_unpin(&share->slots[base + page]))
            sb_pageset_add(&unused, page);
    SB_EACH_RUN (run, &unused)
        fallocate(share->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)((base + run.first) * SB_PAGE), (off_t)((run.end - run.first) * SB_PAGE));
    SB_EACH_PAGE (page, &unused)
        share->slots[base + page].state &= STATE_RECORD;
}

sb_pageset sb_share_find_filled(sb_share *share, uint64_t chunk, const sb_pageset *pages)
{
    sb_pageset filled = {0};
    const slot *slots = slot_get(share, chunk * SB_CHUNK_PAGES);
    if (!slots)
        return filled;
    SB_EACH_PAGE (page, pages)
        if (slots[page].state & STATE_FILLED)
            sb_pageset_add(&filled, page);
    return filled;
}
