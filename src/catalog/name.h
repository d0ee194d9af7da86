/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Checks the names of series, tags and volumes, and parses and formats snapshot ids. Nothing here
 * reads the store, and any thread may call it.
 */
#ifndef SB_CATALOG_NAME_H
#define SB_CATALOG_NAME_H

#include "util/base.h"

/* With neither a number nor a tag, it is SERIES@latest. */
typedef struct sb_id {
    char series[SBCKPT_NAME_MAX + 1];
    uint64_t number;
    char tag[SBCKPT_NAME_MAX + 1];
} sb_id;

/*
 * A tag that is about to be set must also not pass for another id, as LATEST, latest-1 and "7."
 * would. One that a store has already need only pass sbckpt_tag_name_check().
 */
int sb_new_tag_check(const char *name, sbckpt_error *error);

/* Takes only the three forms of sb_id, as ids that are stored must have. */
int sb_id_parse(const char *text, sb_id *id, sbckpt_error *error);
void sb_id_format(char text[SBCKPT_ID_BYTES], const char *series, uint64_t number);

#define SB_GENERATIONS_MAX 1000000

/* An id as users type it. Only the catalog can tell which snapshot that is. */
typedef struct sb_typed_id {
    sb_id base; /* SERIES@latest, if it goes by time */
    bool is_by_time;
    int64_t time_ns;
    uint64_t generations; /* to go back from there */
} sb_typed_id;

int sb_typed_id_parse(const char *text, sb_typed_id *id, sbckpt_error *error);

int sb_volume_name_check(const char *name, sbckpt_error *error);

#endif
