"""Stands in for either plugin with the plan's checks off: no finding blocks or explains anything."""

import sys
from pathlib import Path

if __name__ == "__main__":
    from kubectl_crdsafe.core.policy import Policy

    if Path(sys.argv[0]).name == "helm-crdsafe":
        from helm_plugin.main import main
    else:
        from kubectl_crdsafe.cli.main import main

    # The undo is the real one.
    if "restore" not in sys.argv:
        Policy.judge = lambda self, findings: ()
    main()
