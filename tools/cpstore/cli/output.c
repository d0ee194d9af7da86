/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Phrases, listings and the JSON that several commands share. */
#include "output.h"

#include <time.h>

#define SECOND_NS INT64_C(1000000000)

phrase phrase_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    phrase p;
    snprintf(p.text, sizeof(p.text), "%.*f %s", unit > 0 && value < 100, value, units[unit]);
    return p;
}

phrase phrase_duration(uint64_t ns)
{
    uint64_t seconds = ns / SECOND_NS;
    phrase p;
    if (seconds >= 3600)
        snprintf(p.text, sizeof(p.text), "%" PRIu64 "h%02um%02us", seconds / 3600,
                 (unsigned)(seconds / 60 % 60), (unsigned)(seconds % 60));
    else if (seconds >= 1)
        snprintf(p.text, sizeof(p.text), "%.2f s", (double)ns / 1e9);
    else
        snprintf(p.text, sizeof(p.text), "%.1f ms", (double)ns / 1e6);
    return p;
}

/* Microseconds are as many digits as every common parser takes, and as ids by time tell apart. */
phrase phrase_time(int64_t unix_ns)
{
    int64_t rest_ns = unix_ns % SECOND_NS;
    time_t seconds = unix_ns / SECOND_NS - (rest_ns < 0);
    struct tm parts;
    phrase p;
    size_t used = strftime(p.text, sizeof(p.text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(p.text + used, sizeof(p.text) - used, ".%06dZ",
             (int)((rest_ns + SECOND_NS) % SECOND_NS / 1000));
    return p;
}

const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

const char *kind_name(sbckpt_kind kind)
{
    static const char *const names[] = {
        [SBCKPT_IMAGE] = "image", [SBCKPT_CHECKPOINT] = "checkpoint", [SBCKPT_GROUP] = "group"};
    return kind < CLI_COUNT(names) && names[kind] ? names[kind] : "unknown";
}

int output_check(cli *c)
{
    return ferror(stdout) ? cli_fail_errno(c, "cannot write to standard output") : 0;
}

int output_flush(cli *c)
{
    fflush(stdout);
    return output_check(c);
}

static int json_print(cli *c, const char *before, json_t *value, const char *after)
{
    char *text = value ? json_dumps(value, 0) : NULL;
    json_decref(value);
    if (!text)
        return cli_fail(c, -EILSEQ, "cannot report in JSON: a name is not UTF-8");
    printf("%s%s%s", before, text, after);
    free(text);
    return output_check(c);
}

int output_json(cli *c, json_t *value)
{
    return json_print(c, "", value, "\n");
}

int array_add(cli *c, json_t *array, json_t *value)
{
    return json_array_append_new(array, value) == 0 ? 0 : cli_fail_memory(c);
}

int output_id(cli *c, const char *id)
{
    if (c->json)
        CLI_TRY(output_json(c, json_pack("{ss}", "id", id)));
    else
        puts(id);
    return output_flush(c);
}

int listing_add_json(listing *list, json_t *value)
{
    return json_print(list->cli, list->count++ == 0 ? "[\n  " : ",\n  ", value, "");
}

void listing_add_row(listing *list, const char *heading)
{
    if (list->count++ == 0)
        puts(heading);
}

void listing_end(const listing *list)
{
    if (list->cli->json)
        puts(list->count == 0 ? "[]" : "\n]");
}

#define FIELD(name) #name, offsetof(sbckpt_stats, name)

const stats_field stats_fields[] = {
    {FIELD(pause_ns)},     {FIELD(stable_ns)},       {FIELD(dirty_pages)},
    {FIELD(zero_pages)},   {FIELD(duplicate_pages)}, {FIELD(delta_pages)},
    {FIELD(whole_pages)},  {FIELD(precopied_pages)}, {FIELD(cow_pages)},
    {FIELD(stored_bytes)}, {FIELD(metadata_bytes)},  {0},
};

uint64_t stats_value(const sbckpt_stats *stats, const stats_field *field)
{
    return *(const uint64_t *)((const char *)stats + field->offset);
}

json_t *stats_to_json(const sbckpt_stats *stats)
{
    json_t *object = json_object();
    for (const stats_field *field = stats_fields; field->name; field++)
        json_object_set_new(object, field->name,
                            json_integer((json_int_t)stats_value(stats, field)));
    return object;
}

json_t *texts_to_json(const char *const *texts, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_string(texts[i]));
    return array;
}

json_t *info_to_json(const sbckpt_info *info)
{
    json_t *tags = texts_to_json(info->tags, info->tag_count);
    json_t *instructions = info->recording ? json_integer((json_int_t)info->instructions) : NULL;
    json_t *object =
        json_pack("{ss ss ss? ss sI so sb sb so?}", "id", info->id, "kind", kind_name(info->kind),
                  "parent", info->parent, "time", phrase_time(info->time_ns).text, "guest_time_ns",
                  (json_int_t)info->guest_time_ns, "tags", tags, "final", info->final, "exact",
                  info->recording != 0, "instructions", instructions);
    if (info->parent_gone)
        json_object_set_new(object, "parent_gone", json_true());
    if (info->kind == SBCKPT_GROUP)
        json_object_set_new(object, "members", texts_to_json(info->members, info->member_count));
    return object;
}
