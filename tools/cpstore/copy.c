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

/*
 * librados applies CEPH_ARGS over any configuration, and keeps the first value that it finds there
 * for good. So a destination with settings of its own is opened first, while that is empty.
 */
static int destination_open(cli *c, const char *location, sbckpt_store **store)
{
    sbckpt_store_options options = c->store_options;
    const char *conf = cli_text(c, "to-conf"), *id = cli_text(c, "to-id");
    const char *arguments = conf || id ? getenv("CEPH_ARGS") : NULL;
    if (conf || id) {
        options.config_path = conf;
        options.user = id;
    }
    if (arguments && setenv("CEPH_ARGS", "", true) != 0)
        return cli_fail_errno(c, "cannot clear CEPH_ARGS");
    CLI_TRY(sbckpt_store_open(location, &options, store, &c->error));
    if (arguments && setenv("CEPH_ARGS", arguments, true) != 0)
        return cli_fail_errno(c, "cannot set CEPH_ARGS");
    return 0;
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
    CLI_TRY(destination_open(c, location, &job.to));
    CLI_TRY(cli_store_open(c));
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
        "cpstore copy build --to rados:archive\ncpstore copy build@42 --to dir:/mnt/usb/sbckpt\n"
        "cpstore copy build --to rados:ckpt --to-conf /etc/ceph/far.conf --to-id backup",
    .options =
        (const cli_option[]){
            {"to", "STORE", "the store to copy to"},
            {"to-conf", "FILE", "the Ceph configuration of its cluster, if that is another"},
            {"to-id", "NAME", "the Ceph client to act as there"},
            {"codec", "CODEC", "lz4, or the smaller and slower zstd (default: lz4)"},
            {0},
        },
    .run = run,
};
