/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reports what one of the doctor's checks found. A finding with a code is a failure, one with only
 * a remedy is a warning, and any other is good news. The callback runs on the caller's thread, and
 * its strings are only lent.
 */
#ifndef SB_DOCTOR_FINDING_H
#define SB_DOCTOR_FINDING_H

#include "util/error.h"

typedef struct sb_doctor {
    sbckpt_finding_fn *on_finding;
    void *opaque;
} sb_doctor;

/* The format is the detail's. Returns what the callback does. */
__attribute__((format(printf, 5, 6))) int sb_finding_report(const sb_doctor *doctor,
                                                            const char *check, int code,
                                                            const char *remedy, const char *format,
                                                            ...);

/* Takes the remedy from the message, after its semicolon, if it has one. */
int sb_finding_report_error(const sb_doctor *doctor, const char *check, int code,
                            const char *remedy, const sbckpt_error *cause);

/* libvirt.c */
int sb_doctor_check_libvirt(const sb_doctor *doctor);

static inline double sb_gibibytes(uint64_t bytes)
{
    return (double)bytes / (double)SB_GIB;
}

#endif
