/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Checking that a store and a host are fit for use. Include <sbckpt.h>, not this file. */
#ifndef SBCKPT_DOCTOR_H
#define SBCKPT_DOCTOR_H

#include <sbckpt/store.h>

typedef struct sbckpt_finding {
    const char *check;  /* one word: "store", "space", "userfaultfd"... */
    int code;           /* 0, or the error that this would cause */
    const char *detail; /* one line */
    const char *remedy; /* NULL if all is well; with a code of 0, this is a warning */
} sbckpt_finding;

/* A return other than 0 ends the checks, which return it. They fail in no other way. */
typedef int sbckpt_finding_fn(void *opaque, const sbckpt_finding *finding);

/*
 * Reachability, protection, the right to write, and space. The arguments are
 * those of sbckpt_store_open(). It writes one small object, and removes it.
 */
SBCKPT_API int sbckpt_doctor_check_store(const char *location, const sbckpt_store_options *options,
                                         sbckpt_finding_fn *on_finding, void *opaque);

/* userfaultfd, the spill and cache folders, which it creates, and the system's libvirt. */
SBCKPT_API int sbckpt_doctor_check_host(sbckpt_finding_fn *on_finding, void *opaque);

#endif
