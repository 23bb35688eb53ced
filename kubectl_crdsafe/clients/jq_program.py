"""A user's jq program, as a function from an object to an object."""

import os
import re
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress

import orjson

from kubectl_crdsafe.clients.withholding import WITHHELD, without_values
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json

_SECONDS_PER_OBJECT = 5
# jq quotes values in several ways, and cuts long ones short.
_QUOTATION = re.compile(r"""[("'{\[].*[)"'}\]]""", re.DOTALL)


class JqProgram:
    def __init__(self, programs: Sequence[str], subject: str, seconds: float = _SECONDS_PER_OBJECT) -> None:
        """The programs run one after the other. `subject` is what they are for, to name in errors."""
        self._subject, self._seconds, self._lock = subject, seconds, threading.Lock()
        self.text = "\n".join(programs)
        self._process = subprocess.Popen(
            [sys.executable, "-m", "kubectl_crdsafe.clients.jq_worker", str(seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Otherwise Python would import from the current folder.
            env={**os.environ, "PYTHONSAFEPATH": "1"},
        )
        weakref.finalize(self, _end, self._process)
        if error := self._ask(list(programs)).get("error"):
            cause = error.removeprefix("jq: error: ").partition(" at <top-level>")[0]
            raise InputError(
                f"the rewrite for {subject} is not a valid jq program: {cause}",
                "Correct it. In a shell, put it between single quotes. It cannot import or include files.",
            )

    def __call__(self, manifest: Json) -> Json | str:
        """The result, or why there is none, in words that follow `the program`."""
        answer = self._ask(manifest)
        if "error" in answer:
            return f"fails ({without_values(_QUOTATION.sub(WITHHELD, answer['error']), manifest)})"
        if len(results := answer["ok"]) != 1:
            return "gives several results" if results else "gives no result"
        return results[0] if isinstance(results[0], dict) else "gives a value that is not an object"

    def _ask(self, question: object) -> Json:
        questions, answers = self._process.stdin, self._process.stdout
        assert questions
        assert answers
        with self._lock, suppress(OSError, orjson.JSONDecodeError):
            questions.write(orjson.dumps(question) + b"\n")
            questions.flush()
            answer: Json = orjson.loads(answers.readline())
            return answer
        raise InputError(
            f"the rewrite for {self._subject} was stopped: "
            f"it took more than {self._seconds:g}s for one object, or too much memory",
            "Look for an endless loop in the program.",
        )


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()
