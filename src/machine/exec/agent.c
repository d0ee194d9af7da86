/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The agent ends each reply with a newline, and begins the one to a sync with the byte 0xff. */
#include "machine/exec/agent.h"

#include <nettle/base64.h>
#include <poll.h>
#include <sys/socket.h>

#include "util/thread.h"

#define DELIMITER 0xff /* is in no UTF-8, and also resets the agent's parser */
#define REPLY_BYTES_MAX (2 * SB_AGENT_DATA_BYTES_MAX)
#define READ_BYTES (64 * SB_KIB)
#define WATCH_NS (50 * SB_MILLISECOND)
#define RESYNC_NS (4 * SB_SECOND)
#define REPLY_NS (120 * SB_SECOND)
#define SIGNALLED 128

void sb_agent_close(sb_agent *agent)
{
    sb_close_pointer(&agent->fd);
    sb_buffer_free(&agent->input);
}

static int fail_nonsense(const sb_agent *agent)
{
    return sb_fail(agent->task->error, -EPROTO, "the guest agent's answer makes no sense");
}

static int fail_hangup(const sb_agent *agent)
{
    return sb_fail(agent->task->error, -ECONNRESET, "the guest ended before the command did");
}

/* Every wait goes through here, also if there is nothing to wait for, so that a flood ends too. */
static int fd_await(sb_agent *agent, int fd, short events, uint64_t duration_ns)
{
    poll(&(struct pollfd){fd, events}, 1, (int)(sb_min(duration_ns, WATCH_NS) / SB_MILLISECOND));
    SB_TRY(sb_task_check(agent->task));
    SB_TRY(agent->watch ? agent->watch(agent->opaque) : 0);
    if (sb_now_ns() >= agent->deadline_ns)
        return sb_fail(agent->task->error, -ETIME, "%s within the time limit",
                       agent->has_answered ? "the command did not end"
                                           : "the guest agent did not answer");
    return 0;
}

int sb_agent_rest(sb_agent *agent, int fd, uint64_t duration_ns)
{
    return fd_await(agent, fd, POLLIN, duration_ns);
}

static int bytes_send(sb_agent *agent, const char *data, size_t length)
{
    while (length > 0) {
        SB_TRY(fd_await(agent, agent->fd, POLLOUT, WATCH_NS));
        ssize_t sent = send(agent->fd, data, length, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            return fail_hangup(agent);
        data += sent > 0 ? sent : 0;
        length -= sent > 0 ? (size_t)sent : 0;
    }
    return 0;
}

/* Takes `arguments` over. */
static int request_send(sb_agent *agent, const char *command, json_t *arguments)
{
    json_auto_t *request = json_pack("{ss so}", "execute", command, "arguments", arguments);
    SB_AUTO_FREE char *text = request ? json_dumps(request, JSON_COMPACT) : NULL;
    return text ? bytes_send(agent, text, strlen(text)) : sb_fail_memory(agent->task->error);
}

/* It may add nothing. */
static int input_extend(sb_agent *agent)
{
    SB_TRY(fd_await(agent, agent->fd, POLLIN, WATCH_NS));
    uint8_t *room = sb_buffer_reserve(&agent->input, READ_BYTES);
    if (!room)
        return sb_fail_memory(agent->task->error);
    ssize_t length = recv(agent->fd, room, READ_BYTES, MSG_DONTWAIT);
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        return fail_hangup(agent);
    agent->input.length += length > 0 ? (size_t)length : 0;
    return 0;
}

static void input_drop(sb_buffer *input, size_t length)
{
    input->length -= length;
    if (input->length > 0)
        memmove(input->data, input->data + length, input->length);
}

/* Returns the offset of the first such byte from `first` on, or else the input's length. */
static size_t input_find(const sb_buffer *input, size_t first, int byte)
{
    const uint8_t *found =
        first < input->length ? memchr(input->data + first, byte, input->length - first) : NULL;
    return found ? (size_t)(found - input->data) : input->length;
}

/* `*reply` is NULL if the line is no JSON. */
static int line_receive(sb_agent *agent, json_t **reply)
{
    sb_buffer *input = &agent->input;
    size_t end = 0;
    for (uint64_t start_ns = sb_now_ns(); (end = input_find(input, end, '\n')) == input->length;) {
        if (sb_now_ns() - start_ns > REPLY_NS)
            return sb_fail(agent->task->error, -ECONNRESET,
                           "the guest agent has stopped answering; the guest may have rebooted, or "
                           "been paused or rewound");
        if (end > REPLY_BYTES_MAX)
            return sb_fail(agent->task->error, -EPROTO,
                           "the guest agent's answer is longer than any that was asked for");
        SB_TRY(input_extend(agent));
    }
    *reply = json_loadb((const char *)input->data, end, 0, NULL);
    input_drop(input, end + 1);
    return 0;
}

/* Leaves `has_answered` false if the answer has not begun by `until_ns`. */
static int sync_await(sb_agent *agent, json_int_t id, uint64_t until_ns)
{
    while (!agent->has_answered && sb_now_ns() < until_ns) {
        input_drop(&agent->input, input_find(&agent->input, 0, DELIMITER));
        if (agent->input.length == 0) {
            SB_TRY(input_extend(agent));
            continue;
        }
        json_auto_t *reply = NULL;
        input_drop(&agent->input, 1);
        SB_TRY(line_receive(agent, &reply));
        agent->has_answered = json_integer_value(json_object_get(reply, "return")) == id;
    }
    return 0;
}

/* A guest drops what was sent to it while its agent starts, so this asks again now and then. */
int sb_agent_sync(sb_agent *agent)
{
    agent->has_answered = false;
    for (uint64_t patience_ns = RESYNC_NS; !agent->has_answered; patience_ns *= 2) {
        json_int_t id = (json_int_t)(sb_random_id() >> 2 | 1);
        SB_TRY(bytes_send(agent, (const char[]){(char)DELIMITER}, 1));
        SB_TRY(request_send(agent, "guest-sync-delimited", json_pack("{sI}", "id", id)));
        SB_TRY(sync_await(agent, id, sb_now_ns() + patience_ns));
    }
    return 0;
}

static int fail_refusal(const sb_agent *agent, const char *cause)
{
    char text[200] = "";
    for (size_t i = 0; cause[i] && i + 1 < sizeof(text); i++)
        text[i] = (char)(cause[i] >= ' ' && cause[i] <= '~' ? cause[i] : '?');
    return sb_fail(agent->task->error, -EPROTO, "the guest agent refuses: %s", text);
}

/* Takes `arguments` over. `*answer` is an object, and the caller's. */
static int call(sb_agent *agent, const char *command, json_t *arguments, json_t **answer)
{
    json_auto_t *reply = NULL;
    SB_TRY(request_send(agent, command, arguments));
    SB_TRY(line_receive(agent, &reply));
    const char *cause = json_string_value(json_object_get(json_object_get(reply, "error"), "desc"));
    if (cause)
        return fail_refusal(agent, cause);
    *answer = json_incref(json_object_get(reply, "return"));
    return json_is_object(*answer) ? 0 : fail_nonsense(agent);
}

static json_t *data_encode(sb_bytes data)
{
    size_t length = BASE64_ENCODE_RAW_LENGTH(data.length);
    SB_AUTO_FREE char *text = malloc(length);
    if (text)
        base64_encode_raw(text, data.length, data.data);
    return text ? json_stringn_nocheck(text, length) : NULL;
}

static int data_decode(const sb_agent *agent, const char *text, sb_buffer *data)
{
    size_t length = BASE64_DECODE_LENGTH(strlen(text));
    uint8_t *room = sb_buffer_reserve(data, length + 1);
    if (!room)
        return sb_fail_memory(agent->task->error);
    struct base64_decode_ctx context;
    base64_decode_init(&context);
    if (!base64_decode_update(&context, &length, room, strlen(text), text) ||
        !base64_decode_final(&context))
        return fail_nonsense(agent);
    data->length += length;
    return 0;
}

int sb_agent_spawn(sb_agent *agent, json_t *argv, sb_bytes input, bool captures, json_int_t *pid)
{
    json_t *path = json_incref(json_array_get(argv, 0));
    json_array_remove(argv, 0);
    json_t *arguments =
        json_pack("{so so sb}", "path", path, "arg", argv, "capture-output", captures);
    if (input.length > 0 && json_object_set_new(arguments, "input-data", data_encode(input)) != 0)
        json_decref(SB_STEAL(arguments));
    json_auto_t *answer = NULL;
    SB_TRY(call(agent, "guest-exec", arguments, &answer));
    *pid = json_integer_value(json_object_get(answer, "pid"));
    return *pid > 0 ? 0 : fail_nonsense(agent);
}

int sb_agent_poll(sb_agent *agent, json_int_t pid, sb_guest_exit *result)
{
    json_auto_t *answer = NULL;
    SB_TRY(call(agent, "guest-exec-status", json_pack("{sI}", "pid", pid), &answer));
    int has_exited, is_truncated = false;
    json_int_t code = -1, signal = -1;
    const char *output = "";
    if (json_unpack(answer, "{sb s?I s?I s?s s?b}", "exited", &has_exited, "exitcode", &code,
                    "signal", &signal, "out-data", &output, "out-truncated", &is_truncated) != 0)
        return fail_nonsense(agent);
    result->has_exited = has_exited;
    if (!has_exited)
        return 0;
    if (signal > 0 && signal < SIGNALLED)
        code = SIGNALLED + signal;
    if (is_truncated || code < 0 || code > UINT8_MAX)
        return fail_nonsense(agent);
    result->status = (int)code;
    return data_decode(agent, output, &result->output);
}
