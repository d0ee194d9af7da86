/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "group/seat.h"

#include <stdio.h>

#include "catalog/request.h"

int sb_roll_init(sb_roll *roll, sbckpt_store *store, const sb_series *group, uint64_t cut_id,
                 size_t count, sbckpt_error *error)
{
    *roll = (sb_roll){store, group->shard, sb_series_prefix(group, SB_KEY_SEAT), cut_id, count};
    roll->seats = calloc(count, sizeof(*roll->seats));
    roll->values = calloc(count, sizeof(*roll->values));
    return roll->seats && roll->values ? 0 : sb_fail_memory(error);
}

void sb_roll_free(sb_roll *roll)
{
    for (size_t i = 0; roll->values && i < roll->count; i++)
        sb_buffer_free(&roll->values[i]);
    free(roll->values);
    free(roll->seats);
}

static sb_key seat_key(const sb_roll *roll, size_t index)
{
    return sb_key_format("%s%016" PRIx64 "/%016zx", roll->prefix.text, roll->cut_id, index);
}

static sb_bytes seat_set(const sb_roll *roll, size_t index, const sb_seat *seat, sb_edit *edit)
{
    Pb__Seat message = PB__SEAT__INIT;
    message.stage = seat->stage;
    message.id = (char *)seat->id;
    message.hold_ns = seat->hold_ns;
    message.error_number = (uint32_t)-seat->failure.code;
    message.error_message = (char *)seat->failure.message;
    return sb_edit_set(edit, seat_key(roll, index).text, &message.base);
}

int sb_roll_create(const sb_roll *roll, sbckpt_error *error)
{
    SB_AUTO_EDIT sb_edit edit = {0};
    sb_edit_remove_prefix(&edit, roll->prefix.text);
    for (size_t i = 0; i < roll->count; i++)
        seat_set(roll, i, &(sb_seat){SB_STAGE_INVITED}, &edit);
    return sb_edit_apply(roll->store, roll->shard.text, &edit, error);
}

/* Its own only: a coordinator that was fenced may have a successor by now. */
void sb_roll_remove(const sb_roll *roll)
{
    SB_AUTO_EDIT sb_edit edit = {.frees_space = true};
    sb_edit_remove_range(&edit, seat_key(roll, 0).text, seat_key(roll, roll->count).text);
    sb_edit_apply(roll->store, roll->shard.text, &edit, NULL);
}

static int seat_parse(sb_roll *roll, size_t index, const char *key, sbckpt_error *error)
{
    sb_seat *seat = &roll->seats[index];
    sb_pair pair = {key, sb_buffer_bytes(&roll->values[index])};
    SB_AUTO_MESSAGE Pb__Seat *message = NULL;
    *seat = (sb_seat){0};
    if (pair.value.length == 0)
        return 0;
    SB_TRY(sb_value_open(roll->store, roll->shard.text, &pair, &pb__seat__descriptor, &message,
                         error));
    if (message->stage > SB_STAGE_STABLE)
        return sb_value_invalid(roll->store, roll->shard.text, key, error);
    seat->stage = (sb_stage)message->stage;
    seat->hold_ns = message->hold_ns;
    snprintf(seat->id, sizeof(seat->id), "%s", message->id);
    sb_failure_accept(message->error_number, message->error_message, &seat->failure);
    return 0;
}

int sb_roll_read(sb_roll *roll, sbckpt_error *error)
{
    SB_AUTO_FREE sb_key *keys = calloc(roll->count, sizeof(*keys));
    if (!keys)
        return sb_fail_memory(error);
    for (size_t i = 0; i < roll->count; i++)
        keys[i] = seat_key(roll, i);
    SB_TRY(
        sb_table_get_keys(roll->store, roll->shard.text, keys, roll->values, roll->count, error));
    for (size_t i = 0; i < roll->count; i++)
        SB_TRY(seat_parse(roll, i, keys[i].text, error));
    return 0;
}

int sb_roll_write(sb_roll *roll, size_t index, const sb_seat *seat, sbckpt_error *error)
{
    sb_buffer *value = &roll->values[index];
    if (value->length == 0)
        return sb_fail(error, -ECANCELED, "the seat is gone");
    SB_AUTO_EDIT sb_edit edit = {.frees_space = true}; /* on a full pool it has to say so */
    sb_edit_guard(&edit, seat_key(roll, index).text, sb_buffer_bytes(value));
    sb_bytes sealed = seat_set(roll, index, seat, &edit);
    SB_TRY(sb_edit_apply(roll->store, roll->shard.text, &edit, error));
    roll->store->backend->ops->notify(roll->store->backend, roll->shard.text);
    roll->seats[index] = *seat;
    value->length = 0;
    sb_buffer_put(value, sealed.data, sealed.length);
    return 0;
}

size_t sb_roll_last(const sb_roll *roll)
{
    size_t last = 0;
    for (size_t i = 1; i < roll->count; i++)
        if (roll->seats[i].stage < roll->seats[last].stage)
            last = i;
    return last;
}

size_t sb_roll_failed(const sb_roll *roll)
{
    size_t index = 0;
    while (index < roll->count && roll->seats[index].failure.code == 0)
        index++;
    return index;
}
