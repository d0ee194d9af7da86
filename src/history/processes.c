/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Lists who is at work: writers by their series' records, and guests by their leases. */
#include "catalog/list.h"
#include "gc/leases.h"

typedef struct process {
    sb_holder holder;
    char writes[SBCKPT_NAME_MAX + 1];
    const char *runs_from; /* points into a lease */
} process;

typedef struct census {
    SB_ARRAY(process) found;
    sb_lease_list leases;
    sbckpt_error *error;
} census;

static void census_free(census *job)
{
    free(job->found.items);
    sb_lease_list_free(&job->leases);
}

static int writer_note(void *opaque, const sb_series *series)
{
    census *job = opaque;
    if (!sb_holder_looks_alive(&series->writer))
        return 0;
    SB_TRY(SB_APPEND(job->error, &job->found, (process){series->writer}));
    stpcpy(job->found.items[job->found.count - 1].writes, series->name);
    return 0;
}

/* The first `writer_count` that were found are writers. */
static int guest_note(census *job, const sb_seen_lease *lease, size_t writer_count)
{
    const Pb__Lease *message = lease->message;
    if (!message->runs_guest || message->released || message->n_roots == 0 ||
        !sb_holder_looks_alive(&lease->holder))
        return 0;
    bool is_writer = false;
    for (size_t i = 0; i < writer_count; i++) {
        process *writer = &job->found.items[i];
        if (strcmp(writer->holder.name, lease->holder.name) == 0 &&
            writer->holder.pid_space == lease->holder.pid_space) {
            writer->runs_from = message->roots[0]->id;
            is_writer = true;
        }
    }
    return is_writer ? 0
                     : SB_APPEND(job->error, &job->found,
                                 (process){lease->holder, "", message->roots[0]->id});
}

static int age_order(const void *a, const void *b)
{
    return sb_compare((uint64_t)((const process *)a)->holder.since_ns,
                      (uint64_t)((const process *)b)->holder.since_ns);
}

/* A holder's name is "USER@HOST, pid N". */
static int process_report(process *found, sbckpt_process_fn *on_process, void *opaque)
{
    char *user = found->holder.name, *comma = strrchr(user, ',');
    if (comma)
        *comma = '\0';
    char *at = strrchr(user, '@');
    if (at)
        *at = '\0';
    return on_process(opaque, &(sbckpt_process_info){user, at ? at + 1 : "", found->holder.pid,
                                                     *found->writes ? found->writes : NULL,
                                                     found->runs_from, found->holder.since_ns});
}

int sbckpt_store_list_processes(sbckpt_store *store, sbckpt_process_fn *on_process, void *opaque,
                                sbckpt_error *error)
{
    SB_CLEANUP(census_free) census job = {.error = error};
    SB_TRY(sb_series_scan(store, writer_note, &job, error));
    SB_TRY(sb_leases_read(store, NULL, &(sb_collector_lock){0}, &job.leases, error));
    size_t writer_count = job.found.count;
    for (size_t i = 0; i < job.leases.count; i++)
        SB_TRY(guest_note(&job, &job.leases.items[i], writer_count));
    SB_SORT(&job.found, age_order);
    for (size_t i = 0; i < job.found.count; i++)
        SB_TRY(process_report(&job.found.items[i], on_process, opaque));
    return 0;
}
