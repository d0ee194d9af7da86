/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Runs a bisection's trials, and says what came of them. */
#include <sbckpt/tools.h>

#include "machine/exec/search.h"
#include "util/array.h"

typedef struct bisection {
    sbckpt_store *store;
    sbckpt_bisect_options options;
    SB_ARRAY(char *) ids;
    sb_search search;
    size_t trials;
    sbckpt_error *error;
} bisection;

static void bisection_free(bisection *job)
{
    for (size_t i = 0; i < job->ids.count; i++)
        free(job->ids.items[i]);
    free(job->ids.items);
    free(job->search.verdicts);
}

static int id_keep(void *opaque, const char *id)
{
    bisection *job = opaque;
    SB_TRY(SB_APPEND(job->error, &job->ids, strdup(id)));
    return job->ids.items[job->ids.count - 1] ? 0 : sb_fail_memory(job->error);
}

/* Any other failure, such as of the store, would befall every trial. */
static bool is_of_one_checkpoint(int code)
{
    return code == -ENXIO || code == -ETIME || code == -EPROTO || code == -ECONNRESET ||
           code == -EBADMSG || code == -ENOENT;
}

static int trial_run(void *opaque, size_t index)
{
    bisection *job = opaque;
    sb_search *search = &job->search;
    sbckpt_error cause;
    sbckpt_trial trial = {job->ids.items[index], .suspects = search->bad - search->good};
    int result = sbckpt_exec(job->store, trial.id, job->options.exec, &trial.exit_status, &cause);
    if (result != 0 && !is_of_one_checkpoint(result))
        return sb_fail_with(job->error, &cause);
    if (result != 0) {
        trial.exit_status = SBCKPT_BISECT_SKIP;
        trial.failure = &cause;
    }
    search->verdicts[index] = trial.exit_status == 0                    ? SB_GOOD
                              : trial.exit_status == SBCKPT_BISECT_SKIP ? SB_SKIPPED
                                                                        : SB_BAD;
    job->trials++;
    if (job->options.on_trial)
        job->options.on_trial(job->options.opaque, &trial);
    return 0;
}

static int end_check(bisection *job, size_t index, sb_verdict wanted)
{
    SB_TRY(trial_run(job, index));
    sb_verdict verdict = job->search.verdicts[index];
    if (verdict == wanted)
        return 0;
    return sb_fail(job->error, -ENODATA,
                   "the command %s in %s; give --%s a checkpoint in which it %s",
                   verdict == SB_SKIPPED ? "gives no answer"
                   : verdict == SB_GOOD  ? "passes"
                                         : "fails",
                   job->ids.items[index], wanted == SB_GOOD ? "good" : "bad",
                   wanted == SB_GOOD ? "passes" : "fails");
}

static int line_list(bisection *job)
{
    const sbckpt_bisect_options *options = &job->options;
    SB_TRY(sbckpt_history_list_line(job->store, options->good, options->bad, id_keep, job,
                                    job->error));
    size_t count = job->ids.count;
    if (count < 2)
        return sb_fail(job->error, -ENODATA, "fewer than two checkpoints lead to %s", options->bad);
    job->search = (sb_search){count, calloc(count, 1), trial_run, job, SB_NO_INDEX, count - 1};
    return job->search.verdicts ? 0 : sb_fail_memory(job->error);
}

int sbckpt_bisect(sbckpt_store *store, const sbckpt_bisect_options *options,
                  char last_good[SBCKPT_ID_BYTES], char first_bad[SBCKPT_ID_BYTES],
                  sbckpt_error *error)
{
    SB_CLEANUP(bisection_free) bisection job = {store, .error = error};
    sb_search *search = &job.search;
    SB_TRY(sb_options_load(&job.options, sizeof(job.options), options, error));
    if (!job.options.bad)
        return sb_fail(error, -EINVAL, "a bisection needs a bad checkpoint");
    SB_TRY(line_list(&job));
    SB_TRY(end_check(&job, search->bad, SB_BAD));
    if (job.options.good) {
        SB_TRY(end_check(&job, 0, SB_GOOD));
        search->good = 0;
    }
    SB_TRY(sb_search_run(search));

    char **ids = job.ids.items;
    if (search->good == SB_NO_INDEX)
        return sb_fail(error, -ENODATA,
                       "the command passes in none of the %zu checkpoints that were tried, back to "
                       "%s; give --good one in which it does",
                       job.trials, ids[0]);
    if (search->good + 1 != search->bad)
        return sb_fail(error, -ENODATA,
                       "the command first fails somewhere from %s to %s; all before the last of "
                       "those were skipped",
                       ids[search->good + 1], ids[search->bad]);
    stpcpy(last_good, ids[search->good]);
    stpcpy(first_bad, ids[search->bad]);
    return 0;
}
