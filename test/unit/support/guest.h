/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A machine for testing capture and restore: RAM, a dirty log, and threads for
 * vCPUs. Every write also goes to a plain array, the shadow, and the reference
 * for a checkpoint is a copy of that taken in the pause. So checking never touches
 * RAM, which would hide what happens to pages that are untouched or absent.
 */
#ifndef TEST_GUEST_H
#define TEST_GUEST_H

#include "support/faults.h"
#include "support/test.h"
#include "util/thread.h"

#define GUEST_PAGES (16 * 512 + 3) /* large enough to be lazy, and not whole chunks */
#define GUEST_ROM_PAGES 8          /* a second block, whose pages follow */
#define GUEST_ALL_PAGES (GUEST_PAGES + GUEST_ROM_PAGES)
#define GUEST_COPY_PAGES 1024 /* a rewind copies no more */
#define GUEST_SNAPSHOTS_MAX 256
#define GUEST_TINY_MEMORY (32 * SB_MIB) /* a producer's least: it stages under half of RAM */

typedef struct guest guest;
typedef void guest_hook(guest *vm);

typedef struct guest_options {
    bool small_pages;
    bool shared;   /* RAM is not anonymous */
    bool own_file; /* it maps a memfd, privately unless it is `shared` */
    bool shareable;
    bool no_userfaultfd, allow_user_mode;
    uint64_t page_timeout_ns;
} guest_options;

/* A dir: store with faults attached, which remembers its last warning. */
typedef struct guest_store {
    sbckpt_store *store;
    const char *location;
    faults *faults;
    pthread_mutex_t lock;
    char warning[1024];
} guest_store;

struct guest {
    guest_store *home;
    sbckpt_pager *pager;
    sbckpt_producer *producer;
    sbckpt_rewinder *rewinder;
    sbckpt_ram_block blocks[2];
    sbckpt_disk *disk;
    uint8_t *shadow;
    _Atomic uint64_t log[2][GUEST_PAGES / 64 + 1];
    uint64_t seed;

    /* Each runs once, on the producer's thread, and is then cleared. */
    guest_hook *before_pause; /* the last round is over */
    guest_hook *after_pause;  /* nothing that is protected has been saved yet */
    atomic_int pause_refusal, refusals_left;
    atomic_bool is_stopped;
    atomic_uint begins, pauses, failures, stables, swap_outs, fatals;
    sbckpt_error fatal;

    /* Of a rewind. */
    const uint8_t *target; /* its copy */
    atomic_int loads_to_fail;
    sbckpt_rewound outcome;

    bool keeps_no_copies;
    uint8_t *copies[GUEST_SNAPSHOTS_MAX]; /* by number */
    pthread_rwlock_t running;
    pthread_t vcpus[2];
    atomic_uint vcpu_count;
    atomic_bool halting, is_corrupt;
    uint64_t hot_pages;
};

/* With NULL, a new store; otherwise another handle, with nothing cached. */
guest_store *guest_store_open(const guest_store *same_as);
void guest_store_close(guest_store *home);
bool guest_store_warned(guest_store *home, const char *text);

guest *guest_new(guest_store *home, guest_options options);
/* Closes the producer too, which must succeed. */
void guest_free(guest *vm);
/* And closes its store. */
void guest_finish(guest *vm);

uint8_t *guest_page(const guest *vm, uint64_t page);
void guest_write(guest *vm, uint64_t first, uint64_t count); /* new contents for each page */
bool guest_can_discard(const guest *vm);
void guest_discard(guest *vm, uint64_t first, uint64_t count);
bool guest_reads_right(const guest *vm, uint64_t first, uint64_t count);

/* Arrays of GUEST_ALL_PAGES, for the shadow and its copies. */
uint8_t *guest_array_new(void);
void guest_copy(uint8_t *to, const uint8_t *from);

/* Two vCPUs check and write the first `hot_pages` at random. Halting asserts that all was right. */
void guest_run(guest *vm, uint64_t hot_pages);
void guest_halt(guest *vm);

/* Restores a checkpoint that `source` took. */
int guest_restore(guest *vm, const guest *source, const char *id, sbckpt_load load);

/* Rewinds to a checkpoint that `source` took. `result` may be NULL. */
int guest_rewind(guest *vm, const guest *source, const char *id, sbckpt_rewind_result *result);

/* Opens and starts the producer; the host and the pager are filled in. */
int guest_produce(guest *vm, const char *series, sbckpt_producer_options options);
int guest_close_producer(guest *vm);

typedef struct guest_save {
    atomic_uint captures, settlements;
    char id[SBCKPT_ID_BYTES];
    sbckpt_error failure;
} guest_save;

void guest_save_start(guest *vm, guest_save *save, sbckpt_save_kind kind, const char *tag);
int guest_save_wait(guest_save *save); /* until it settles; reports to test_error */

/* Takes a checkpoint, asserts that it is right, and returns its statistics. */
sbckpt_stats guest_checkpoint(guest *vm);
/* Asserts that a checkpoint's RAM and state are those of its pause. */
sbckpt_stats guest_verify(const guest *vm, const char *id);

sbckpt_producer_status guest_status(const guest *vm);
sbckpt_pager_status guest_paging(const guest *vm);

#endif
