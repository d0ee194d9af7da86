// SPDX-License-Identifier: LGPL-2.1-or-later
// Something for a debugger to find: SIGUSR1 has one instruction spoil a word, and SIGUSR2 has the
// program notice. It tells where those three are.
#include "workload.h"

#include <signal.h>
#include <stdio.h>

static volatile uint64_t word = 1;
static volatile sig_atomic_t order;

extern const char word_spoiler[];

static void order_take(int number)
{
    order = number;
}

__attribute__((noinline)) static void word_spoil(void)
{
    __asm__ volatile("word_spoiler: addq $0x100, %0" : "+m"(word));
    puts("word: spoiled");
}

__attribute__((noinline)) static void word_notice(void)
{
    printf("word: is %llx\n", (unsigned long long)word);
}

void word_run(void)
{
    signal(SIGUSR1, order_take);
    signal(SIGUSR2, order_take);
    printf("word: at %p, spoiler %p, notice %#llx\n", (volatile void *)&word,
           (const void *)word_spoiler, (unsigned long long)(uintptr_t)word_notice);
    for (;;) {
        int taken = __atomic_exchange_n(&order, 0, __ATOMIC_RELAXED);
        if (taken == SIGUSR1) {
            word_spoil();
        } else if (taken == SIGUSR2) {
            word_notice();
        }
    }
}
