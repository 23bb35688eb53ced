"""Generated release histories, played on a real control plane and judged by the cluster alone.

crdsafe is known only by its command lines and its output. Only `unchecked` imports it, in its own process.

Three histories in five are three to five Helm commands on a chart that keeps changing (`generate`). Its CRDs
move among `crds/`, templates, hooks, Lists and subcharts, behind conditions on values, `lookup` and
capabilities. Versions, fields, Namespaces and owners come and go, and some revisions fail. The others follow
a plot on a plain chart (`plots`), and half of those end with the printed undo.

Every history has the real garbage collector. Some also have a controller that writes whole objects back,
busy users, a conversion webhook that is faithful, lossy or slow, hook Jobs, or finalizers. No pod runs:
threads play the controller and the Jobs, and empty a deleted Namespace. Users pause during an undo, and
nobody else writes through a lossy webhook. `judge` says what must hold after each command.

A seed fixes the commands and the company but not their timing, so a race may take several replays:

    .venv/bin/python -m tests.support.histories --histories 1 --seed 17 --output
"""
