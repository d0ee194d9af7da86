/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * "cpstore restore" runs a guest from a checkpoint, and stands in for its QEMU: the signals that
 * end a job go to QEMU, and the job's outcome becomes the exit status.
 */
#include <signal.h>
#include <unistd.h>

#include "output.h"

static sbckpt_job *_Atomic current_job;

/* While there is no QEMU, nothing is left to finish. */
static void on_signal(int number)
{
    if (!sbckpt_job_signal(current_job, number))
        _exit(128 + number);
}

static void signals_catch(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < CLI_COUNT(numbers); i++)
        sigaction(numbers[i], &action, NULL);
}

static bool is_load_mode(const char *mode)
{
    static const char *const modes[] = {"auto", "lazy", "background", "eager"};
    for (size_t i = 0; i < CLI_COUNT(modes); i++)
        if (strcmp(modes[i], mode) == 0)
            return true;
    return false;
}

static int end_parse(cli *c, sbckpt_job_options *options)
{
    const char *until = cli_text(c, "until");
    if (!until && options->exact)
        until = "next";
    if (until && (strchr(until, '@') || strcmp(until, "next") == 0))
        options->until = until;
    if (options->exact && !options->until)
        return cli_fail_usage(c, "with --exact, --until is next or an id");
    if (!options->until && (options->hold || options->report))
        return cli_fail_usage(c, "--%s needs --exact, or --until with next or an id",
                              options->hold ? "hold" : "report");
    if (options->exact && options->series)
        return cli_fail_usage(c, "--exact takes no checkpoints, so --series cannot go with it");
    return options->until ? 0 : cli_duration(c, "until", &options->duration_ns);
}

/* QEMU would refuse these too, but later and in its own terms. */
static int options_check(cli *c, const sbckpt_job_options *options)
{
    uint64_t unused_ns;
    if (options->series)
        CLI_TRY(sbckpt_series_name_check(options->series, &c->error));
    if (options->interval && !options->series)
        return cli_fail_usage(c, "--interval needs --series, to say where the checkpoints go");
    if ((options->append || options->keep_last || options->keep_within) && !options->series)
        return cli_fail_usage(c, "--append, --keep-last and --keep-within need --series");
    if (options->load && !is_load_mode(options->load))
        return cli_fail_usage(c, "--load is auto, lazy, background or eager, not \"%s\"",
                              options->load);
    if (options->member)
        CLI_TRY(sbckpt_series_name_check(options->member, &c->error));
    if (options->deadline && !options->member)
        return cli_fail_usage(c, "--deadline needs --member");
    if (cli_text(c, "folder") && !cli_text(c, "libvirt"))
        return cli_fail_usage(c, "--folder needs --libvirt");
    CLI_TRY(cli_duration(c, "keep-within", &unused_ns));
    CLI_TRY(cli_duration(c, "deadline", &unused_ns));
    return cli_duration(c, "interval", &unused_ns);
}

static int options_parse(cli *c, sbckpt_job_options *options)
{
    *options = (sbckpt_job_options){
        .size = sizeof(*options),
        .task = cli_task(c),
        .arguments = c->rest,
        .argument_count = c->rest_count,
        .store = c->location,
        .user = c->store_options.user,
        .wait = cli_flag(c, "wait"),
        .exact = cli_flag(c, "exact"),
        .hold = cli_flag(c, "hold"),
        .report = cli_text(c, "report"),
        .series = cli_text(c, "series"),
        .interval = cli_text(c, "interval"),
        .append = cli_flag(c, "append"),
        .keep_within = cli_text(c, "keep-within"),
        .load = cli_text(c, "load"),
        .member = cli_text(c, "member"),
        .deadline = cli_text(c, "deadline"),
        .step_clock = cli_flag(c, "step-clock"),
        .keep_vmgenid = cli_flag(c, "keep-vmgenid"),
        .dry_run = cli_flag(c, "dry-run"),
    };
    CLI_TRY(end_parse(c, options));
    CLI_TRY(cli_number(c, "keep-last", 1, INT64_MAX, &options->keep_last));
    CLI_TRY(options_check(c, options));
    return cli_size(c, "rate", &options->rate_bytes);
}

static int command_print(cli *c, const char *const *argv)
{
    if (c->json) {
        json_t *words = json_array();
        for (; *argv; argv++)
            json_array_append_new(words, json_string_nocheck(*argv));
        return output_json(c, words);
    }
    for (; *argv; argv++) {
        sbckpt_shell_word_print(stdout, *argv);
        putchar(argv[1] ? ' ' : '\n');
    }
    return 0;
}

static int domain_start(cli *c, sbckpt_job *job, const char *name)
{
    char *xml;
    CLI_TRY(sbckpt_job_start_domain(job, c->store, name, cli_text(c, "folder"), &xml, &c->error));
    int result = 0;
    if (c->json)
        result = output_json(c, json_pack("{ss ss}", "domain", name, "xml", xml));
    else if (cli_flag(c, "dry-run"))
        fputs(xml, stdout);
    free(xml);
    return result;
}

static int job_run(cli *c, sbckpt_job *job)
{
    CLI_TRY(cli_store_open(c));
    if (cli_text(c, "libvirt"))
        return domain_start(c, job, cli_text(c, "libvirt"));
    CLI_TRY(sbckpt_job_prepare(job, c->store, &c->error));
    if (cli_flag(c, "dry-run"))
        return command_print(c, sbckpt_job_get_command(job));

    CLI_TRY(sbckpt_job_start(job, &c->error));
    /* QEMU has a connection of its own, so a job costs the store only one. */
    sbckpt_store_close(c->store);
    c->store = NULL;

    sbckpt_job_outcome outcome = SBCKPT_INIT(sbckpt_job_outcome);
    sbckpt_job_wait(job, &outcome);
    if (*outcome.message)
        cli_say("%s", outcome.message);
    return outcome.exit_status;
}

/* Takes and returns the command's result. A report that cannot be written is status 1 at least. */
static int report_write(cli *c, sbckpt_job *job, int result)
{
    const sbckpt_error *failure = result < 0 ? &c->error : NULL;
    sbckpt_error error;
    if (sbckpt_job_write_report(job, failure, cli_text(c, "report"), &error) == 0)
        return result;
    cli_say("%s", error.message);
    return result != 0 ? result : EXIT_FAILURE;
}

static int run(cli *c)
{
    CLI_TRY(cli_qemu_prepare(c));
    if (cli_text(c, "libvirt"))
        cli_catch_signals();
    else
        signals_catch();

    sbckpt_job_options options;
    sbckpt_job *job;
    CLI_TRY(options_parse(c, &options));
    CLI_TRY(sbckpt_job_new(c->arguments[0], &options, &job, &c->error));
    current_job = job;
    int result = job_run(c, job);
    if (options.report && !options.dry_run)
        result = report_write(c, job, result);
    current_job = NULL;
    sbckpt_job_free(job);

    /* A job that is requeued after its guest has powered off has succeeded. */
    if (result == -EALREADY)
        cli_say("%s", c->error.message);
    return result == -EALREADY ? 0 : result;
}

const cli_command command_restore = {
    .name = "restore",
    .arguments = "ID [-- QEMU-ARGS]",
    .arguments_min = 1,
    .arguments_max = 1,
    .passes_rest = true,
    .summary = "Run a guest from a checkpoint",
    .description =
        "Builds the checkpoint's machine and runs it in QEMU. Its serial ports and\n"
        "network cards lead nowhere until QEMU-ARGS connect them. Exits 0 only if the\n"
        "guest powers off or reaches --until, or if ID is the final image of a job, and\n"
        "with 128 + the signal when signalled.",
    .example = "cpstore restore build@42 -- -serial stdio\n"
               "cpstore restore run@7 --exact --report 7.json\n"
               "cpstore restore job@latest --series job --interval 5m",
    .options =
        (const cli_option[]){
            {"wait", NULL, "wait for ID, and for the checkpoint of --until"},
            {"until", "next|ID|DURATION",
             "stop at a later checkpoint, or after this much guest time"},
            {"exact", NULL, "replay a recording, and compare with each checkpoint"},
            {"hold", NULL, "pause at each checkpoint on the way to --until"},
            {"report", "FILE", "write there, as JSON, how each interval joined"},
            {"series", "NAME", "go on taking checkpoints, into this series"},
            {"interval", "DURATION", "between those checkpoints (default: on request only)"},
            {"append", NULL, "go on in that series even if ID is not its newest checkpoint"},
            {"keep-last", "N", "keep only that series' newest N snapshots, and tagged ones",
             .only_once = true},
            {"keep-within", "DURATION", "keep those within this time of its newest",
             .only_once = true},
            {"load", "MODE", "auto, lazy, background or eager (default: auto)"},
            {"rate", "SIZE", "load RAM in the background, at most this much a second"},
            {"member", "SERIES", "ID is a group: run this guest of it, once all are there"},
            {"deadline", "DURATION", "for the other members to get there (default: 5m)"},
            {"step-clock", NULL, "move the guest's clocks on by the time since the checkpoint"},
            {"keep-vmgenid", NULL, "do not tell the guest that it is a copy"},
            {"libvirt", "NAME", "start it as a new libvirt domain, and return"},
            {"folder", "DIR", "to make for that domain's disks (default: among libvirt's images)"},
            {"dry-run", NULL, "print QEMU's command or the domain's XML, and run nothing"},
            {0},
        },
    .run = run,
};
