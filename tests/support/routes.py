"""Chart histories in which an API version comes and goes, and a user who follows what is printed."""

import re
import shlex
from functools import partial

from tests.support.builders import INTEGER, obj, version


def serving(shop, *names, spec=None, **extra):
    """The last is the storage version."""
    return shop.crd(versions=[version(name, spec, storage=name == names[-1]) for name in names], **extra)


def two_hops(shop, place="crds"):
    history = {
        "0.9.0": ["v1"],
        "0.10.0": ["v1", "v2"],
        "0.16.2": ["v1", "v2"],
        "0.17.0": ["v2"],
        "1.3.0": ["v2", "v3"],
        "2.0.0": ["v3"],
        "2.9.0": ["v3"],
    }
    return {number: {place: [serving(shop, *names)]} for number, names in history.items()}


def through_a_converter(shop, webhook, place="crds", more=()):
    """`.spec.size` of v1 is `.spec.replicas` in v2. Only 1.x converts, though 2.0 still serves both."""
    old, new = version("v1", storage=False), version("v2", obj(replicas=INTEGER))
    crds = {
        "0.9.0": shop.crd(),
        "1.0.0": shop.crd(versions=[old, new], conversion=webhook.conversion),
        "1.4.0": shop.crd(versions=[old, new], conversion=webhook.conversion),
        "2.0.0": shop.crd(versions=[old, new]),
        "3.0.0": shop.crd(versions=[new]),
    }
    return {
        number: {"templates": list(more)} | {place: [crd, *more * (place == "templates")]}
        for number, crd in crds.items()
    }


def steps_of(report):
    return re.findall(r"^ +\d+\. (.*)", report, re.MULTILINE)


def paste(sh, step, **paths):
    """Runs the command that a step is or ends with."""
    words = [paths.get(word, word) for word in shlex.split(re.search(r"(^|: )((helm|kubectl) .*)", step)[2])]
    asks = {"migrate", "repair", "apply", "protect", "move"} & set(words[2:3])
    run = sh.helm_crdsafe if words[:2] == ["helm", "crdsafe"] else partial(sh.run, *words[:2])
    return run(*words[2:], *(["--yes"] if asks else []))


def installed(shop):
    return shop.sh.helm("list", "-n", shop.namespace, "-o", "json").json()[0]["chart"].removeprefix("shop-")


def three_steps(shop, specs=(None, None, None), **parts):
    served = ["v1"], ["v1", "v2"], ["v2"]
    crds = (serving(shop, *names, spec=spec) for names, spec in zip(served, specs, strict=True))
    return {f"{n}.0.0": {"crds": [crd], **parts} for n, crd in enumerate(crds, 1)}
