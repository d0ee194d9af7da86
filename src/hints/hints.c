/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Runs the hints of one restore. One thread, the syncer, exchanges the access trace with the store,
 * so that restores of the same checkpoint learn from each other. Two more, the fetchers, load the
 * trace's pages a little ahead of the guest, and the predicted pages when none of those is due.
 *
 * `store_lock` is taken before the other two locks, which are never held together.
 */
#include "hints/hints.h"

#include "hints/trace.h"
#include "reader/pages.h"

#define FETCHERS 2
/* Batches grow, since the first pages are urgent, and large ones share more frames. */
#define BATCH_STEPS_MIN 128
#define BATCH_STEPS_MAX 4096
/*
 * The trace is followed only so far ahead of the guest, so that a short run does not load all that
 * a long one needed.
 */
#define LOOKAHEAD_MS 2000
#define TIME_GRAIN_MS 8
/*
 * A restore that is alone stores its notes at each tick. Otherwise it exchanges them ever less
 * often, so that a thousand cost the one object little. Restores that start together have most to
 * learn from each other early on, so only then does one with nothing to add read the trace.
 */
#define TICK_NS (500 * SB_MILLISECOND)
#define EAGER_MS 30000
#define PERIOD_NS_MAX (20 * SB_SECOND)
/* Where others are adding to the trace too, it is rewritten only to add this part of it. */
#define CROWDED_GAIN_DIVISOR 16

typedef struct fetcher {
    sb_hints *hints;
    pthread_t thread;
    sb_step steps[BATCH_STEPS_MAX];
    uint8_t *buffer;
} fetcher;

struct sb_hints {
    sb_read_observer observer;
    sbckpt_snapshot *snapshot;
    sb_hint_fn *load_ram;
    void *opaque;
    uint64_t start_ns;
    pthread_t syncer;
    fetcher fetchers[FETCHERS];
    unsigned thread_count;
    sb_event stopped;
    atomic_bool is_stopping;

    pthread_mutex_t note_lock; /* held only briefly: faults take it */
    sb_trace notes;
    uint64_t waited_ns;

    pthread_mutex_t store_lock; /* held across the store's operations */
    uint64_t version;
    size_t stored_count; /* of the steps at that version */
    bool has_unsaved, is_read_only;
    unsigned overtaken; /* how many exchanges in a row have found that another stored the trace */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    sb_trace trace, predicted;
    size_t trace_next, predicted_next, fetched;
};

static uint64_t elapsed_ms(const sb_hints *hints)
{
    return (sb_now_ns() - hints->start_ns) / SB_MILLISECOND;
}

void sb_hints_note(sb_hints *hints, const sbckpt_volume *volume, const uint64_t *pages,
                   size_t count, uint64_t waited_ns)
{
    if (!hints || hints->is_stopping)
        return;
    SB_LOCKED(&hints->note_lock);
    /*
     * Time spent waiting is left out, since a guest that has these hints will get here that much
     * sooner.
     */
    hints->waited_ns += waited_ns;
    uint64_t time_ms = elapsed_ms(hints);
    time_ms -= sb_min(time_ms, hints->waited_ns / SB_MILLISECOND);
    sb_step step = {.time_ms = (uint32_t)sb_min(time_ms - time_ms % TIME_GRAIN_MS, UINT32_MAX),
                    .volume = (uint16_t)(volume - hints->snapshot->volumes),
                    .is_fetched = true};
    for (size_t i = 0; i < count; i++) {
        step.page = pages[i];
        sb_trace_add(&hints->notes, step);
    }
}

/* Returns whether the trace grew. */
static bool steps_add(sb_hints *hints, sb_trace *trace, size_t *next, const sb_trace *more)
{
    if (more->count == 0)
        return false;
    SB_LOCKED(&hints->lock);
    size_t before = trace->count;
    sb_trace_merge(trace, more);
    *next = 0;
    pthread_cond_broadcast(&hints->changed);
    return trace->count > before;
}

static bool trace_extend(sb_hints *hints, const sb_trace *more)
{
    return steps_add(hints, &hints->trace, &hints->trace_next, more);
}

static bool prediction_extend(void *opaque, const sb_trace *more)
{
    sb_hints *hints = opaque;
    steps_add(hints, &hints->predicted, &hints->predicted_next, more);
    return !hints->is_stopping;
}

static sb_trace notes_take(sb_hints *hints)
{
    SB_LOCKED(&hints->note_lock);
    sb_trace notes = hints->notes;
    hints->notes = (sb_trace){0};
    return notes;
}

static size_t trace_count(sb_hints *hints)
{
    SB_LOCKED(&hints->lock);
    return hints->trace.count;
}

static int trace_save(sb_hints *hints)
{
    /*
     * A checkpoint's trace goes when it is pruned, and a guest that runs on must not bring
     * it back.
     */
    const sb_root *root = &hints->snapshot->root;
    bool listed = hints->version != SB_VERSION_NONE;
    if (!listed)
        SB_TRY(sb_entry_is_listed(hints->snapshot->store, root->id, root->manifest, &listed, NULL));
    if (!listed)
        return 0;

    SB_AUTO_TRACE sb_trace copy = {0};
    pthread_mutex_lock(&hints->lock);
    for (size_t i = 0; i < hints->trace.count; i++)
        sb_trace_add(&copy, hints->trace.steps[i]);
    pthread_mutex_unlock(&hints->lock);
    SB_TRY(sb_trace_save(hints->snapshot, hints->version, &copy, NULL));
    hints->stored_count = copy.count;
    return 0;
}

/* Takes in the stored trace. A write of its own has a new version too, but no new steps. */
static int trace_refresh(sb_hints *hints)
{
    const sbckpt_snapshot *snapshot = hints->snapshot;
    SB_AUTO_TRACE sb_trace theirs = {0};
    uint64_t before = hints->version;
    SB_TRY(sb_trace_load(snapshot, snapshot->root.manifest, &hints->version, &theirs, NULL));
    hints->overtaken = theirs.count > hints->stored_count ? hints->overtaken + 1 : 0;
    if (hints->version != before)
        hints->stored_count = theirs.count;
    trace_extend(hints, &theirs);
    return 0;
}

/* The trace holds all that is stored, so what it has beyond that is this restore's own. */
static bool is_worth_saving(sb_hints *hints)
{
    size_t least = hints->overtaken > 1 ? hints->stored_count / CROWDED_GAIN_DIVISOR : 0;
    return hints->has_unsaved && trace_count(hints) > hints->stored_count + least;
}

/*
 * Takes in what others have stored, and stores what is new here. Returns true if another restore
 * replaced the trace first, so that it is worth trying again.
 */
static bool trace_exchange(sb_hints *hints, bool polls)
{
    SB_LOCKED(&hints->store_lock);
    SB_AUTO_TRACE sb_trace notes = notes_take(hints);
    if (!polls && notes.count == 0 && !is_worth_saving(hints))
        return false;
    hints->has_unsaved |= trace_extend(hints, &notes) && !hints->is_read_only;
    int result = trace_refresh(hints);
    if (result != 0 || !is_worth_saving(hints))
        return false;

    result = trace_save(hints);
    hints->is_read_only = result == -EPERM;
    hints->has_unsaved = result != 0 && !hints->is_read_only;
    return result == -ECANCELED || result == -EEXIST;
}

void sb_hints_save(sb_hints *hints)
{
    for (int tries = 0; hints && tries < 3 && trace_exchange(hints, false); tries++)
        continue;
}

/* Takes in the stored trace of the checkpoint, or else of a neighbour. */
static void trace_find(sb_hints *hints)
{
    SB_AUTO_TRACE sb_trace recorded = {0};
    SB_LOCKED(&hints->store_lock);
    sb_trace_find(hints->snapshot, &hints->version, &recorded, NULL);
    hints->stored_count = hints->version == SB_VERSION_NONE ? 0 : recorded.count;
    trace_extend(hints, &recorded);
}

static bool is_crowded(sb_hints *hints)
{
    SB_LOCKED(&hints->store_lock);
    return hints->overtaken > 1;
}

static void *syncer_run(void *opaque)
{
    sb_hints *hints = opaque;
    trace_find(hints);
    for (uint64_t period_ns = TICK_NS, due_ns = 0;;) {
        bool is_early = elapsed_ms(hints) < EAGER_MS;
        if (sb_event_wait(&hints->stopped, is_early ? TICK_NS : PERIOD_NS_MAX))
            return NULL;
        bool is_due = sb_now_ns() >= due_ns;
        if (is_due || !is_crowded(hints))
            trace_exchange(hints, is_due && is_early);
        if (is_due) {
            due_ns = sb_now_ns() + period_ns;
            period_ns = sb_min(2 * period_ns, PERIOD_NS_MAX);
        }
    }
}

static size_t steps_take(sb_trace *from, size_t *next, uint64_t until_ms, sb_step *steps,
                         size_t room)
{
    size_t count = 0;
    for (; count < room && *next < from->count && from->steps[*next].time_ms <= until_ms; ++*next) {
        if (!from->steps[*next].is_fetched)
            steps[count++] = from->steps[*next];
        from->steps[*next].is_fetched = true;
    }
    return count;
}

/* Waits for steps that are due, and returns how many it took. Returns 0 when it is time to stop. */
static size_t batch_take(sb_hints *hints, sb_step *steps)
{
    SB_LOCKED(&hints->lock);
    while (!hints->is_stopping) {
        size_t room = sb_min(sb_max(hints->fetched / 2, BATCH_STEPS_MIN), BATCH_STEPS_MAX);
        uint64_t until_ms = elapsed_ms(hints) * 5 / 4 + LOOKAHEAD_MS;
        size_t count = steps_take(&hints->trace, &hints->trace_next, until_ms, steps, room);
        if (count == 0)
            count = steps_take(&hints->predicted, &hints->predicted_next, until_ms, steps, room);
        hints->fetched += count;
        if (count > 0)
            return count;
        if (hints->trace_next < hints->trace.count ||
            hints->predicted_next < hints->predicted.count)
            sb_cond_wait_until(&hints->changed, &hints->lock, sb_now_ns() + TICK_NS / 2);
        else
            pthread_cond_wait(&hints->changed, &hints->lock);
    }
    return 0;
}

static void batch_fetch(fetcher *self, size_t step_count)
{
    sb_hints *hints = self->hints;
    const sb_step *step = self->steps, *end = step + step_count;
    sb_steps_sort_by_place(self->steps, step_count);
    while (step < end && !hints->is_stopping) {
        uint64_t pages[SB_HINT_PAGES];
        size_t count = 0;
        uint16_t index = step->volume;
        for (; step < end && step->volume == index && count < SB_HINT_PAGES; step++)
            pages[count++] = step->page;

        const sbckpt_volume *volume = &hints->snapshot->volumes[index];
        if (sb_has_prefix(volume->name, "ram/"))
            hints->load_ram(hints->opaque, volume, pages, count, self->buffer);
        else
            sb_volume_warm(volume, pages, count, NULL);
    }
}

static void *fetcher_run(void *opaque)
{
    fetcher *self = opaque;
    if (self == self->hints->fetchers) /* side by side with the syncer's search */
        sb_trace_predict(self->hints->snapshot, prediction_extend, self->hints, NULL);
    for (size_t count; (count = batch_take(self->hints, self->steps));)
        batch_fetch(self, count);
    return NULL;
}

/* With fewer threads than wanted, the hints are just slower. */
static void threads_start(sb_hints *hints)
{
    if (sb_thread_start(&hints->syncer, "sbckpt-hints", syncer_run, hints, NULL) != 0)
        return;
    for (hints->thread_count = 1; hints->thread_count <= FETCHERS; hints->thread_count++) {
        fetcher *next = &hints->fetchers[hints->thread_count - 1];
        next->hints = hints;
        next->buffer = aligned_alloc(SB_PAGE, SB_HINT_PAGES * SB_PAGE);
        if (!next->buffer ||
            sb_thread_start(&next->thread, "sbckpt-hinted", fetcher_run, next, NULL))
            return;
    }
}

bool sb_hints_are_off(void)
{
    const char *setting = getenv("SBCKPT_HINTS");
    static const char *const spellings[] = {"off", "no", "false", "0"};
    for (size_t i = 0; setting && i < SB_COUNT(spellings); i++)
        if (strcasecmp(setting, spellings[i]) == 0)
            return true;
    return false;
}

static void disk_read_note(sb_read_observer *observer, const sbckpt_volume *volume,
                           const uint64_t *pages, size_t count)
{
    sb_hints_note((sb_hints *)observer, volume, pages, count, 0);
}

/* They have stopped by now. */
static void hints_free(sb_read_observer *observer)
{
    sb_hints *hints = (sb_hints *)observer;
    for (size_t i = 0; i < FETCHERS; i++)
        free(hints->fetchers[i].buffer);
    sb_trace_free(&hints->notes);
    sb_trace_free(&hints->trace);
    sb_trace_free(&hints->predicted);
    free(hints);
}

sb_hints *sb_hints_start(sbckpt_snapshot *snapshot, sb_hint_fn *load_ram, void *opaque)
{
    sb_hints *hints = sb_hints_are_off() ? NULL : calloc(1, sizeof(*hints));
    if (!hints)
        return NULL;
    hints->observer = (sb_read_observer){disk_read_note, hints_free};
    hints->snapshot = snapshot;
    hints->load_ram = load_ram;
    hints->opaque = opaque;
    hints->start_ns = sb_now_ns();
    hints->stopped = SB_EVENT_INIT;
    pthread_mutex_init(&hints->note_lock, NULL);
    pthread_mutex_init(&hints->store_lock, NULL);
    pthread_mutex_init(&hints->lock, NULL);
    pthread_cond_init(&hints->changed, NULL);
    sb_read_observer *none = NULL;
    if (atomic_compare_exchange_strong(&snapshot->observer, &none, &hints->observer))
        threads_start(hints);
    else
        free(SB_STEAL(hints));
    return hints;
}

sb_hints *sb_hints_of(const sbckpt_snapshot *snapshot)
{
    return (sb_hints *)snapshot->observer;
}

void sb_hints_stop(sb_hints *hints)
{
    if (!hints)
        return;
    pthread_mutex_lock(&hints->lock);
    hints->is_stopping = true;
    pthread_cond_broadcast(&hints->changed);
    pthread_mutex_unlock(&hints->lock);
    sb_event_set(&hints->stopped);
    for (unsigned i = 0; i < hints->thread_count; i++)
        pthread_join(i == 0 ? hints->syncer : hints->fetchers[i - 1].thread, NULL);
    hints->thread_count = 0;
}
