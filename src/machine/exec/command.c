/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The guest's side is the scripts below. The host's is a loop that polls the carriers. */
#include "machine/exec/command.h"

#include <poll.h>

#include "util/thread.h"

#define PIPE_BYTES (64 * SB_KIB)
#define PIECE_READS (SB_AGENT_DATA_BYTES_MAX / PIPE_BYTES)
#define INPUT_PIECE_BYTES SB_MIB
#define CLEANUP_NS (5 * SB_SECOND)

/*
 * $0.0, $0.1 and $0.2 are the streams. Opening the outputs waits for their first carriers. A
 * background shell then holds all three open between carriers: it lets go of the input at the first
 * line on $0.c, and of the outputs at the second. $1 copies the input into a real pipe, since
 * opening /dev/stdin would wait for ever on a FIFO that has ended.
 */
static const char run_script[] =
    "copy=$1; shift\n"
    "exec >$0.1 9>$0.2 5<$0.1 6<$0.2\n"
    "{\n"
    "  exec 3<>$0.0 7<$0.0 4<>$0.c 9>&-\n"
    "  { exec >/dev/null 7<&-; read line <&4; exec 3>&-; read line <&4; } &\n"
    "  exec 3>&- 4<&- 5<&- 6<&-\n"
    "  $copy <&7 &\n"
    "} | { exec 2>&9 5<&- 6<&- 9>&-; exec \"$@\"; }";

/* Being a writer for a moment keeps the open from waiting, if the command has ended. */
static const char read_script[] = "exec 3<>$0.$1 <$0.$1 3>&-; exec dd bs=65536 count=$2";
static const char end_input_script[] = "echo >$0.c";

/* If the FIFOs are gone, the guest has rebooted or been rewound, and the pids are of others. */
static const char cleanup_script[] = "[ -p $0.c ] || exit 0\n"
                                     "exec 4<>$0.c; echo >&4; echo >&4; [ $1 = 0 ] || kill -9 -$1; "
                                     "[ $# = 1 ] || { shift; kill -9 $*; }\n"
                                     "rm -f $0.?";

typedef struct stream {
    int fd;             /* the host's */
    json_int_t carrier; /* its pid, or 0 */
    bool has_ended;
} stream;

typedef struct session {
    sb_agent *agent;
    char stem[40];  /* of the FIFOs' names */
    json_int_t pid; /* of the command's shell, until its exit is known */
    stream streams[3];
    uint64_t moved_ns; /* when a carrier last came or went */
} session;

int sb_guest_command_check(const sb_task *task, char *const *command)
{
    if (!command || !*command)
        return sb_fail_usage(task, "a command is needed, after \"--\"");
    for (size_t i = 0; command[i]; i++) {
        json_auto_t *word = json_string(command[i]);
        if (!word)
            return sb_fail(
                task->error, -EINVAL,
                "word %zu of the command is not UTF-8, which the guest agent needs; have "
                "sh -c and printf make it in the guest",
                i + 1);
    }
    return 0;
}

static json_t *fifo_name(const session *s, const char *before, char which)
{
    return json_sprintf("%s%s.%c", before, s->stem, which);
}

static json_t *script_argv(const session *s, const char *script)
{
    return json_pack("[ssss]", "sh", "-c", script, s->stem);
}

/* Takes both over. */
static json_t *argv_add(json_t *argv, json_t *word)
{
    if (json_array_append_new(argv, word) == 0)
        return argv;
    json_decref(argv);
    return NULL;
}

/* Each look takes the guest's time, so they grow rarer while nothing happens. */
static int rest(const session *s, int fd)
{
    return sb_agent_rest(s->agent, fd, SB_MILLISECOND + (sb_now_ns() - s->moved_ns) / 4);
}

/* Clears `*pid`, which may be 0, if that process has exited. */
static int exit_look(session *s, json_int_t *pid, int *status)
{
    sb_guest_exit end = {0};
    int result = *pid ? sb_agent_poll(s->agent, *pid, &end) : 0;
    sb_buffer_free(&end.output);
    if (result == 0 && end.has_exited) {
        *status = end.status;
        *pid = 0;
    }
    return result;
}

static int exit_await(session *s, json_int_t *pid, int *status)
{
    s->moved_ns = sb_now_ns();
    for (;;) {
        SB_TRY(exit_look(s, pid, status));
        if (*pid == 0)
            return 0;
        SB_TRY(rest(s, -1));
    }
}

static int helper_run(session *s, json_t *argv, int *status)
{
    json_int_t pid;
    SB_TRY(sb_agent_spawn(s->agent, argv, (sb_bytes){0}, false, &pid));
    return exit_await(s, &pid, status);
}

static int fifos_make(session *s)
{
    int status;
    SB_TRY(
        helper_run(s,
                   json_pack("[sssoooo]", "mkfifo", "-m", "600", fifo_name(s, "", '0'),
                             fifo_name(s, "", '1'), fifo_name(s, "", '2'), fifo_name(s, "", 'c')),
                   &status));
    return status == 0 ? 0
                       : sb_fail(s->agent->task->error, -EPROTO,
                                 "the guest agent cannot make FIFOs in /dev");
}

/* Takes what there is without waiting, and notes the end of the input. */
static int input_read(session *s, sb_buffer *piece)
{
    stream *in = &s->streams[0];
    while (in->fd >= 0 && piece->length < INPUT_PIECE_BYTES &&
           poll(&(struct pollfd){in->fd, POLLIN}, 1, 0) > 0) {
        uint8_t *room = sb_buffer_reserve(piece, PIPE_BYTES);
        if (!room)
            return sb_fail_memory(s->agent->task->error);
        ssize_t length = read(in->fd, room, PIPE_BYTES);
        if (length < 0 && (errno == EINTR || errno == EAGAIN))
            break;
        if (length < 0 && errno != EBADF)
            return sb_fail_errno(s->agent->task->error, "cannot read the command's input");
        piece->length += length > 0 ? (size_t)length : 0;
        in->fd = length > 0 ? in->fd : -1;
    }
    return 0;
}

static int input_send(session *s, const sb_buffer *piece)
{
    stream *in = &s->streams[0];
    if (piece->length == 0 && (in->fd >= 0 || in->has_ended))
        return 0;
    in->has_ended = piece->length == 0;
    s->moved_ns = sb_now_ns();
    json_t *argv = in->has_ended ? script_argv(s, end_input_script)
                                 : json_pack("[sso]", "dd", "bs=65536", fifo_name(s, "of=", '0'));
    return sb_agent_spawn(s->agent, argv, sb_buffer_bytes(piece), false, &in->carrier);
}

/* `*end` says whether it has exited. */
static int carrier_poll(session *s, stream *each, sb_guest_exit *end)
{
    SB_TRY(sb_agent_poll(s->agent, each->carrier, end));
    if (!end->has_exited)
        return 0;
    each->carrier = 0;
    s->moved_ns = sb_now_ns();
    if (end->status != 0)
        return sb_fail(
            s->agent->task->error, -EPROTO,
            "in the guest, the process that carried the command's %s ended with status %d",
            each == s->streams ? "input" : "output", end->status);
    return 0;
}

static void exit_free(sb_guest_exit *end)
{
    sb_buffer_free(&end->output);
}

static int input_move(session *s)
{
    SB_CLEANUP(exit_free) sb_guest_exit end = {0};
    SB_AUTO_BUFFER sb_buffer piece = {0};
    if (s->streams[0].carrier)
        SB_TRY(carrier_poll(s, &s->streams[0], &end));
    if (s->streams[0].carrier)
        return 0;
    SB_TRY(input_read(s, &piece));
    return input_send(s, &piece);
}

static int output_write(const session *s, int fd, sb_bytes data)
{
    while (data.length > 0) {
        ssize_t length = write(fd, data.data, data.length);
        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return sb_fail_errno(s->agent->task->error, "cannot write the command's output");
        if (length < 0)
            SB_TRY(sb_agent_rest(s->agent, -1, SB_MILLISECOND));
        data.data += length > 0 ? length : 0;
        data.length -= length > 0 ? (size_t)length : 0;
    }
    return 0;
}

/*
 * A flow is passed on in large pieces, of which the last is held back until more comes. So it goes
 * read by read if whoever gives the input may be waiting for it.
 */
static int reads_choose(const session *s, size_t last_length)
{
    bool may_converse = s->streams[0].fd >= 0 && !isatty(s->streams[0].fd);
    return may_converse || last_length < PIPE_BYTES / 2 ? 1 : (int)PIECE_READS;
}

static int output_move(session *s, int number)
{
    stream *out = &s->streams[number];
    SB_CLEANUP(exit_free) sb_guest_exit end = {0};
    if (out->has_ended)
        return 0;
    SB_TRY(carrier_poll(s, out, &end));
    out->has_ended = end.has_exited && end.output.length == 0;
    if (!end.has_exited || out->has_ended)
        return 0;
    json_t *argv = argv_add(script_argv(s, read_script), json_sprintf("%d", number));
    argv = argv_add(argv, json_sprintf("%d", reads_choose(s, end.output.length)));
    SB_TRY(sb_agent_spawn(s->agent, argv, (sb_bytes){0}, true, &out->carrier));
    return output_write(s, out->fd, sb_buffer_bytes(&end.output));
}

/* In a session of its own, the command can be killed with all that it has started. */
static int command_start(session *s, char *const *command, bool has_session)
{
    SB_AUTO_BUFFER sb_buffer piece = {0};
    SB_TRY(input_read(s, &piece));
    s->streams[0].has_ended = s->streams[0].fd < 0 && piece.length == 0;
    json_t *argv =
        argv_add(script_argv(s, run_script), json_string(s->streams[0].has_ended ? ":" : "cat"));
    for (; *command; command++)
        argv = argv_add(argv, json_string(*command));
    if (has_session && json_array_insert_new(argv, 0, json_string("setsid")) != 0)
        json_decref(SB_STEAL(argv));
    SB_TRY(sb_agent_spawn(s->agent, argv, (sb_bytes){0}, false, &s->pid));
    for (int number = 1; number <= 2; number++)
        SB_TRY(sb_agent_spawn(s->agent,
                              json_pack("[ssso]", "dd", "bs=65536", "count=1",
                                        fifo_name(s, "if=", (char)('0' + number))),
                              (sb_bytes){0}, true, &s->streams[number].carrier));
    return input_send(s, &piece);
}

static int streams_carry(session *s)
{
    s->moved_ns = sb_now_ns();
    while (!s->streams[1].has_ended || !s->streams[2].has_ended) {
        SB_TRY(rest(s, s->streams[0].carrier ? -1 : s->streams[0].fd));
        SB_TRY(input_move(s));
        SB_TRY(output_move(s, 1));
        SB_TRY(output_move(s, 2));
    }
    return 0;
}

/* Every exit is collected, or the agent would one day take it for that of another process. */
static int leftovers_end(session *s, bool is_in_step)
{
    int status;
    SB_TRY(is_in_step ? 0 : sb_agent_sync(s->agent));
    for (size_t i = 0; i < SB_COUNT(s->streams); i++)
        SB_TRY(exit_look(s, &s->streams[i].carrier, &status));
    json_t *argv = argv_add(script_argv(s, cleanup_script), json_sprintf("%lld", s->pid));
    for (size_t i = 0; i < SB_COUNT(s->streams); i++)
        if (s->streams[i].carrier)
            argv = argv_add(argv, json_sprintf("%lld", s->streams[i].carrier));
    SB_TRY(helper_run(s, argv, &status));
    for (size_t i = 0; i < SB_COUNT(s->streams); i++)
        SB_TRY(exit_await(s, &s->streams[i].carrier, &status));
    return exit_await(s, &s->pid, &status);
}

/* It has a little time of its own, cannot be cancelled, and reports nothing. */
static void clean_up(session *s, bool is_in_step)
{
    const sb_task *task = s->agent->task;
    s->agent->task = &(sb_task){0};
    s->agent->deadline_ns = sb_now_ns() + CLEANUP_NS;
    leftovers_end(s, is_in_step);
    s->agent->task = task;
}

static int session_run(session *s, char *const *command, bool has_session, int *exit_status)
{
    SB_TRY(fifos_make(s));
    SB_TRY(command_start(s, command, has_session));
    SB_TRY(streams_carry(s));
    return exit_await(s, &s->pid, exit_status);
}

int sb_guest_command_run(sb_agent *agent, const sbckpt_exec_options *options, bool cleans_up,
                         int *exit_status)
{
    session s = {agent, .streams = {{options->input_fd},
                                    {options->output_fd ? options->output_fd : STDOUT_FILENO},
                                    {options->error_fd ? options->error_fd : STDERR_FILENO}}};
    snprintf(s.stem, sizeof(s.stem), "/dev/.sbckpt-%016" PRIx64, sb_random_id());
    SB_TRY(sb_agent_sync(agent));
    int result = session_run(&s, options->command, cleans_up, exit_status);
    if (cleans_up)
        clean_up(&s, result == 0);
    return result;
}
