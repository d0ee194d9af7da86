/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each input is what a guest's agent answers to a spawn, and then to polls. */
#include <sys/socket.h>

#include "fuzz.h"
#include "machine/exec/agent.h"

static void answers_take(sb_agent *agent)
{
    json_int_t pid = 0;
    int result = sb_agent_spawn(agent, json_pack("[s]", "true"), (sb_bytes){0}, true, &pid);
    assert(result != 0 || pid > 0);
    for (unsigned i = 0; i < 8 && result == 0; i++) {
        sb_guest_exit end = {0};
        result = sb_agent_poll(agent, pid, &end);
        assert(end.status >= 0 && end.status <= UINT8_MAX);
        sb_buffer_free(&end.output);
    }
    for (const char *at = agent->task->error->message; result != 0 && *at; at++)
        assert(*at >= ' ' && *at <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        abort();
    send(sockets[1], data, length, MSG_DONTWAIT);
    shutdown(sockets[1], SHUT_WR);
    sb_agent agent = {sockets[0], &(sb_task){.error = &(sbckpt_error){0}}, UINT64_MAX};
    answers_take(&agent);
    sb_agent_close(&agent);
    close(sockets[1]);
    return 0;
}

void fuzz_make_seeds(void)
{
    static const char seed[] =
        "{\"return\": {\"pid\": 7}}\n{\"return\": {\"exited\": false}}\n"
        "{\"return\": {\"exited\": true, \"exitcode\": 1, \"out-data\": \"aGk=\"}}\n"
        "{\"return\": {\"exited\": true, \"signal\": 9, \"out-truncated\": false}}\n"
        "{\"error\": {\"desc\": \"no\\u001b\"}}\n";
    fuzz_seed((sb_bytes){(const uint8_t *)seed, sizeof(seed) - 1});
}
