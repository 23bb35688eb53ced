# Written by `make completion`.
name: crdsafe
flags: [version]
commands:
- name: backup
  flags: [backup-dir, exclude, list, output, release, verbose]
- name: diff
  flags: [allow, backup-dir, crds, detailed-exitcode, exclude, fail-on, migrate, output, verbose]
- name: explain
  flags: [output, verbose]
- name: install
  flags: [allow, backup-dir, crds, exclude, fail-on, migrate, verbose]
- name: migrate
  flags: [allow, backup-dir, dry-run, output, rate, verbose, 'yes']
- name: protect
  flags: [backup-dir, dry-run, exclude, output, release, verbose, 'yes']
- name: restore
  flags: [allow, backup-dir, dry-run, exclude, fail-on, migrate, output, overwrite, rate, revive, verbose, 'yes']
- name: rollback
  flags: [allow, backup-dir, exclude, fail-on, migrate, verbose]
- name: status
  flags: [all-contexts, exclude, output, verbose]
- name: uninstall
  flags: [allow, backup-dir, exclude, fail-on, keep-crds, verbose]
- name: unstick
  flags: [all-namespaces, allow, backup-dir, dry-run, finalizer, min-age, output, release, timeout, verbose, 'yes']
- name: upgrade
  flags: [allow, backup-dir, crds, exclude, fail-on, migrate, verbose]
