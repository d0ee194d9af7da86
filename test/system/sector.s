# SPDX-License-Identifier: LGPL-2.1-or-later
# A guest that is one boot sector, for tests that have no time to boot Linux. It prints a greeting.
# Then, 200 times a second, it sweeps 64 KiB of RAM, echoes what was typed, and writes that and a
# counter to its disk. A "q" powers it off.

        .code16
        .set SERIAL, 0x3f8
        .set SERIAL_STATUS, SERIAL + 5
        .set ACPI_CONTROL, 0x604
        .set COUNTER, 0x8000
        .set TYPED, 0x8002

        .globl _start
_start: xor %ax, %ax
        mov %ax, %ds
        mov %ax, %es
        mov $0x2000, %ax
        mov %ax, %fs
        mov $0x34, %al          # the timer's rate
        out %al, $0x43
        mov $5966, %ax
        out %al, $0x40
        mov %ah, %al
        out %al, $0x40
        mov $greeting, %si
        mov $tick - greeting, %cx
        mov $SERIAL, %dx
        rep outsb
        jmp tick

greeting:
        .ascii "</pre><script>alert('guest')</script>\033]0;title\007\n"

tick:   sti
        hlt
        xor %bx, %bx
sweep:  incw %fs:(%bx)
        add $64, %bx
        jnz sweep

        mov $SERIAL_STATUS, %dx
        in %dx, %al
        test $1, %al
        jz write
        mov $SERIAL, %dx
        in %dx, %al
        out %al, %dx
        add %al, TYPED
        cmp $'q', %al
        je off

write:  incw COUNTER
        testw $3, COUNTER
        jnz tick
        mov $0x0301, %ax        # one sector, the second, of the first disk
        mov $COUNTER, %bx
        mov $2, %cx
        mov $0x80, %dx
        int $0x13
        jmp tick

off:    mov $0x2000, %ax
        mov $ACPI_CONTROL, %dx
        out %ax, %dx
        jmp tick

        .org 510
        .word 0xaa55
