/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Both sides of a request. The writer's side comes first: its inbox, which the thread that renews
 * the writer lock serves. The asker's side follows.
 */
#include "catalog/request.h"

#include "catalog/follow.h"

struct sb_request {
    sb_request *next;
    sb_ticker *ticker;
    sb_key key;
    sb_buffer stored;
    Pb__Request *message;
    atomic_bool answered; /* publishes what follows */
    char id[SBCKPT_ID_BYTES];
    sbckpt_error failure;
};

void sb_request_answer(sb_request *request, const char *id, const sbckpt_error *failure)
{
    sb_ticker *ticker = request->ticker;
    if (failure)
        request->failure = *failure;
    else
        snprintf(request->id, sizeof(request->id), "%s", id);
    request->answered = true;
    sb_ticker_kick(ticker);
}

const Pb__Invitation *sb_request_invitation(const sb_request *request)
{
    return request->message->invitation;
}

const char *sb_request_target(const sb_request *request)
{
    return *request->message->target ? request->message->target : NULL;
}

void sb_inbox_init(sb_inbox *inbox, sb_ticker *ticker, bool patient)
{
    *inbox =
        (sb_inbox){.ticker = ticker, .patient = patient, .handler_lock = PTHREAD_MUTEX_INITIALIZER};
}

void sb_inbox_add(sb_inbox *inbox, sb_handler *handler)
{
    SB_LOCKED(&inbox->handler_lock);
    sb_handler **link = &inbox->handlers;
    while (*link && !handler->preferred)
        link = &(*link)->next;
    handler->next = *link;
    *link = handler;
    sb_ticker_kick(inbox->ticker);
}

void sb_inbox_remove(sb_inbox *inbox, sb_handler *handler)
{
    SB_LOCKED(&inbox->handler_lock);
    sb_handler **link = &inbox->handlers;
    while (*link && *link != handler)
        link = &(*link)->next;
    if (*link)
        *link = handler->next;
}

typedef struct serving {
    sb_inbox *inbox;
    sbckpt_store *store;
    const sb_series *series;
} serving;

/* Takes `*message` if it takes the request. */
static void request_dispatch(const serving *job, const sb_pair *pair, Pb__Request **message)
{
    sb_inbox *inbox = job->inbox;
    SB_LOCKED(&inbox->handler_lock);
    sb_request *request = inbox->handlers || !inbox->patient ? calloc(1, sizeof(*request)) : NULL;
    if (!request)
        return;
    request->next = inbox->requests;
    request->ticker = inbox->ticker;
    request->key = sb_key_format("%s", pair->key);
    sb_buffer_put(&request->stored, pair->value.data, pair->value.length);
    request->message = SB_STEAL(*message);
    inbox->requests = request;

    bool needs_producer = sb_request_invitation(request) || sb_request_target(request);
    if (inbox->handlers && (inbox->handlers->preferred || !needs_producer)) {
        inbox->handlers->on_request(inbox->handlers->opaque, request, request->message->stop);
        return;
    }
    sbckpt_error refusal;
    sb_error_set(&refusal, -EBUSY, "%s is in use by %s, which takes no %s on request",
                 job->series->name, job->series->writer.name,
                 needs_producer ? "checkpoints" : "snapshots");
    sb_request_answer(request, NULL, &refusal);
}

static int pair_accept(void *opaque, const sb_pair *pair)
{
    const serving *job = opaque;
    for (const sb_request *known = job->inbox->requests; known; known = known->next)
        if (strcmp(known->key.text, pair->key) == 0)
            return 0;

    SB_AUTO_MESSAGE Pb__Request *message = NULL;
    if (sb_value_open(job->store, job->series->shard.text, pair, &pb__request__descriptor, &message,
                      NULL) == 0 &&
        !message->answered && message->writer == job->series->writer.id)
        request_dispatch(job, pair, &message);
    return 0;
}

/* The guard fails if the asker has given up. Returns whether the request is done with. */
static bool answer_send(sbckpt_store *store, const sb_series *series, sb_request *request)
{
    Pb__Request message = PB__REQUEST__INIT;
    message.answered = true;
    message.id = request->id;
    message.target = request->message->target;
    message.error_number = (uint32_t)-request->failure.code;
    message.error_message = request->failure.message;

    SB_AUTO_EDIT sb_edit edit = {.frees_space = true};
    sb_edit_guard(&edit, request->key.text, sb_buffer_bytes(&request->stored));
    sb_edit_set(&edit, request->key.text, &message.base);
    int result = sb_edit_apply(store, series->shard.text, &edit, NULL);
    if (result == 0)
        sb_series_notify(store, series, SB_TO_FOLLOWERS);
    return result == 0 || result == -ECANCELED;
}

static void answers_send(sb_inbox *inbox, sbckpt_store *store, const sb_series *series, bool last)
{
    for (sb_request **link = &inbox->requests; *link;) {
        sb_request *request = *link;
        if ((request->answered && answer_send(store, series, request)) || last) {
            *link = request->next;
            sb_buffer_free(&request->stored);
            sb_message_free_pointer(&request->message);
            free(request);
        } else {
            link = &request->next;
        }
    }
}

void sb_inbox_serve(sb_inbox *inbox, sbckpt_store *store, const sb_series *series)
{
    sb_table_scan(store, series->shard.text, sb_series_prefix(series, SB_KEY_REQUEST).text, "", 0,
                  pair_accept, &(serving){inbox, store, series}, NULL);
    answers_send(inbox, store, series, false);
}

void sb_inbox_close(sb_inbox *inbox, sbckpt_store *store, const sb_series *series)
{
    answers_send(inbox, store, series, true);
}

int sb_request_check_writer(const sbckpt_store *store, const sb_series *series, sbckpt_error *error)
{
    if (series->writer.id != 0)
        return 0;
    if (!sb_series_has_begun(series))
        return sb_series_unknown(store, series->name, error);
    return sb_fail(error, -ESRCH, "%s has no running writer to ask for a snapshot", series->name);
}

int sb_request_post(sbckpt_store *store, const sb_series *series, Pb__Request *message, sb_key *key,
                    sbckpt_error *error)
{
    SB_AUTO_EDIT sb_edit edit = {0};
    *key = sb_series_key(series, SB_KEY_REQUEST, sb_random_id());
    message->writer = series->writer.id;
    /* The key is random, so the guard stops only a repeat, which would wipe out the answer. */
    sb_edit_guard(&edit, key->text, (sb_bytes){0});
    sb_edit_set(&edit, key->text, &message->base);
    int result = sb_edit_send(store, series->shard.text, &edit, error);
    SB_TRY(result == -ECANCELED ? 0 : result);
    sb_series_notify(store, series, SB_TO_WRITER);
    return 0;
}

void sb_request_withdraw(sbckpt_store *store, const sb_series *series, sb_key *key)
{
    if (!*key->text)
        return;
    SB_AUTO_EDIT sb_edit edit = {.frees_space = true};
    sb_edit_set(&edit, key->text, NULL);
    sb_edit_apply(store, series->shard.text, &edit, NULL);
    *key->text = '\0';
}

int sb_failure_accept(uint32_t number, const char *message, sbckpt_error *error)
{
    return number == 0 ? 0 : sb_fail(error, number < 4096 ? -(int)number : -EIO, "%s", message);
}

/* However long the snapshot takes, the wait lasts as long as the writer shows signs of life. */
static int answer_await(sb_follower *follower, const char *key, const char *target,
                        char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    const sb_series *series = &follower->series;
    const sb_holder asked = series->writer;
    for (;;) {
        SB_AUTO_MESSAGE Pb__Request *answer = NULL;
        SB_TRY(sb_follower_next(follower, UINT64_MAX, error));
        SB_TRY(sb_table_get_message(follower->store, series->shard.text, key,
                                    &pb__request__descriptor, &answer, error));
        if (answer && answer->answered && strcmp(answer->target, target) != 0)
            return sb_fail(error, -ENOTSUP,
                           "the writer of %s (%s) is of a release that cannot rewind", series->name,
                           asked.name);
        if (answer && answer->answered) {
            snprintf(id, SBCKPT_ID_BYTES, "%s", answer->id);
            return sb_failure_accept(answer->error_number, answer->error_message, error);
        }
        if (!answer || series->writer.id != asked.id || follower->writer_is_dead)
            return sb_fail(error, -ESRCH, "the writer of %s (%s) is gone, and %s", series->name,
                           asked.name, *target ? "gave no answer" : "took no snapshot");
    }
}

static int writer_ask(sbckpt_store *store, const char *name, Pb__Request *message,
                      char answered[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    SB_AUTO_FOLLOWER sb_follower follower = {0};
    const sb_series *series = &follower.series;
    SB_TRY(sb_follower_start(&follower, store, name, error));
    SB_TRY(sb_request_check_writer(store, series, error));

    sb_key key;
    SB_TRY(sb_request_post(store, series, message, &key, error));
    int result = answer_await(&follower, key.text, message->target, answered, error);
    if (result != -ETIMEDOUT)
        sb_request_withdraw(store, series, &key);
    return result;
}

int sbckpt_series_rewind(sbckpt_store *store, const char *name, const char *id,
                         char saved[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    char target[SBCKPT_ID_BYTES];
    SB_TRY(sbckpt_snapshot_resolve(store, id, target, error));
    Pb__Request message = PB__REQUEST__INIT;
    message.target = target;
    return writer_ask(store, name, &message, saved, error);
}

int sbckpt_series_request(sbckpt_store *store, const char *name, bool stop,
                          char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    char announced[SBCKPT_ID_BYTES];
    Pb__Request message = PB__REQUEST__INIT;
    message.stop = stop;
    SB_TRY(writer_ask(store, name, &message, announced, error));
    sb_id answer; /* one of another series might be waited for without end */
    if (sb_id_parse(announced, &answer, NULL) != 0 || strcmp(answer.series, name) != 0)
        return sb_fail(error, -EBADMSG, "the writer of %s answered with no id of that series",
                       name);
    int result = sbckpt_snapshot_wait(store, announced, 0, id, error);
    if (result == -ENOENT)
        return sb_fail(error, -EIO, "%s was taken, but failed; its writer's log says why",
                       announced);
    return result;
}
