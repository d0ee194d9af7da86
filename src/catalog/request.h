/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * "Take a snapshot now" or "rewind", from any node to a series' writer. A request is a key
 * in the catalog; the writer answers in the same key, and the asker removes it.
 */
#ifndef SB_CATALOG_REQUEST_H
#define SB_CATALOG_REQUEST_H

#include "catalog/series.h"

/*
 * The handler runs on the thread of the series' writer lock and must not block. It
 * has each request answered exactly once, before its writer is closed.
 */
typedef struct sb_request sb_request;
typedef void sb_request_fn(void *opaque, sb_request *request, bool stop);

/*
 * Gives the id of a snapshot that is stable or announced, or else a failure.
 * Any thread; never waits.
 */
void sb_request_answer(sb_request *request, const char *id, const sbckpt_error *failure);

/* Until it is answered: what it invites a producer to, or NULL if it asks for a snapshot. */
const Pb__Invitation *sb_request_invitation(const sb_request *request);

/* Until it is answered: the checkpoint that it asks a producer to rewind to, or NULL. */
const char *sb_request_target(const sb_request *request);

/* The asker's side. -ENOENT or -ESRCH if the series has no writer to ask. */
int sb_request_check_writer(const sbckpt_store *store, const sb_series *series,
                            sbckpt_error *error);
/* Addresses a request to the series' writer, and sends it. `key` is set either way. */
int sb_request_post(sbckpt_store *store, const sb_series *series, Pb__Request *message, sb_key *key,
                    sbckpt_error *error);
/* Does nothing if `key` is empty, which it then becomes. */
void sb_request_withdraw(sbckpt_store *store, const sb_series *series, sb_key *key);
/* Turns a failure that another process has stored into an error. Returns 0 if `number` is 0. */
int sb_failure_accept(uint32_t number, const char *message, sbckpt_error *error);

/* The writer's side: the requests that it has taken up, and the handlers that it offers them to. */
typedef struct sb_inbox {
    sb_ticker *ticker; /* that serves it */
    bool patient;      /* a handler may yet come, so requests without one are left waiting */

    pthread_mutex_t handler_lock; /* held while a handler runs */
    struct sb_handler *handlers;

    sb_request *requests; /* the serving thread's */
} sb_inbox;

typedef struct sb_handler {
    struct sb_handler *next;
    sb_request_fn *on_request;
    void *opaque;
    bool preferred; /* a producer, which alone gets invitations and rewinds */
} sb_handler;

void sb_inbox_init(sb_inbox *inbox, sb_ticker *ticker, bool patient);
/* Any thread. `handler` stays the caller's. Removing one that is not there does nothing. */
void sb_inbox_add(sb_inbox *inbox, sb_handler *handler);
void sb_inbox_remove(sb_inbox *inbox, sb_handler *handler);

/*
 * Hands new requests to a handler, and sends the answers that are ready. The next call retries what
 * fails.
 */
void sb_inbox_serve(sb_inbox *inbox, sbckpt_store *store, const sb_series *series);
/* Sends the last answers. */
void sb_inbox_close(sb_inbox *inbox, sbckpt_store *store, const sb_series *series);

#endif
