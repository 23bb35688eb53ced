# Written by `make completion`.
name: crdsafe
flags: [version]
commands:
- name: apply
  flags: [all-releases, allow, backup, backup-dir, chart, dry-run, exclude, expect-plan, fail-on, migrate, output,
    policy, release, rewrite, verbose, 'yes']
- name: backup
  flags: [allow, backup-dir, compare, dependents, dry-run, exclude, keep, list, older-than, output, prune, release,
    verbose, 'yes']
- name: convert
  flags: [allow, chart, exclude, from, from-version, plain-http, policy, repo, rewrite, set, set-file, set-json,
    set-literal, set-string, values, version, write]
- name: diff
  flags: [allow, backup, backup-dir, crds, detailed-exitcode, exclude, expect-plan, fail-on, migrate, output, policy,
    rewrite, verbose]
- name: explain
  flags: [output, verbose]
- name: guard
  flags: []
  commands:
  - name: allow
    flags: [allow, backup-dir, dry-run, output, verbose, 'yes']
  - name: 'off'
    flags: [backup-dir, dry-run, output, verbose, 'yes']
  - name: 'on'
    flags: [backup-dir, dry-run, exclude, output, verbose, warn, 'yes']
  - name: print
    flags: [exclude, warn]
  - name: status
    flags: [output, verbose]
- name: install
  flags: [allow, backup, backup-dir, crds, exclude, expect-plan, fail-on, migrate, policy, rewrite, verbose]
- name: migrate
  flags: [all, allow, always, backup-dir, dry-run, exclude, output, policy, rate, release, verbose, 'yes']
- name: move
  flags: [allow, backup-dir, chart, delete-source, dry-run, exclude, fail-on, output, plain-http, policy, rate,
    release, repo, rewrite, set, set-file, set-json, set-literal, set-string, values, verbose, version, 'yes']
- name: outdated
  flags: [all-contexts, allow, exclude, fail-on, objects, output, plain-http, policy, release, source, verbose]
- name: protect
  flags: [backup-dir, dry-run, exclude, output, release, verbose, 'yes']
- name: repair
  flags: [allow, away-from, backup-dir, dry-run, mark-failed, output, revision, verbose, 'yes']
- name: restore
  flags: [allow, backup, backup-dir, dry-run, exclude, fail-on, into, migrate, no-hooks, output, overwrite, policy,
    rate, revive, rewrite, rollback, verbose, 'yes']
- name: rollback
  flags: [allow, backup, backup-dir, exclude, expect-plan, fail-on, migrate, policy, rewrite, verbose]
- name: status
  flags: [all-contexts, allow, chart, check-objects, exclude, fail-on, output, policy, release, verbose]
- name: uninstall
  flags: [allow, backup, backup-dir, exclude, expect-plan, fail-on, keep-crds, policy, verbose]
- name: unstick
  flags: [all-namespaces, allow, backup-dir, dry-run, finalizer, min-age, output, release, timeout, verbose, 'yes']
- name: upgrade
  flags: [allow, backup, backup-dir, crds, exclude, expect-plan, fail-on, follow-route, migrate, policy, rewrite,
    verbose]
- name: version
  flags: []
