/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/cputlb.h"
#include "hw/i386/apic.h"
#include "hw/i386/apic_internal.h"
#include "qemu/seqlock.h"
#include "qemu/timer.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/vcpu.h"
#include "system/accel-ops.h"
#include "system/cpu-timers.h"
#include "system/cpu-timers-internal.h"
#include "system/cpus.h"
#include "system/tcg.h"

/* Each stays in place of a value that the checkpoint does not have. */
#define NOT_COUNTED (-1)
#define NOT_ADAPTED INT64_MIN

/* QEMU's vm_clock_warp_start while the vCPUs are not asleep. */
#define NOT_WARPING (-1)

#define TICKS_PER_NS_MAX 100

static QEMUTimer **const icount_timers[] = {
    &timers_state.icount_warp_timer,
    &timers_state.icount_rt_timer,
    &timers_state.icount_vm_timer,
};

/* A load under -icount, whose options may differ from the checkpoint's. */
static struct {
    bool is_under_way;
    bool was_counted;
    int64_t guest_time_ns;
    double ticks_per_ns;        /* of the checkpoint's time stamp counter */
    int16_t shift;              /* this machine's */
    QEMUTimer stand_in;         /* for the timers that this machine lacks */
} load;

void sbqemu_vcpu_forget_translations(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        tlb_flush(cpu);
    }
}

void sbqemu_vcpu_will_load(int64_t guest_time_ns)
{
    /* Or the time stamp counter could not go back. */
    timers_state.cpu_ticks_prev = 0;
    if (!icount_enabled()) {
        return;
    }
    load.is_under_way = true;
    load.guest_time_ns = guest_time_ns;
    load.shift = timers_state.icount_time_shift;
    timers_state.qemu_icount = NOT_COUNTED;
    timers_state.qemu_icount_bias = guest_time_ns;
    timers_state.last_delta = NOT_ADAPTED;
    /* A fixed shift leaves it 0: all the time so far would count as sleep. */
    timers_state.vm_clock_warp_start = NOT_WARPING;

    /* It is gone again before the main loop could run it. */
    timer_init_ns(&load.stand_in, QEMU_CLOCK_VIRTUAL_RT, NULL, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(icount_timers); i++) {
        *icount_timers[i] = *icount_timers[i] ?: &load.stand_in;
    }
}

static void stand_in_remove(void)
{
    timer_del(&load.stand_in);
    for (size_t i = 0; i < ARRAY_SIZE(icount_timers); i++) {
        if (*icount_timers[i] == &load.stand_in) {
            *icount_timers[i] = NULL;
        }
    }
}

/* shift=auto steers the virtual clock towards real time, so make them agree. */
static void adaptation_begin(void)
{
    timers_state.cpu_clock_offset = load.guest_time_ns;
    timers_state.vm_clock_warp_start = NOT_WARPING;
    timer_del(timers_state.icount_warp_timer);
}

int sbqemu_timers_loaded(void *opaque, int version_id)
{
    if (!load.is_under_way) {
        return 0;
    }
    load.was_counted = timers_state.qemu_icount != NOT_COUNTED;
    if (!load.was_counted) {
        timers_state.qemu_icount = 0;
    }
    if (icount_enabled() == ICOUNT_PRECISE) {
        timers_state.icount_time_shift = load.shift;
    }
    if (timers_state.last_delta == NOT_ADAPTED) {
        timers_state.last_delta = 0;
        if (icount_enabled() == ICOUNT_ADAPTATIVE) {
            adaptation_begin();
        }
    }
    timers_state.qemu_icount_bias += load.guest_time_ns - icount_get();
    return 0;
}

/* KVM may stop between taking an interrupt from the APIC and delivering it. */
static void interrupts_take_over(X86CPU *cpu)
{
    APICCommonState *apic = APIC_COMMON(cpu->apic_state);
    int vector = cpu->env.interrupt_injected;

    if (!apic) {
        return;
    }
    if (vector >= 0 && vector <= UINT8_MAX && test_bit32(vector, apic->isr)) {
        clear_bit32(vector, apic->isr);
        set_bit32(vector, apic->irr);
    }
    cpu->env.interrupt_injected = -1;
    apic_poll_irq(cpu->apic_state);
}

/* Only KVM fills env.tsc.  TCG has one counter for the whole machine. */
static void kvm_take_over(void)
{
    CPUState *cs;

    if (!tcg_enabled() || !X86_CPU(first_cpu)->env.tsc) {
        return;
    }
    timers_state.cpu_ticks_offset = 0;
    CPU_FOREACH(cs) {
        X86CPU *cpu = X86_CPU(cs);

        timers_state.cpu_ticks_offset = MAX(timers_state.cpu_ticks_offset,
                                            (int64_t)cpu->env.tsc);
        cpu->env.tsc = 0;
        interrupts_take_over(cpu);
    }
}

void sbqemu_vcpu_loaded(void)
{
    const CPUX86State *first = &X86_CPU(first_cpu)->env;
    int64_t kvm_khz = first->tsc ? first->tsc_khz : 0;
    CPUState *cs;

    kvm_take_over();
    if (!load.is_under_way) {
        return;
    }
    load.is_under_way = false;
    stand_in_remove();
    /* Under icount, the time stamp counter is the virtual clock. */
    if (!load.was_counted) {
        load.ticks_per_ns = kvm_khz ? kvm_khz / 1e6 :
            (double)timers_state.cpu_ticks_offset / MAX(1, load.guest_time_ns);
        CPU_FOREACH(cs) {
            X86_CPU(cs)->env.tsc_offset += timers_state.cpu_ticks_offset -
                                           load.guest_time_ns;
        }
    }
}

bool sbqemu_vcpu_was_counted(void)
{
    return load.was_counted;
}

static int64_t ticks_at_recorded_rate(void)
{
    return load.guest_time_ns +
           (int64_t)((icount_get() - load.guest_time_ns) * load.ticks_per_ns);
}

/* A guest that has not run has measured no rate. */
void sbqemu_vcpu_keep_tsc_rate(void)
{
    if (load.ticks_per_ns > 0 && load.ticks_per_ns < TICKS_PER_NS_MAX) {
        ((AccelOpsClass *)cpus_get_accel())->get_elapsed_ticks =
            ticks_at_recorded_rate;
    }
}
