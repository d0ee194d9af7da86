/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A plan's lifetime, its strings and its arguments. */
#include "restore.h"
#include <stdarg.h>

static void append(restore_plan *plan, json_t *list, const char *text)
{
    /* Unchecked, since paths and arguments need not be UTF-8. */
    if (json_array_append_new(list, json_string_nocheck(text)) != 0)
        restore_fail(plan, -ENOMEM, "out of memory");
}

void restore_plan_open(restore_plan *plan, sbckpt_snapshot *checkpoint, size_t user_count,
                       char *const *user_arguments)
{
    *plan = (restore_plan){
        .checkpoint = checkpoint,
        .id = sbckpt_snapshot_get_info(checkpoint)->id,
        .until_ns = -1,
        .user = json_array(),
        .arguments = json_array(),
        .texts = json_array(),
    };
    for (size_t i = 0; i < user_count; i++)
        append(plan, plan->user, user_arguments[i]);
    restore_load_description(plan);
}

void restore_plan_close(restore_plan *plan)
{
    for (size_t i = 0; i < plan->file_count; i++)
        close(plan->files[i].fd);
    json_decref(plan->machine);
    json_decref(plan->user);
    json_decref(plan->arguments);
    json_decref(plan->texts);
}

void restore_fail(restore_plan *plan, int code, const char *format, ...)
{
    if (plan->error.code != 0)
        return;
    va_list values;
    va_start(values, format);
    vsnprintf(plan->error.message, sizeof(plan->error.message), format, values);
    va_end(values);
    plan->error.code = code;
}

/* Takes over `text`, which is NULL if there was no memory for it. */
static const char *keep(restore_plan *plan, char *text)
{
    json_t *kept = json_string_nocheck(text);
    free(text);
    if (json_array_append_new(plan->texts, kept) != 0) {
        restore_fail(plan, -ENOMEM, "out of memory");
        return "";
    }
    return json_string_value(kept);
}

__attribute__((format(printf, 2, 0))) static const char *
keep_formatted(restore_plan *plan, const char *format, va_list values)
{
    char *text;
    return keep(plan, vasprintf(&text, format, values) < 0 ? NULL : text);
}

const char *restore_text(restore_plan *plan, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    const char *text = keep_formatted(plan, format, values);
    va_end(values);
    return text;
}

const char *restore_escape(restore_plan *plan, const char *text)
{
    char *escaped = calloc(2 * strlen(text) + 1, 1);
    for (char *end = escaped; end && *text; text++) {
        *end++ = *text;
        if (*text == ',')
            *end++ = ',';
    }
    return keep(plan, escaped);
}

const char *restore_member(restore_plan *plan, const char *key, const char *value)
{
    return value ? restore_text(plan, ",%s=%s", key, restore_escape(plan, value)) : "";
}

void restore_add_flag(restore_plan *plan, const char *flag)
{
    append(plan, plan->arguments, flag);
}

void restore_add(restore_plan *plan, const char *option, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    append(plan, plan->arguments, option);
    append(plan, plan->arguments, keep_formatted(plan, format, values));
    va_end(values);
}
