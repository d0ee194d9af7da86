/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The small things that every module uses: sizes, cleanup attributes, arithmetic, and the structs
 * of the public API that can grow. It also brings in the most common headers of libc. Nothing here
 * keeps any state, so any thread may call it.
 */
#ifndef SB_UTIL_BASE_H
#define SB_UTIL_BASE_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sbckpt.h>

#define SB_KIB (UINT64_C(1) << 10)
#define SB_MIB (UINT64_C(1) << 20)
#define SB_GIB (UINT64_C(1) << 30)
#define SB_PAGE ((size_t)SBCKPT_PAGE_BYTES)
#define SB_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define SB_CLEANUP(function) __attribute__((cleanup(function)))
#define SB_AUTO_FREE SB_CLEANUP(sb_free_pointer)
#define SB_AUTO_CLOSE SB_CLEANUP(sb_close_pointer)

/* Takes a pointer out of a variable that would otherwise clean it up. */
#define SB_STEAL(pointer)                                                                          \
    __extension__({                                                                                \
        __typeof__(pointer) stolen_ = (pointer);                                                   \
        (pointer) = NULL;                                                                          \
        stolen_;                                                                                   \
    })

/* Returns from the calling function if `call` fails. */
#define SB_TRY(call)                                                                               \
    do {                                                                                           \
        int tried_ = (call);                                                                       \
        if (tried_ != 0)                                                                           \
            return tried_;                                                                         \
    } while (0)

static inline void sb_free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

static inline void sb_close_pointer(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* As SB_STEAL(), for a descriptor. */
static inline int sb_steal_fd(int *fd)
{
    int stolen = *fd;
    *fd = -1;
    return stolen;
}

static inline uint64_t sb_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sb_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Returns -1, 0 or 1, as the callback of qsort() must. */
static inline int sb_compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static inline uint64_t sb_pages_in(uint64_t bytes)
{
    return bytes / SB_PAGE + (bytes % SB_PAGE != 0);
}

static inline bool sb_is_zero(const void *data, size_t length)
{
    const unsigned char *bytes = data;
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

static inline bool sb_has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Returns a number from the kernel's generator. It is never 0, so that 0 can stand for none. */
uint64_t sb_random_id(void);

/*
 * Returns zeroed memory for a large table, or NULL. It takes no RAM until it is touched, and asks
 * for huge pages, since faulting small ones in costs more than filling them. A forked child does
 * not inherit it.
 */
void *sb_bulk_new(size_t length_bytes);
void sb_bulk_free(void *memory, size_t length_bytes);

/* Makes room for one more item in a growing array. Returns false if there is no memory. */
bool sb_array_grow(void *items_pointer, size_t *capacity, size_t count, size_t item_bytes);
#define SB_ARRAY_GROW(items, capacity, count)                                                      \
    sb_array_grow((void *)&(items), &(capacity), (count), sizeof(__typeof__(*(items))))

/*
 * Copies a caller's struct, which starts with its size and may be NULL, older or
 * newer. -EINVAL if it sets a member that this version does not know.
 */
int sb_options_load(void *ours, size_t our_size, const void *theirs, sbckpt_error *error);

/* Fills a caller's status struct, older or newer, and keeps the size that it starts with. */
static inline void sb_status_store(void *theirs, const void *ours, size_t our_size)
{
    size_t size = sb_min(*(const size_t *)theirs, our_size);
    if (size > sizeof(size_t))
        memcpy((size_t *)theirs + 1, (const size_t *)ours + 1, size - sizeof(size_t));
}

#endif
