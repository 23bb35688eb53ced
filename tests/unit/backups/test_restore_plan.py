from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.restore import RestoreOptions, Survey
from kubectl_crdsafe.model.steps import MigrateObjects
from kubectl_crdsafe.plan.restore import restore_steps
from tests.support.builders import crd


def test_migrating_back_keeps_to_the_rate_of_the_restore():
    migration = MigrateObjects(Crd(crd()), ("v2",))

    [step] = restore_steps([migration], None, Survey(), RestoreOptions(migrate=True, rate=5))

    assert step == MigrateObjects(migration.crd, ("v2",), rate=5)
