from kubectl_crdsafe.crds.migrate import MigrateObjects
from kubectl_crdsafe.features.restore.planner import restore_steps
from kubectl_crdsafe.features.restore.saved import BackupComparison, RestoreOptions
from kubectl_crdsafe.kube.crd import Crd
from tests.support.builders import crd


def test_migrating_back_keeps_to_the_rate_of_the_restore():
    migration = MigrateObjects(Crd(crd()), ("v2",))

    [step] = restore_steps([migration], None, BackupComparison(), RestoreOptions(migrate=True, rate=5))

    assert step == MigrateObjects(migration.crd, ("v2",), rate=5)
