/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reads the user's own QEMU arguments, as far as they bear on ours. */
#include "machine/command/internal.h"

static const char *argument_at(const sb_command *command, size_t index)
{
    return json_string_value(json_array_get(command->user, index));
}

static bool is_option(const char *argument, const char *option)
{
    if (sb_has_prefix(argument, "--"))
        argument++;
    return strcmp(strcmp(argument, "-M") == 0 ? "-machine" : argument, option) == 0;
}

/* Past the end if there is none. */
static size_t index_of(const sb_command *command, const char *option, size_t nth)
{
    size_t index = 0;
    for (; index < json_array_size(command->user); index++)
        if (is_option(argument_at(command, index), option) && nth-- == 0)
            break;
    return index;
}

bool sb_command_user_has(const sb_command *command, const char *option)
{
    return index_of(command, option, 0) < json_array_size(command->user);
}

const char *sb_command_user_value(const sb_command *command, const char *option, size_t nth)
{
    return argument_at(command, index_of(command, option, nth) + 1);
}

void sb_command_user_add(sb_command *command, const char *option, const char *value)
{
    if (json_array_insert_new(command->user, 0, json_string(value)) != 0 ||
        json_array_insert_new(command->user, 0, json_string(option)) != 0)
        sb_command_fail_memory(command);
}

void sb_command_user_replace(sb_command *command, const char *option, size_t nth,
                             const char *new_option, const char *new_value)
{
    size_t index = index_of(command, option, nth);
    if (json_array_set_new(command->user, index + 1, json_string_nocheck(new_value)) != 0 ||
        json_array_set_new(command->user, index, json_string_nocheck(new_option)) != 0)
        sb_command_fail_memory(command);
}

/* Up to the first comma that is not doubled. */
static int member_length(const char *member)
{
    int length = 0;
    while (member[length] && (member[length] != ',' || member[length + 1] == ','))
        length += member[length] == ',' ? 2 : 1;
    return length;
}

static const char *next_member(const char *member)
{
    member += member_length(member);
    return *member ? member + 1 : NULL;
}

static bool member_has_key(const char *member, const char *key)
{
    return sb_has_prefix(member, key) && member[strlen(key)] == '=';
}

static const char *json_member(sb_command *command, const char *value, const char *key)
{
    json_auto_t *object = json_loads(value, 0, NULL);
    const char *text = json_string_value(json_object_get(object, key));
    return text ? sb_command_text(command, "%s", text) : NULL;
}

const char *sb_command_option_get(sb_command *command, const char *value, const char *key,
                                  const char *implied)
{
    if (value[0] == '{')
        return json_member(command, value, key);
    for (const char *member = value; member; member = next_member(member)) {
        int skipped = (int)strlen(key) + 1;
        if (member_has_key(member, key))
            return sb_command_text(command, "%.*s", member_length(member) - skipped,
                                   member + skipped);
    }
    if (implied && strcmp(key, implied) == 0 && !memchr(value, '=', member_length(value)))
        return sb_command_text(command, "%.*s", member_length(value), value);
    return NULL;
}

const char *sb_command_option_without(sb_command *command, const char *value, const char *key)
{
    const char *rest = "";
    for (const char *member = value; member; member = next_member(member)) {
        if (!member_has_key(member, key))
            rest = sb_command_text(command, "%s%s%.*s", rest, *rest ? "," : "",
                                   member_length(member), member);
    }
    return rest;
}

bool sb_command_user_sets(sb_command *command, const char *option, const char *key,
                          const char *value)
{
    const char *implied = strcmp(option, "-device") == 0 ? "driver" : NULL;
    const char *given;
    for (size_t nth = 0; (given = sb_command_user_value(command, option, nth)); nth++) {
        const char *member = sb_command_option_get(command, given, key, implied);
        if (member && (!value || strcmp(member, value) == 0))
            return true;
    }
    return false;
}

/* QEMU takes the first accelerator that works. */
bool sb_command_user_wants_kvm(sb_command *command)
{
    const char *given = sb_command_user_value(command, "-accel", 0);
    const char *name = given ? sb_command_option_get(command, given, "accel", "accel") : NULL;
    for (size_t nth = 0; !name && (given = sb_command_user_value(command, "-machine", nth)); nth++)
        name = sb_command_option_get(command, given, "accel", NULL);
    return name ? sb_has_prefix(name, "kvm") : sb_command_user_has(command, "-enable-kvm");
}
