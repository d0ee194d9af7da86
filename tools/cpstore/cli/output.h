/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Standard output, as text and as JSON. JSON fields are kept for ever, and carry their unit. */
#ifndef CPSTORE_OUTPUT_H
#define CPSTORE_OUTPUT_H

#include <jansson.h>

#include "cli.h"

/* Returned by value, so that it can stand among the arguments of printf(). */
typedef struct phrase {
    char text[40];
} phrase;

phrase phrase_size(uint64_t bytes);
phrase phrase_duration(uint64_t ns);
phrase phrase_time(int64_t unix_ns); /* RFC 3339, UTC */
const char *plural(uint64_t count);  /* "s" or "" */
const char *kind_name(sbckpt_kind kind);

/* These fail once anything could not be written. */
int output_check(cli *c);
int output_flush(cli *c);

/* Prints a value on one line, and takes it over. NULL, as from json_pack(), is an error. */
int output_json(cli *c, json_t *value);

/* The id alone, or as {"id": ...}. */
int output_id(cli *c, const char *id);

/* A table or a JSON array that is printed as it comes. One that fails is left unclosed. */
typedef struct listing {
    cli *cli;
    size_t count;
} listing;

int listing_add_json(listing *list, json_t *value);
/* Prints the heading before the first row. */
void listing_add_row(listing *list, const char *heading);
void listing_end(const listing *list);

/* The members of sbckpt_stats, in the order of CSV's columns. */
typedef struct stats_field {
    const char *name;
    size_t offset;
} stats_field;

extern const stats_field stats_fields[]; /* ends with a NULL name */
uint64_t stats_value(const sbckpt_stats *stats, const stats_field *field);

/* Takes the value over. NULL, as from json_pack(), is an error. */
int array_add(cli *c, json_t *array, json_t *value);

json_t *texts_to_json(const char *const *texts, size_t count);
json_t *stats_to_json(const sbckpt_stats *stats);
json_t *info_to_json(const sbckpt_info *info);

#endif
