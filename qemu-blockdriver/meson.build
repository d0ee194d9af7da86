# SPDX-License-Identifier: GPL-2.0-or-later

# This folder is sbckpt/ on the include path, ahead of libsbckpt's own, so no
# header here may have the name of one of the library's.

if have_block
  libsbckpt = dependency('sbckpt')

  block_ss.add(libsbckpt, files(
    'block/driver.c',
    'block/io.c',
    'block/node.c',
    'block/options.c',
    'block/view.c',
    'block/watch.c',
    'stores.c',
  ))

  system_ss.add(libsbckpt, files(
    'block/drives.c',
    'block/reading.c',
    'bytes.c',
    'capture/arrays.c',
    'capture/bookmark.c',
    'capture/commands.c',
    'capture/exit.c',
    'capture/first-checkpoint.c',
    'capture/group-start.c',
    'capture/handover.c',
    'capture/host.c',
    'capture/may-migrate.c',
    'capture/migration.c',
    'capture/object.c',
    'capture/outgoing.c',
    'capture/pause.c',
    'capture/producer.c',
    'capture/query.c',
    'capture/rewind.c',
    'capture/series-disks.c',
    'capture/state.c',
    'capture/unsaved.c',
    'debug/reverse.c',
    'debug/seek.c',
    'machine/accept.c',
    'machine/board.c',
    'machine/check.c',
    'machine/cpu.c',
    'machine/devices.c',
    'machine/drives.c',
    'machine/dump.c',
    'machine/external.c',
    'machine/files.c',
    'machine/generation.c',
    'machine/machine.c',
    'machine/media.c',
    'machine/net-hold.c',
    'machine/properties.c',
    'machine/replace.c',
    'machine/settle.c',
    'machine/tables.c',
    'machine/tpm.c',
    'main-thread.c',
    'replay/cards.c',
    'replay/compare.c',
    'replay/console.c',
    'replay/device-state.c',
    'replay/devices.c',
    'replay/drives.c',
    'replay/log.c',
    'replay/monitor.c',
    'replay/open.c',
    'replay/play.c',
    'replay/position.c',
    'replay/record.c',
    'replay/report.c',
    'replay/watchdog.c',
    'restore/incoming.c',
    'restore/job.c',
    'restore/join.c',
    'restore/lockstep.c',
    'restore/plugin-report.c',
    'restore/target.c',
    'supervisor.c',
  ))

  system_ss.add(when: 'CONFIG_VIRTIO_SERIAL',
                if_true: files('capture/guest-port.c'))

  specific_ss.add(when: 'CONFIG_SYSTEM_ONLY', if_true: [libsbckpt, files(
    'capture/rewind-host.c',
    'capture/use-log.c',
    'capture/whole.c',
    'machine/dirty-log.c',
    'machine/guest-clocks.c',
    'machine/ram.c',
    'machine/user-files.c',
    'machine/vcpu.c',
  )])
endif

if get_option('plugins')
  shared_module('blocks', files('plugins/blocks.c'),
                include_directories: '../include/qemu', dependencies: glib)
endif
