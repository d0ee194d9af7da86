/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <pthread.h>

#include "output.h"

typedef struct request {
    const cli *cli;
    const char *series;
    pthread_t thread;
    bool has_thread;
    int result;
    char id[SBCKPT_ID_BYTES];
    sbckpt_error error;
} request;

static void *request_run(void *opaque)
{
    request *r = opaque;
    r->result =
        sbckpt_series_request(r->cli->store, r->series, cli_flag(r->cli, "stop"), r->id, &r->error);
    return NULL;
}

/* Reports every outcome. The last failure is the command's own. */
static int outcome_report(cli *c, const request *r, int result)
{
    if (r->result == 0) {
        int printed = output_id(c, r->id);
        return printed ? printed : result;
    }
    if (result != 0)
        cli_say("%s", c->error.message);
    c->error = r->error;
    return r->result;
}

static int series_check(cli *c)
{
    for (size_t i = 0; i < c->argument_count; i++) {
        CLI_TRY(sbckpt_series_name_check(c->arguments[i], &c->error));
        for (size_t j = 0; j < i; j++)
            if (strcmp(c->arguments[i], c->arguments[j]) == 0)
                return cli_fail_usage(c, "%s is named twice", c->arguments[i]);
    }
    return 0;
}

static int run(cli *c)
{
    CLI_TRY(series_check(c));
    CLI_TRY(cli_store_open(c));
    size_t count = c->argument_count;
    request *requests = calloc(count, sizeof(*requests));
    if (!requests)
        return cli_fail_errno(c, "cannot commit");
    for (size_t i = 0; i < count; i++) {
        request *r = &requests[i];
        *r = (request){c, c->arguments[i]};
        r->has_thread = pthread_create(&r->thread, NULL, request_run, r) == 0;
    }
    int result = 0;
    for (request *r = requests; r < requests + count; r++) {
        if (r->has_thread)
            pthread_join(r->thread, NULL);
        else
            request_run(r);
        result = outcome_report(c, r, result);
    }
    free(requests);
    return result;
}

const cli_command command_commit = {
    .name = "commit",
    .arguments = "SERIES...",
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .summary = "Ask the running writer of a series for a snapshot",
    .description = "The writer may be on any node. Waits until the snapshot is stable, and prints\n"
                   "its id. Several series are asked at once, but each picks its own instant.",
    .example = "cpstore commit job --stop",
    .options =
        (const cli_option[]){
            {"stop", NULL, "have the guest exit after the snapshot"},
            {0},
        },
    .run = run,
};
