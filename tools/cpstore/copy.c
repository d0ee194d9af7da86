/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "output.h"
#include "progress.h"

typedef struct copy_job {
    listing list;
    sbckpt_store *to;
    progress progress;
} copy_job;

static void copy_free(copy_job *job)
{
    progress_end(&job->progress);
    sbckpt_store_close(job->to);
}

static int snapshot_print(void *opaque, const char *id, bool was_there)
{
    copy_job *job = opaque;
    cli *c = job->list.cli;
    if (c->json) {
        CLI_TRY(listing_add_json(&job->list, json_pack("{ss sb}", "id", id, "copied", !was_there)));
    } else if (!was_there) {
        progress_end(&job->progress);
        puts(id);
        CLI_TRY(output_flush(c));
    }
    return cli_check_signal(c);
}

static int progress_show(void *opaque, uint64_t read_bytes)
{
    copy_job *job = opaque;
    progress_update(&job->progress, read_bytes);
    return cli_check_signal(job->list.cli);
}

static int run(cli *c)
{
    CLI_CLEANUP(copy_free) copy_job job = {{c}, .progress = {"copying"}};
    sbckpt_copy_options options = SBCKPT_INIT(sbckpt_copy_options, .on_snapshot = snapshot_print,
                                              .on_progress = progress_show, .opaque = &job);
    const char *location = cli_text(c, "to");
    if (!location)
        return cli_fail_usage(c, "copy needs --to STORE");
    CLI_TRY(cli_codec(c, &options.codec));
    CLI_TRY(cli_store_open(c));
    CLI_TRY(sbckpt_store_open(location, &c->store_options, &job.to, &c->error));
    cli_catch_signals();
    CLI_TRY(sbckpt_store_copy(c->store, c->arguments[0], job.to, &options, &c->error));
    listing_end(&job.list);
    return 0;
}

const cli_command command_copy = {
    .name = "copy",
    .arguments = "ID|SERIES --to STORE",
    .arguments_min = 1,
    .arguments_max = 1,
    .summary = "Copy a snapshot or a series to another store",
    .description = "Keeps ids, tags, times and what snapshots share. It leaves out what is there\n"
                   "already, so run it again to resume, or to bring a backup up to date.",
    .example =
        "cpstore copy build --to rados:archive\ncpstore copy build@42 --to dir:/mnt/usb/sbckpt",
    .options =
        (const cli_option[]){
            {"to", "STORE", "the store to copy to"},
            {"codec", "CODEC", "lz4, or the smaller and slower zstd (default: lz4)"},
            {0},
        },
    .run = run,
};
