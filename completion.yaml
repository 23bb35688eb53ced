# Written by `make completion`.
name: crdsafe
flags: [version]
commands:
- name: explain
  flags: [output, verbose]
