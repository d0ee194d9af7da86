/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernel's userfaultfd. Unless noted, a call returns 0 or a negative errno value. Whoever
 * opens one closes its `fd`. Any thread may call these.
 */
#ifndef SB_RAM_UFFD_H
#define SB_RAM_UFFD_H

#include "util/base.h"

typedef struct sb_uffd {
    int fd;
    bool user_mode;   /* a system call on a missing page fails, and does not wait */
    bool can_protect; /* never in user mode, nor on a kernel that loses the protection */
    bool can_share;   /* all that it can do, it can do on a mapping of shared memory */
} sb_uffd;

/* The faults to hear of, besides writes to protected pages. */
typedef enum sb_uffd_mode {
    SB_UFFD_PROTECTED,
    SB_UFFD_MISSING,
    SB_UFFD_UNMAPPED, /* in a mapping of shared memory, also on pages that its file has */
} sb_uffd_mode;

typedef struct sb_fault {
    void *address;
    bool is_protected; /* else missing */
} sb_fault;

/* Fails with -EPERM, and a message that says how to grant access, if the host does not allow it. */
int sb_uffd_open(sb_uffd *uffd, bool allow_user_mode, sbckpt_error *error);

/* Registers for write protection too, where that is possible. */
int sb_uffd_register(const sb_uffd *uffd, void *address, size_t length_bytes, sb_uffd_mode mode);
void sb_uffd_unregister(const sb_uffd *uffd, void *address, size_t length_bytes);

/* Reads the faults that have come, without waiting, and returns how many there were. */
size_t sb_uffd_read(const sb_uffd *uffd, sb_fault *faults, size_t limit);

/*
 * Both wake whoever waits for the pages. A page that exists fails a copy; zero skips it.
 * Like write(), a copy returns the bytes that it did, and fails only if it did none.
 */
ssize_t sb_uffd_copy(const sb_uffd *uffd, void *address, const void *data, size_t length_bytes);
int sb_uffd_zero(const sb_uffd *uffd, void *address, size_t length_bytes);
/* As a copy, but it maps the pages of the file. A write then makes a private one. */
ssize_t sb_uffd_continue(const sb_uffd *uffd, void *address, size_t length_bytes);

/* It has no effect on a page that is not mapped. Unprotecting wakes the writers. */
int sb_uffd_protect(const sb_uffd *uffd, void *address, size_t length_bytes, bool protect);

/* Has the threads that wait for one page try their access again. */
void sb_uffd_wake(const sb_uffd *uffd, void *address);

#endif
