"""Runs a command that only reads against several clusters at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from threading import Semaphore, Thread

from kubectl_crdsafe.clients.kubeconfig import context_names
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.fleet import Answer, Answers
from kubectl_crdsafe.errors import CrdsafeError, InputError

_AT_ONCE = 16


def every_context(invocation: Invocation) -> list[str]:
    if names := [name for name in context_names(invocation.connection) if name]:
        return names
    raise InputError("the kubeconfig has no context", "Set KUBECONFIG, or pass --kubeconfig.")


def ask_each(
    invocation: Invocation, contexts: Sequence[str], ask: Callable[[Invocation], Answer]
) -> Answers[Answer]:
    """A cluster that fails does not stop the others."""
    futures: dict[str, Future[Answer | CrdsafeError]] = {context: Future() for context in contexts}
    turn = Semaphore(_AT_ONCE)

    def settle(context: str) -> None:
        aimed = replace(invocation, connection=replace(invocation.connection, context=context))
        with turn:
            try:
                futures[context].set_result(ask(aimed))
            except CrdsafeError as error:
                futures[context].set_result(error)
            except BaseException as fault:
                futures[context].set_exception(fault)

    for context in futures:
        # Not an executor, whose threads would have Ctrl-C wait out a cluster that does not answer.
        Thread(target=settle, args=(context,), daemon=True).start()
    return {context: future.result() for context, future in futures.items()}
