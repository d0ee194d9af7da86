/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cpstore is the command line of sbckpt. This file prepares the process, runs one command, and
 * turns its result into a message and an exit status. A command that a signal has ended cleans up
 * first, and cpstore then dies of that signal, so that the shell sees it.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "output.h"

static volatile sig_atomic_t pipe_broke;

static void on_broken_pipe(int number)
{
    (void)number;
    pipe_broke = true;
}

/* Keeps a file of the store from taking the place of a closed stream, which still fails. */
static void streams_reserve(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

/* Reaching a limit is then a failure like any other, also in the programs that cpstore starts. */
static void limits_prepare(void)
{
    signal(SIGXFSZ, SIG_IGN);
    /* librados keeps a socket for each OSD. QEMU raises its own soft limit in the same way. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static int dispatch(cli *c, int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "--complete") == 0)
        return cli_complete(c, argv[2], argv[3]) ? 0 : 1;
    CLI_TRY(cli_parse(c, argc, argv));
    if (cli_flag(c, "help")) {
        cli_help(c->command);
        return 0;
    }
    if (cli_flag(c, "version")) {
        printf("cpstore %s\n", sbckpt_version());
        return 0;
    }
    c->location = cli_text(c, "store");
    c->json = cli_flag(c, "json");
    c->store_options =
        SBCKPT_INIT(sbckpt_store_options, .user = cli_text(c, "id"), .on_warning = cli_warn);
    CLI_TRY(cli_duration(c, "timeout", &c->store_options.timeout_ns));
    return c->command->run(c);
}

int main(int argc, char **argv)
{
    streams_reserve();
    limits_prepare();
    /* Leases are given back before a broken pipe ends the program. Children get the default. */
    signal(SIGPIPE, on_broken_pipe);

    cli c = {0};
    int result = dispatch(&c, argc, argv);
    if (result == -ENOENT)
        cli_suggest_series(&c);
    if (result >= 0 && output_flush(&c) != 0)
        result = c.error.code;
    fflush(stdout);
    int fatal_signal = result >= 0 ? 0 : pipe_broke ? SIGPIPE : cli_caught_signal();
    if (result < 0 && !fatal_signal)
        cli_say("%s", c.error.message);
    sbckpt_store_close(c.store);
    free(c.arguments);
    if (fatal_signal) {
        signal(fatal_signal, SIG_DFL);
        raise(fatal_signal);
    }
    if (result < 0 && c.command && c.command->failure_status)
        return c.command->failure_status;
    return result < 0 ? sbckpt_exit_status(result) : result;
}
