/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reads a checkpoint's description of its machine, trusting none of it. */
#include <ctype.h>

#include "restore.h"

#define DESCRIPTION_VERSION 1
#define DESCRIPTION_BYTES_MAX (1 << 20)
#define WORD_BYTES_MAX 128

void restore_malformed(restore_plan *plan, const char *what)
{
    restore_fail(plan, -EBADMSG, "%s: the description of its machine is malformed: bad %s",
                 plan->id, what);
}

static json_t *read_description(restore_plan *plan)
{
    const sbckpt_volume *volume;
    if (sbckpt_snapshot_find_volume(plan->checkpoint, "machine", &volume, NULL) != 0) {
        restore_fail(plan, -EBADMSG, "%s has no description of its machine", plan->id);
        return NULL;
    }
    uint64_t size = sbckpt_volume_size(volume);
    if (size > DESCRIPTION_BYTES_MAX) {
        restore_malformed(plan, "size");
        return NULL;
    }
    RESTORE_AUTO_FREE char *text = malloc(size + 1);
    sbckpt_error error = {-ENOMEM, "out of memory"};
    if (!text || sbckpt_volume_read(volume, 0, text, size, &error) != 0) {
        restore_fail(plan, error.code, "%s", error.message);
        return NULL;
    }
    return json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
}

void restore_load_description(restore_plan *plan)
{
    plan->machine = read_description(plan);
    if (!json_is_object(plan->machine))
        restore_malformed(plan, "JSON");
    uint64_t version = restore_get_number(plan, plan->machine, "version");
    if (version != DESCRIPTION_VERSION)
        restore_fail(plan, -ENOTSUP,
                     "%s describes its machine in version %" PRIu64
                     ", and this cpstore knows version %d",
                     plan->id, version, DESCRIPTION_VERSION);
}

static json_t *get(restore_plan *plan, const json_t *object, const char *key, json_type type)
{
    json_t *member = json_object_get(object, key);
    if (member && json_typeof(member) == type)
        return member;
    restore_malformed(plan, restore_text(plan, "\"%s\"", key));
    return NULL;
}

json_t *restore_get_object(restore_plan *plan, const json_t *object, const char *key)
{
    return get(plan, object, key, JSON_OBJECT);
}

json_t *restore_get_array(restore_plan *plan, const json_t *object, const char *key)
{
    return get(plan, object, key, JSON_ARRAY);
}

bool restore_get_flag(restore_plan *plan, const json_t *object, const char *key)
{
    return !json_is_false(json_object_get(object, key)) && get(plan, object, key, JSON_TRUE);
}

uint64_t restore_get_number(restore_plan *plan, const json_t *object, const char *key)
{
    return json_integer_value(get(plan, object, key, JSON_INTEGER));
}

const char *restore_get_text(restore_plan *plan, const json_t *object, const char *key)
{
    const char *text = json_string_value(get(plan, object, key, JSON_STRING));
    return text ? text : "";
}

bool restore_check_word(restore_plan *plan, const char *text, const char *what)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-:", text[length])))
        length++;
    if (isalnum((unsigned char)text[0]) && text[length] == '\0' && length <= WORD_BYTES_MAX)
        return true;
    restore_malformed(plan, what);
    return false;
}

const char *restore_get_word(restore_plan *plan, const json_t *object, const char *key)
{
    const char *text = restore_get_text(plan, object, key);
    return restore_check_word(plan, text, restore_text(plan, "\"%s\"", key)) ? text : "";
}

const char *restore_get_value(restore_plan *plan, const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    if (json_is_boolean(member))
        return json_is_true(member) ? "on" : "off";
    if (json_is_integer(member))
        return restore_text(plan, "%" JSON_INTEGER_FORMAT, json_integer_value(member));
    return restore_get_word(plan, object, key);
}
