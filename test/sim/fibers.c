/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "fibers.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#define FIBERS_MAX 1024
#define STACK_BYTES (256 * SB_KIB)
#define START_NS (1000 * SB_SECOND)
#define EPOCH_NS (INT64_C(1700000000) * (int64_t)SB_SECOND)
#define LIMIT_NS (START_NS + 7200 * SB_SECOND)
#define NEVER UINT64_MAX

typedef struct fiber {
    ucontext_t context;
    void *stack;
    process *owner;
    void *(*run)(void *);
    void *opaque;
    const void *awaited; /* a mutex, a condition, a fiber, or NULL */
    uint64_t wake_ns;
    bool is_done;
} fiber;

static fiber *fibers[FIBERS_MAX], *current;
static size_t fiber_count;
static void *spare_stacks[FIBERS_MAX];
static size_t spare_count;
static uint64_t first_seed, state, now_ns = START_NS;
static bool is_atomic, is_tracing;

static uint64_t random_next(void)
{
    uint64_t mixed = state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

uint64_t sim_below(uint64_t limit)
{
    return random_next() % limit;
}

bool sim_one_in(uint64_t odds)
{
    return odds != 0 && sim_below(odds) == 0;
}

process *sim_self(void)
{
    return current->owner;
}

__attribute__((format(printf, 1, 0))) static void line_print(const char *format, va_list arguments)
{
    vprintf(format, arguments);
    printf(" [%s %u, %.3f s]\n", current->owner->role, current->owner->number,
           (double)(now_ns - START_NS) / SB_SECOND);
    fflush(stdout);
}

void sim_trace(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (is_tracing)
        line_print(format, arguments);
    va_end(arguments);
}

void sim_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("schedule %" PRIu64 " fails: ", first_seed);
    line_print(format, arguments);
    va_end(arguments);
    _exit(1);
}

/* Any that can run, at random; if there is none, time passes. */
static fiber *fiber_choose(void)
{
    fiber *ready[FIBERS_MAX];
    size_t count = 0;
    uint64_t soonest_ns = NEVER;
    for (size_t i = 0; i < fiber_count; i++) {
        uint64_t at_ns =
            sb_max(sb_max(fibers[i]->wake_ns, fibers[i]->owner->suspended_until_ns), now_ns);
        if (at_ns < soonest_ns)
            count = 0;
        soonest_ns = sb_min(soonest_ns, at_ns);
        if (at_ns == soonest_ns)
            ready[count++] = fibers[i];
    }
    if (count == 0 || soonest_ns > LIMIT_NS)
        sim_fail("stuck");
    now_ns = soonest_ns;
    return ready[sim_below(count)];
}

/* Returns whether the wait ended by wake(). */
static bool await(const void *awaited, uint64_t wake_ns)
{
    fiber *self = current;
    self->awaited = awaited;
    self->wake_ns = wake_ns;
    current = fiber_choose();
    if (current != self)
        swapcontext(&self->context, &current->context);
    return SB_STEAL(self->awaited) == NULL;
}

static void wake(const void *awaited, size_t limit)
{
    for (size_t i = 0; i < fiber_count && limit > 0; i++) {
        if (fibers[i]->awaited == awaited) {
            fibers[i]->awaited = NULL;
            fibers[i]->wake_ns = 0;
            limit--;
        }
    }
}

static void fiber_main(void)
{
    fiber *self = current;
    self->run(self->opaque);
    self->is_done = true;
    wake(self, SIZE_MAX);
    size_t place = 0;
    while (fibers[place] != self)
        place++;
    fibers[place] = fibers[--fiber_count];
    spare_stacks[spare_count++] = self->stack;
    await(NULL, NEVER);
}

/* A schedule has a real process of its own, so nothing here needs to be freed. */
static fiber *fiber_new(process *owner, void *(*run)(void *), void *opaque)
{
    fiber *added = malloc(sizeof(*added));
    void *stack = spare_count ? spare_stacks[--spare_count]
                              : mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (!added || stack == MAP_FAILED || fiber_count == FIBERS_MAX)
        abort();
    *added = (fiber){.stack = stack, .owner = owner, .run = run, .opaque = opaque};
    fibers[fiber_count++] = added;
    getcontext(&added->context);
    fiber *made = fibers[fiber_count - 1];
    made->context.uc_stack = (stack_t){.ss_sp = made->stack, .ss_size = STACK_BYTES};
    makecontext(&made->context, fiber_main, 0);
    return made;
}

void sim_spawn(process *owner, void *(*run)(void *), void *opaque)
{
    fiber_new(owner, run, opaque);
}

void sim_run(uint64_t seed, void *(*main_run)(void *))
{
    static process judge = {"judge"};
    static fiber first = {.owner = &judge};
    first_seed = state = seed;
    state = random_next();
    is_tracing = getenv("SIM_TRACE") != NULL;
    current = fibers[fiber_count++] = &first;
    main_run(NULL);
}

void sim_sleep(uint64_t duration_ns)
{
    await(NULL, now_ns + duration_ns);
}

void sim_suspend(uint64_t duration_ns)
{
    sim_trace("suspended for %.1f s", (double)duration_ns / SB_SECOND);
    current->owner->suspended_until_ns = now_ns + duration_ns;
    await(NULL, 0);
}

/* Its stacks are not used again: a watch may still point into one. */
void sim_crash(void)
{
    sim_trace("crashes");
    for (size_t i = fiber_count; i-- > 0;)
        if (fibers[i]->owner == current->owner)
            fibers[i] = fibers[--fiber_count];
    current->owner->has_ended = true;
    await(NULL, NEVER);
}

bool sim_set_atomic(bool on)
{
    bool before = is_atomic;
    is_atomic = on;
    return before;
}

int STAND_IN(pthread_create, pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int sim_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                       void *opaque)
{
    (void)attributes;
    const fiber *made = fiber_new(current->owner, run, opaque);
    memcpy(thread, (const void *)&made, sizeof(void *));
    return 0;
}

int STAND_IN(pthread_join, pthread_t, void **);
int sim_pthread_join(pthread_t thread, void **result)
{
    (void)result;
    const fiber *other;
    memcpy((void *)&other, &thread, sizeof(void *));
    while (!other->is_done)
        await(other, NEVER);
    return 0;
}

int STAND_IN(pthread_setname_np, pthread_t, const char *);
int sim_pthread_setname_np(pthread_t thread, const char *name)
{
    (void)thread, (void)name;
    return 0;
}

/* A mutex's first byte says whether it is held, and its second whether any thread waits. */
int STAND_IN(pthread_mutex_lock, char *);
int sim_pthread_mutex_lock(char *mutex)
{
    if (!is_atomic && sim_one_in(16))
        await(NULL, 0);
    while (*mutex) {
        mutex[1] = 1;
        await(mutex, NEVER);
    }
    *mutex = 1;
    return 0;
}

int STAND_IN(pthread_mutex_unlock, char *);
int sim_pthread_mutex_unlock(char *mutex)
{
    if (mutex[1])
        wake(mutex, SIZE_MAX);
    mutex[0] = mutex[1] = 0;
    return 0;
}

static int condition_wait(const void *condition, char *mutex, uint64_t deadline_ns)
{
    sim_pthread_mutex_unlock(mutex);
    bool was_woken = await(condition, deadline_ns);
    sim_pthread_mutex_lock(mutex);
    return was_woken ? 0 : ETIMEDOUT;
}

int STAND_IN(pthread_cond_wait, const void *, char *);
int sim_pthread_cond_wait(const void *condition, char *mutex)
{
    return condition_wait(condition, mutex, NEVER);
}

int STAND_IN(pthread_cond_clockwait, const void *, char *, clockid_t, const struct timespec *);
int sim_pthread_cond_clockwait(const void *condition, char *mutex, clockid_t clock,
                               const struct timespec *deadline)
{
    (void)clock;
    return condition_wait(condition, mutex,
                          (uint64_t)deadline->tv_sec * SB_SECOND + (uint64_t)deadline->tv_nsec);
}

int STAND_IN(pthread_cond_signal, const void *);
int sim_pthread_cond_signal(const void *condition)
{
    wake(condition, 1);
    return 0;
}

int STAND_IN(pthread_cond_broadcast, const void *);
int sim_pthread_cond_broadcast(const void *condition)
{
    wake(condition, SIZE_MAX);
    return 0;
}

int STAND_IN(clock_gettime, clockid_t, struct timespec *);
int sim_clock_gettime(clockid_t clock, struct timespec *time)
{
    int64_t ns = (int64_t)now_ns;
    if (clock == CLOCK_REALTIME)
        ns += EPOCH_NS + current->owner->clock_error_ns;
    *time = (struct timespec){ns / (int64_t)SB_SECOND, ns % (int64_t)SB_SECOND};
    return 0;
}

ssize_t STAND_IN(getrandom, uint8_t *, size_t, unsigned);
ssize_t sim_getrandom(uint8_t *bytes, size_t length, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)random_next();
    return (ssize_t)length;
}

/* There are no files, and so no /proc: each process is as if on a machine of its own. */
int STAND_IN(open, const char *, int);
int sim_open(const char *path, int flags)
{
    (void)path, (void)flags;
    errno = ENOENT;
    return -1;
}
