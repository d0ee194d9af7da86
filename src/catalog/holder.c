/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Describes this process as a holder, and judges others. A holder whose pid this process can see is
 * known to be dead as soon as it exits. Any other must be watched until it has been silent for long
 * enough.
 */
#include "catalog/holder.h"

#include <signal.h>
#include <sys/stat.h>

#include "util/file.h"

#define DURATION_NS_MIN SB_BEATS /* a beat of no length would never add up to a silence */
#define DURATION_NS_MAX (3600 * SB_SECOND)

/* Identifies this boot and this pid namespace, within which pids can be compared. 0 if unknown. */
static uint64_t pid_space(void)
{
    char boot[64];
    struct stat space;
    if (!sb_file_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof(boot)) ||
        stat("/proc/self/ns/pid", &space) < 0)
        return 0;
    return sb_checksum(boot, strlen(boot), space.st_ino);
}

typedef struct process {
    char state;
    uint64_t start_ticks; /* 0 if it cannot be told */
} process;

static process process_look(uint32_t pid)
{
    char path[32], text[1024];
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/stat", pid);
    /* The command's name may hold anything. The state is field 3, and the start time field 22. */
    const char *field = sb_file_read_text(path, text, sizeof(text)) ? strrchr(text, ')') : NULL;
    if (!field || !field[1])
        return (process){0};
    process found = {.state = field[2]};
    for (unsigned i = 2; field && i < 22; i++)
        field = strchr(field + 1, ' ');
    found.start_ticks = field ? strtoull(field, NULL, 10) : 0;
    return found;
}

static bool holder_is_local(const sb_holder *holder)
{
    return holder->pid != 0 && holder->pid <= INT32_MAX && holder->pid_space != 0 &&
           holder->pid_space == pid_space();
}

static bool holder_has_exited(const sb_holder *holder)
{
    if (!holder_is_local(holder))
        return false;
    if (kill((pid_t)holder->pid, 0) < 0 && errno == ESRCH)
        return true;
    process now = process_look(holder->pid);
    return now.state == 'Z' ||
           (now.start_ticks && holder->start_ticks && now.start_ticks != holder->start_ticks);
}

bool sb_holder_looks_fresh(const sb_holder *holder)
{
    int64_t now_ns = sb_wall_ns(), duration_ns = (int64_t)holder->duration_ns;
    return holder->beat_time_ns > now_ns - duration_ns &&
           holder->beat_time_ns < now_ns + duration_ns;
}

bool sb_holder_looks_alive(const sb_holder *holder)
{
    return holder_is_local(holder) ? !holder_has_exited(holder) : sb_holder_looks_fresh(holder);
}

sb_holder sb_holder_new(uint64_t duration_ns)
{
    sb_holder holder = {.id = sb_random_id(),
                        .pid_space = pid_space(),
                        .pid = (uint32_t)getpid(),
                        .duration_ns = duration_ns};
    holder.start_ticks = process_look(holder.pid).start_ticks;

    /* Not getpwuid(), which may wait for a directory server. */
    char host[65] = "", uid[16];
    gethostname(host, sizeof(host) - 1);
    snprintf(uid, sizeof(uid), "uid%u", getuid());
    const char *user = getenv("USER");
    snprintf(holder.name, sizeof(holder.name), "%.32s@%s, pid %" PRIu32, user && *user ? user : uid,
             host, holder.pid);
    sb_holder_beat(&holder);
    holder.since_ns = holder.beat_time_ns;
    return holder;
}

void sb_holder_beat(sb_holder *holder)
{
    holder->beat++;
    holder->beat_time_ns = sb_wall_ns();
}

Pb__Holder *sb_holder_to_message(const sb_holder *holder, Pb__Holder *storage)
{
    pb__holder__init(storage);
    storage->id = holder->id;
    storage->name = (char *)holder->name;
    storage->pid_space = holder->pid_space;
    storage->pid = holder->pid;
    storage->start_ticks = holder->start_ticks;
    storage->beat = holder->beat;
    storage->beat_time_ns = holder->beat_time_ns;
    storage->since_ns = holder->since_ns;
    storage->duration_ns = holder->duration_ns;
    return holder->id ? storage : NULL;
}

sb_holder sb_holder_from_message(const Pb__Holder *message)
{
    if (!message)
        return (sb_holder){0};
    sb_holder holder = {.id = message->id,
                        .pid_space = message->pid_space,
                        .start_ticks = message->start_ticks,
                        .pid = message->pid,
                        .beat = message->beat,
                        .duration_ns =
                            sb_min(sb_max(message->duration_ns, DURATION_NS_MIN), DURATION_NS_MAX),
                        .beat_time_ns = message->beat_time_ns,
                        .since_ns = message->since_ns};
    for (size_t i = 0; i + 1 < sizeof(holder.name) && message->name[i]; i++) {
        char c = message->name[i];
        holder.name[i] = (char)(c >= ' ' && c <= '~' ? c : '?');
    }
    return holder;
}

sb_life sb_watchdog_look(sb_watchdog *watchdog, const sb_holder *holder)
{
    if (holder_has_exited(holder))
        return SB_LIFE_DEAD;

    uint64_t now_ns = sb_now_ns(), beat_ns = holder->duration_ns / SB_BEATS;
    if (watchdog->id != holder->id || watchdog->beat != holder->beat) {
        bool first = watchdog->id == 0;
        *watchdog = (sb_watchdog){holder->id, holder->beat, now_ns, 0};
        return first ? SB_LIFE_UNKNOWN : SB_LIFE_ALIVE;
    }

    /* A long gap means that the watcher or the store stalled, which says nothing of the holder. */
    watchdog->silent_ns += sb_min(now_ns - watchdog->looked_ns, beat_ns);
    watchdog->looked_ns = now_ns;
    /* If the wall clock says that it is long overdue, a few missed beats are proof enough. */
    bool overdue = holder->beat_time_ns < sb_wall_ns() - 2 * (int64_t)holder->duration_ns;
    return watchdog->silent_ns >= (overdue ? SB_BEATS_MISSED_MIN * beat_ns : holder->duration_ns)
               ? SB_LIFE_DEAD
               : SB_LIFE_UNKNOWN;
}

uint64_t sb_watchdog_period_ns(const sb_holder *holder)
{
    uint64_t longest_ns = 250 * SB_MILLISECOND;
    if (holder->id == 0)
        return longest_ns;
    return sb_min(sb_max(holder->duration_ns / SB_BEATS / 2, SB_MILLISECOND), longest_ns);
}
