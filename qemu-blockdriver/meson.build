# SPDX-License-Identifier: GPL-2.0-or-later

# This folder is sbckpt/ on the include path, ahead of libsbckpt's own, so no
# header here may have the name of one of the library's.

if have_block
  libsbckpt = dependency('sbckpt')

  block_ss.add(libsbckpt, files(
    'driver.c',
    'driver-io.c',
    'driver-options.c',
    'stores.c',
  ))

  system_ss.add(libsbckpt, files(
    'capture.c',
    'commands.c',
    'drives.c',
    'dump.c',
    'group-start.c',
    'incoming.c',
    'machine.c',
    'machine-board.c',
    'machine-check.c',
    'machine-cpu.c',
    'machine-devices.c',
    'machine-drives.c',
    'machine-files.c',
    'machine-job.c',
    'machine-properties.c',
    'main-thread.c',
    'net-hold.c',
    'object.c',
    'outgoing.c',
    'pause.c',
    'plugin-report.c',
    'producer-life.c',
    'replay-compare.c',
    'replay-console.c',
    'replay-devices.c',
    'replay-drives.c',
    'replay-log.c',
    'replay-play.c',
    'replay-record.c',
    'replay-report.c',
    'replay-watchdog.c',
    'state.c',
  ))

  system_ss.add(when: 'CONFIG_VIRTIO_SERIAL', if_true: files('guest-port.c'))

  specific_ss.add(when: 'CONFIG_SYSTEM_ONLY', if_true: [libsbckpt, files(
    'dirty-log.c',
    'guest-clocks.c',
    'ram.c',
    'use-log.c',
    'vcpu.c',
  )])
endif
