/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "disk/pool.h"

void sb_disk_pool_init(sb_disk_pool *pool)
{
    *pool = (sb_disk_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .has_work = PTHREAD_COND_INITIALIZER,
                           .is_quiet = PTHREAD_COND_INITIALIZER};
}

/* NULL once the pool stops. */
static sb_disk_job *job_next(sb_disk_pool *pool, bool finished_one)
{
    SB_LOCKED(&pool->lock);
    if (finished_one && --pool->unfinished == 0)
        pthread_cond_signal(&pool->is_quiet);
    while (!pool->first && !pool->stopping)
        pthread_cond_wait(&pool->has_work, &pool->lock);
    sb_disk_job *job = pool->first;
    if (job)
        pool->first = job->next;
    return job;
}

static void *thread_run(void *pool)
{
    for (sb_disk_job *job = job_next(pool, false); job; job = job_next(pool, true))
        job->run(job);
    return NULL;
}

int sb_disk_pool_submit(sb_disk_pool *pool, sb_disk_job *job, sbckpt_error *error)
{
    SB_LOCKED(&pool->lock);
    unsigned count = pool->thread_count;
    if (pool->unfinished >= count && count < SB_DISK_POOL_THREADS) {
        int result = sb_thread_start(&pool->threads[count], "sbckpt-disk", thread_run, pool, error);
        if (result == 0)
            pool->thread_count++;
        else if (count == 0)
            return result;
    }
    job->next = NULL;
    *(pool->first ? &pool->last->next : &pool->first) = job;
    pool->last = job;
    pool->unfinished++;
    pthread_cond_signal(&pool->has_work);
    return 0;
}

void sb_disk_pool_stop(sb_disk_pool *pool)
{
    {
        SB_LOCKED(&pool->lock);
        while (pool->unfinished > 0)
            pthread_cond_wait(&pool->is_quiet, &pool->lock);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->has_work);
    }
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
}
