/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The pager: a guest's RAM, served by userfaultfd. It loads pages when they are
 * first touched, and write-protects pages for the producer. A range can belong
 * to one userfaultfd only, so a process has one pager for both.
 *
 * Any thread may call these, holding any lock: the pager has its own threads,
 * and needs nothing of the host to answer a fault. Include <sbckpt.h>, not this
 * file.
 */
#ifndef SBCKPT_HYPERVISOR_PAGER_H
#define SBCKPT_HYPERVISOR_PAGER_H

#include <sbckpt/snapshot.h>
#include <sbckpt/store.h>

typedef struct sbckpt_pager sbckpt_pager;

/* What other processes may do with the file of a block. */
typedef enum sbckpt_file_use {
    SBCKPT_FILE_WRITTEN_BY_OTHERS = 0, /* it is loaded eagerly, and saved by copying */
    SBCKPT_FILE_READ_BY_OTHERS = 1,    /* it may be write-protected */
    SBCKPT_FILE_OWN = 2,               /* it may also be emptied, and loaded lazily */
} sbckpt_file_use;

/* One block of guest RAM. Its volume is "ram/NAME". */
typedef struct sbckpt_ram_block {
    size_t size;
    const char *name;
    void *address;       /* on a page */
    uint64_t size_bytes; /* in use now; whole pages */
    /*
     * Private, anonymous memory: not shared, file-backed or hugetlb, and not
     * pinned for a device. It may be write-protected, and loaded lazily. A
     * producer marks this kind MADV_UNMERGEABLE, and it must then stay so.
     */
    bool anonymous;
    /*
     * The file that it maps, shared or privately, if any. It is lent for as long as
     * the block is. Its holes are then left alone, where a read would fill them.
     */
    bool has_file;
    int fd;
    uint64_t file_offset_bytes;
    /*
     * A lazy restore may map an anonymous block anew, so that it shares the pages that it has
     * not written with this user's other copies. That drops any madvise() and memory policy.
     */
    bool shareable;
    /* It counts only for a file of tmpfs, or of hugetlbfs with pages of 2 MiB. */
    sbckpt_file_use file_use;
} sbckpt_ram_block;

typedef enum sbckpt_load {
    SBCKPT_LOAD_AUTO = 0,       /* lazy where the host allows; else eager, with a warning */
    SBCKPT_LOAD_LAZY = 1,       /* only what is hinted or touched */
    SBCKPT_LOAD_BACKGROUND = 2, /* lazy, and then the rest */
    SBCKPT_LOAD_EAGER = 3,      /* all, before the guest runs */
} sbckpt_load;

/* "auto", "lazy", "background" or "eager". */
SBCKPT_API int sbckpt_load_parse(const char *text, sbckpt_load *load, sbckpt_error *error);
SBCKPT_API const char *sbckpt_load_name(sbckpt_load load);

/*
 * A page cannot be had: it is damaged, or the deadline has passed. Called once,
 * on a thread of the pager. Whoever touched the page stays blocked, perhaps
 * with locks held, so report the cause and _exit() without taking any.
 */
typedef void sbckpt_fatal_fn(void *opaque, const sbckpt_error *cause);

typedef struct sbckpt_pager_options {
    size_t size;
    /*
     * The kernel touches guest RAM only in buffers given to sbckpt_pager_touch():
     * true of an emulator, not of KVM or vhost. It lets a user with no privilege
     * restore lazily. Such a pager write-protects nothing, because a system call
     * on a buffer that was handed out before would fail.
     */
    bool allow_user_mode;
    bool no_userfaultfd;       /* load eagerly and save by copying */
    uint64_t timeout_ns;       /* for retrying a page; default: SBCKPT_TIMEOUT, or else 5 minutes */
    sbckpt_fatal_fn *on_fatal; /* needed for a restore that is not eager */
    void *opaque;
} sbckpt_pager_options;

/* Cheap, and works on any host: userfaultfd is opened when it is first needed. */
SBCKPT_API int sbckpt_pager_new(const sbckpt_pager_options *options, sbckpt_pager **pager,
                                sbckpt_error *error);

/*
 * After the producer is closed, and only if the guest will not run again: pages
 * that were never loaded turn to zeros. It waits for reads from the store, so a
 * process that is about to exit does better not to call it.
 */
SBCKPT_API void sbckpt_pager_free(sbckpt_pager *pager);

/*
 * Replaces the contents of the blocks with those of a checkpoint: it discards
 * what they hold, and loads or registers them. Nothing else may touch them
 * meanwhile; load the devices afterwards. Small blocks are loaded eagerly.
 *
 * -EINVAL names a block that is not in both, or whose size differs, before any
 * is changed; so size resizeable blocks first. -EPERM, with the remedy, if LAZY
 * or BACKGROUND is asked of a host that forbids it. Warnings go to the store's
 * on_warning. The pager keeps a reference to the snapshot. It restores once,
 * and before any producer is started.
 */
SBCKPT_API int sbckpt_pager_restore(sbckpt_pager *pager, sbckpt_snapshot *snapshot,
                                    const sbckpt_ram_block *blocks, size_t count, sbckpt_load load,
                                    sbckpt_error *error);

/*
 * Before a restore: keeps the loading of queued ranges to so many bytes of RAM a
 * second, less what hints load. It also makes AUTO load in the background.
 */
SBCKPT_API void sbckpt_pager_set_rate(sbckpt_pager *pager, uint64_t rate_bytes);

/* Queues a range for loading, behind faults. It changes speed only, and never waits. */
SBCKPT_API void sbckpt_pager_prefetch(sbckpt_pager *pager, const void *address,
                                      size_t length_bytes);

/*
 * Stores the hints that this restore has gathered for later ones, as the pager
 * otherwise does from time to time. For use before exit: it waits for the store,
 * and reports no failure. Accepts NULL.
 */
SBCKPT_API void sbckpt_pager_save_hints(sbckpt_pager *pager);

/*
 * Makes a buffer of guest RAM fit for a system call, for reading or writing. It
 * returns at once unless the pager runs in user mode. Accepts a NULL pager.
 */
SBCKPT_API void sbckpt_pager_touch(sbckpt_pager *pager, const void *address, size_t length_bytes);

/*
 * The host's dirty log has stopped, or has had another reader. The next checkpoint or rewind
 * then looks at all pages. Not while one is under way. Accepts NULL.
 */
SBCKPT_API void sbckpt_pager_forget_writes(sbckpt_pager *pager);

/*
 * Go around whatever gives whole pages back to the kernel, as a balloon does.
 * The pager saves what a checkpoint still needs, forgets what was not loaded,
 * and counts the range as dirty. The producer's pause must not fall between the
 * two. They never wait for the store, and accept a NULL pager.
 */
SBCKPT_API void sbckpt_pager_discard_begin(sbckpt_pager *pager, void *address, size_t length_bytes);
SBCKPT_API void sbckpt_pager_discard_end(sbckpt_pager *pager, void *address, size_t length_bytes);

/*
 * Call before another process is given the file of the block at `address`. It waits until all of
 * the block is loaded, and ends its write protection for good. Accepts NULL, and unknown blocks.
 */
SBCKPT_API void sbckpt_pager_expose(sbckpt_pager *pager, void *address);

/*
 * Call before the block at `address` is unmapped; it cannot be one that a
 * capture holds. Never waits for the store. Accepts NULL, and unknown blocks.
 */
SBCKPT_API void sbckpt_pager_forget(sbckpt_pager *pager, void *address);

/* Whether a fault is waiting for the store. Takes no lock. Accepts NULL. */
SBCKPT_API bool sbckpt_pager_is_waiting(sbckpt_pager *pager);

typedef struct sbckpt_pager_status {
    size_t size;
    const char *origin;        /* the id that was last loaded, or NULL; it is the pager's */
    sbckpt_load load;          /* how: never AUTO after a restore */
    bool user_mode;            /* see allow_user_mode */
    uint64_t total_pages;      /* of the restored blocks */
    uint64_t loaded_pages;     /* from the store or another copy; holes do not count */
    uint64_t absent_pages;     /* neither loaded, nor yet known to be holes */
    uint64_t prefetched_pages; /* of the loaded: hinted, or queued */
    uint64_t faults;           /* on missing pages */
    uint64_t store_faults;     /* of those: had to ask the store */
    uint64_t store_wait_ns;    /* their total wait */
    uint64_t write_faults;     /* on protected pages */
    uint64_t shared_pages;     /* in memory that other copies can use, as of a moment ago */
} sbckpt_pager_status;

/* Fills as much as status->size has room for: start from SBCKPT_INIT(). Never waits. */
SBCKPT_API void sbckpt_pager_get_status(sbckpt_pager *pager, sbckpt_pager_status *status);

#endif
