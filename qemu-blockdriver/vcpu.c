/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/cputlb.h"
#include "hw/i386/apic.h"
#include "hw/i386/apic_internal.h"
#include "qemu/seqlock.h"
#include "sbckpt/vcpu.h"
#include "system/cpu-timers.h"
#include "system/cpu-timers-internal.h"
#include "system/tcg.h"

/* Stays in place of the count if the checkpoint has none. */
#define NOT_COUNTED (-1)

void sbckpt_vcpu_forget_translations(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        tlb_flush(cpu);
    }
}

void sbckpt_vcpu_will_load(int64_t guest_time_ns)
{
    if (icount_enabled()) {
        timers_state.qemu_icount = NOT_COUNTED;
        timers_state.qemu_icount_bias = guest_time_ns;
    }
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

void sbckpt_vcpu_loaded(int64_t guest_time_ns)
{
    CPUState *cs;

    kvm_take_over();
    if (!icount_enabled()) {
        return;
    }
    /* Under icount, the time stamp counter is the virtual clock. */
    if (timers_state.qemu_icount == NOT_COUNTED) {
        timers_state.qemu_icount = 0;
        CPU_FOREACH(cs) {
            X86_CPU(cs)->env.tsc_offset += timers_state.cpu_ticks_offset -
                                           guest_time_ns;
        }
    }
    timers_state.qemu_icount_bias += guest_time_ns - icount_get();
}
