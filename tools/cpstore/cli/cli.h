/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What cpstore's commands share. A command is a file in commands/ that defines one
 * cli_command, and a name in commands.c. Parsing, --help and completion come from that.
 *
 * A function here that can fail returns 0 or a negative code of sbckpt.h, with
 * the message in cli->error. All run on the main thread, except cli_warn().
 */
#ifndef CPSTORE_CLI_H
#define CPSTORE_CLI_H

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sbckpt/tools.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CLI_CLEANUP(function) __attribute__((cleanup(function)))
#define CLI_AUTO_SNAPSHOT CLI_CLEANUP(cli_snapshot_close)
#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        int tried_ = (call);                                                                       \
        if (tried_ != 0)                                                                           \
            return tried_;                                                                         \
    } while (0)

#define CLI_NAME_BYTES 64
#define CLI_OPTIONS_MAX 24 /* the global ones and those of one command */

typedef struct cli cli;

/* A name takes a value in every command that has it, or in none. */
typedef struct cli_option {
    const char *name;  /* without the dashes; NULL ends a table */
    const char *value; /* what --help calls it; NULL for a flag */
    const char *help;
    bool only_once; /* otherwise the last that is given counts */
} cli_option;

typedef struct cli_command {
    const char *name;
    const char *arguments;               /* as --help shows them: "ID", "[SERIES]" or "SERIES..." */
    size_t arguments_min, arguments_max; /* only where they differ from what those say */
    bool passes_rest;   /* what follows "--" goes to cli->rest, and is no argument */
    int failure_status; /* if all of its failures have the same one */
    const char *summary, *description;
    const char *example; /* shell lines */
    const cli_option *options;
    /* May also return an exit status above 0, having said all there is to say. */
    int (*run)(cli *c);
} cli_command;

struct cli {
    const cli_command *command;
    char **arguments, **rest; /* each ends with NULL */
    size_t argument_count, rest_count;
    struct {
        const char *name, *value;
    } given[CLI_OPTIONS_MAX];
    const char *location; /* --store, or NULL */
    bool json;
    sbckpt_store_options store_options; /* with --id and --timeout */
    sbckpt_store *store;                /* closed after the command, unless it is NULL by then */
    sbckpt_task task;                   /* is filled by cli_task() */
    sbckpt_error error;
};

/* commands.c */
extern const cli_option cli_global_options[];
extern const cli_command *const cli_commands[]; /* ends with NULL */

/* parse.c */
int cli_parse(cli *c, int argc, char **argv);
/* Whether the command takes an argument at `index`, and what --help calls it. */
bool cli_argument_name(const cli_command *command, size_t index, char name[CLI_NAME_BYTES]);
const cli_option *cli_option_find(const cli *c, const char *word); /* "--name[=VALUE]", or NULL */

/* options.c. Where an option was not given, these leave the value as it is. */
const char *cli_text(const cli *c, const char *option); /* or NULL */
bool cli_flag(const cli *c, const char *option);
int cli_number(cli *c, const char *option, uint64_t min, uint64_t max, uint64_t *number);
int cli_duration(cli *c, const char *option, uint64_t *ns); /* refuses 0 */
int cli_codec(cli *c, sbckpt_codec *codec);
int cli_size(cli *c, const char *option, uint64_t *bytes); /* bytes a second; refuses 0 */

/* help.c: prints the help of one command or, given NULL, the list of all. */
void cli_help(const cli_command *command);

/*
 * complete.c, for bash: prints what could replace `word`, with which `line` ends.
 * Returns false if a file's name goes there instead.
 */
bool cli_complete(cli *c, char *line, const char *word);

/* suggest.c: finds, among the names offered, the one that `typed` most likely meant. */
typedef struct cli_guess {
    const char *typed;
    char best[SBCKPT_NAME_MAX + 1]; /* empty if none is close */
    size_t distance;
} cli_guess;

void cli_guess_offer(cli_guess *guess, const char *name);
/* After -ENOENT: adds a suggestion to the message if an argument names no series. */
void cli_suggest_series(cli *c);

/* error.c */
__attribute__((format(printf, 4, 5))) void cli_error_set(cli *c, int code, int number,
                                                         const char *format, ...);
__attribute__((format(printf, 2, 3))) void cli_error_add(cli *c, const char *format, ...);
#define cli_fail(c, code, ...) (cli_error_set((c), (code), 0, __VA_ARGS__), (code))
#define cli_fail_memory(c) cli_fail(c, -ENOMEM, "out of memory")
/* A local failure, which is status 1 whatever errno is. Appends its text. */
#define cli_fail_errno(c, ...) (cli_error_set((c), -EIO, errno, __VA_ARGS__), -EIO)
/* Status 2. Points at --help. */
#define cli_fail_usage(c, ...)                                                                     \
    (cli_error_set((c), -EINVAL, 0, __VA_ARGS__), cli_error_add((c), "%s", cli_usage_hint(c)),     \
     -EINVAL)
const char *cli_usage_hint(const cli *c);

/* One line on standard error, after "cpstore: ". */
__attribute__((format(printf, 1, 2))) void cli_say(const char *format, ...);
void cli_warn(void *unused, const char *message);

/* store.c */
int cli_store_open(cli *c); /* into c->store, unless it is open */
int cli_snapshot_open(cli *c, const char *id, sbckpt_snapshot **snapshot);
void cli_snapshot_close(sbckpt_snapshot **snapshot);
/* By its full name or, for a disk, its drive's. Given NULL, the only disk. */
int cli_volume_find(cli *c, const sbckpt_snapshot *snapshot, const char *name,
                    const sbckpt_volume **volume);

/* QEMU gets --timeout too. Call it before there are other threads to read the environment. */
int cli_qemu_prepare(cli *c);

/* task.c: how the library warns, shows progress, heeds signals and finds QEMU for this command. */
const sbckpt_task *cli_task(cli *c);

/*
 * From now on the first SIGINT, SIGTERM or SIGHUP only makes cli_check_signal()
 * fail, so that the command can clean up. cpstore then dies of that signal.
 */
void cli_catch_signals(void);
int cli_check_signal(cli *c);
bool cli_is_signalled(void *unused); /* from any thread */
int cli_caught_signal(void);         /* or 0 */

/* progress.c */
sbckpt_progress_fn cli_progress_show;
void cli_progress_wipe(void);

#endif
