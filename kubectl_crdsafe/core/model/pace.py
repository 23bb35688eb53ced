"""How fast objects are written unless `--rate` says otherwise. On its own, so that `--help` stays quick."""

OBJECTS_PER_SECOND = 200
