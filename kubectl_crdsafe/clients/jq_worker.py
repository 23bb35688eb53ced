"""Runs one jq program in a process of its own, since nothing can interrupt jq from within.

It reads the programs, then one object to a line, and answers each line with `{"ok": …}` or `{"error": …}`.
"""

import faulthandler
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

_MAX_MEMORY = 2 << 30
# `import` and `include` are only valid at the very start, so whatever precedes a program rules them out.
_WITHOUT_ACCESS = 'def env: error("there is no environment"); def modulemeta: error("there are no modules"); '


def main(seconds: str) -> None:
    # jq would load ~/.jq.
    os.environ.clear()
    os.environ["HOME"] = os.devnull
    _limit_memory()
    program = None
    for line in sys.stdin.buffer:
        # This timer needs no Python thread, and works even if crdsafe itself has been killed.
        with Path(os.devnull).open("w") as silent:
            faulthandler.dump_traceback_later(float(seconds), exit=True, file=silent)
            try:
                if program is None:
                    program, results = _compiled(orjson.loads(line)), "[]"
                else:
                    results = program.input_text(line.decode()).first()
                answer = f'{{"ok":{results}}}'.encode()
            except ValueError as error:
                answer = orjson.dumps({"error": str(error)})
            except StopIteration:
                answer = b'{"ok":[]}'
            faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(answer + b"\n")
        sys.stdout.buffer.flush()


def _compiled(programs: list[str]) -> Any:
    import jq

    for program in programs:
        # By itself first, so that an error quotes only what the user wrote.
        jq.compile(f".|{program}")
    chain = " | ".join(f"({program}\n)" for program in programs)
    # As text, numbers come out as they went in. The library would make doubles of them.
    return jq.compile(f"{_WITHOUT_ACCESS}{{}} as $ENV | [limit(2; {chain})] | tojson")


def _limit_memory() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))


if __name__ == "__main__":
    main(sys.argv[1])
