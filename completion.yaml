# Written by `make completion`.
name: crdsafe
flags: [version]
commands:
- name: backup
  flags: [backup-dir, exclude, list, output, release, verbose]
- name: explain
  flags: [output, verbose]
- name: migrate
  flags: [backup-dir, dry-run, output, rate, verbose, 'yes']
