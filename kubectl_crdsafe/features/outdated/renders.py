"""A chart as its deployer renders it, and the check that this is what the deployer really applied.

Whoever may write the deployer's object chooses the chart, so that is rendered with no access to the cluster.
Some of what shapes a render is out of reach, such as a values file in Git. A verdict is given only if the
render of the installed version reproduces what is in the cluster.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import orjson

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.codec.yaml_load import ParseError
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.compare import desired_crd, has_arrived
from kubectl_crdsafe.crds.rules.provenance import ChartVersion, winning_copy
from kubectl_crdsafe.errors import HelmRefusalError, InputError
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import CRDS
from kubectl_crdsafe.releases.chart import chart_files, chart_words
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.render import render_template
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.values import without_helms_words
from kubectl_crdsafe.words import some_of

USE_THE_GATE = "Check a change to it where it is declared, with: kubectl crdsafe diff --gitops PATH"


def rendered(invocation: Invocation, installed: Installed, chart: Pulled) -> Source:
    return as_applied(installed, whole_render(invocation, installed, chart))


def as_applied(installed: Installed, source: Source) -> Source:
    """With only the CRDs that the deployer applies."""

    def is_applied(crd: Crd) -> bool:
        if installed.deployer is Deployer.ARGO and markers.is_skipped_by_argo(crd.manifest):
            return False
        return installed.takes_crds_folder or crd.placement is not Placement.CRDS_FOLDER

    return replace(source, crds=tuple(filter(is_applied, source.crds)))


def whole_render(invocation: Invocation, installed: Installed, chart: Pulled) -> Source:
    flags = [f"--name-template={installed.name.name}", f"--namespace={installed.name.namespace}"]
    given = (each.encode() if isinstance(each, str) else orjson.dumps(each) for each in installed.values)
    for data in (*_value_files(installed, chart), *given):
        with tempfile.NamedTemporaryFile(dir=invocation.helm.scratch, delete=False) as file:
            file.write(data)
        flags.append(f"--values={file.name}")
    request = replace(chart.request, render_flags=(*flags, *installed.flags))
    with discreetly(invocation, installed, chart):
        return render_template(invocation.helm, request, invocation.cluster)


def _value_files(installed: Installed, chart: Pulled) -> Iterator[bytes]:
    files = dict(chart_files(chart.path)) if installed.value_files else {}
    for name in installed.value_files:
        pattern = PurePosixPath(name.lstrip("/"))
        found = [
            data
            for path, data in sorted(files.items())
            if len(path.parts) == len(pattern.parts) and fnmatchcase(str(path), str(pattern))
        ]
        if not (found or installed.ignores_missing_files):
            problem = f"version {chart.version} of its chart has no values file {name}"
            raise InputError(problem, f"Give {installed.declared_by} those values in another way.")
        yield from found


def cannot_have_crds(installed: Installed, chart: Pulled) -> bool:
    """Whether that is certain without a render, which may need values that are out of reach."""
    given = str((installed.values, installed.flags))
    return not (installed.ships_crds or CRDS.kind in given or mentions(chart, CRDS.kind))


def _skips_crds(installed: Installed, whole: Source) -> bool:
    """Someone else then installs them, and the chart's controller needs them all the same."""
    return not installed.takes_crds_folder and any(c.placement is Placement.CRDS_FOLDER for c in whole.crds)


def has_no_crds(installed: Installed, whole: Source) -> bool:
    """Whether that is certain. `whole` is the render of the installed chart."""
    if installed.ships_crds or _skips_crds(installed, whole):
        return False
    baseline = as_applied(installed, whole)
    if installed.tracked is not None and not installed.tracked:
        # Argo CD lists all that it deploys but hooks.
        return not any(markers.is_argo_hook(crd.manifest) for crd in baseline.crds)
    return not (baseline.crds or installed.missing_values)


def require_likeness(cluster: Cluster, installed: Installed, chart: Pulled, whole: Source) -> None:
    baseline = as_applied(installed, whole)
    names, tracked = {crd.name for crd in baseline.crds}, installed.tracked or frozenset()
    lives = cluster.crds(sorted(names | tracked))
    lacking = sorted(tracked & lives.keys() - names)
    if installed.has_other_sources:
        lacking = [name for name in lacking if installed.missing_values and mentions(chart, name)]

    def differs(name: str) -> bool:
        copy, live = winning_copy([crd for crd in baseline.crds if crd.name == name]), lives.get(name)
        return not (live and has_arrived(desired_crd(copy, live, None), live))

    if _skips_crds(installed, whole) and not (names or lacking):
        return
    without = installed.missing_values and f" without {installed.missing_values}"
    if lacking or not names:
        problem = f"its chart, rendered here{without}, lacks {some_of(lacking) if lacking else 'every CRD'}"
    elif not lives:
        problem = "the cluster has none of its CRDs, so it may never have been installed"
        raise InputError(problem, installed.where_to_look)
    elif without and (unlike := list(filter(differs, sorted(names)))):
        problem = f"its chart, rendered here{without}, differs from the cluster in {some_of(unlike)}"
    else:
        return
    raise InputError(problem, USE_THE_GATE)


def mentions(chart: Pulled, *words: str) -> bool:
    return any(word.encode() in data for _, data in chart_files(chart.path) for word in words)


def is_behind_a_value(chart: Pulled, crd: str) -> bool:
    """Whether the chart can render that CRD, and not just for a first install."""
    named = re.compile(rb"""\bname["']?\s*:\s*["']?%s(?![\w.-])""" % re.escape(crd.encode()))
    # A template may read any file, and a value may switch off a subchart with its `crds/`.
    texts = (
        data for path, data in chart_files(chart.path) if path.parts[0] != "crds" and path.suffix != ".md"
    )
    own = (data for data in texts if CRDS.kind.encode() in data and named.search(data))
    return any(not re.search(rb"Release\.Is(Install|Upgrade)|\blookup \"", data) for data in own)


@contextmanager
def discreetly(invocation: Invocation, installed: Installed, chart: Pulled) -> Iterator[None]:
    """A template's error may quote any value, or a Secret that it looked up. A report is passed around."""
    try:
        yield
    except ParseError as error:
        raise InputError(
            "its chart renders text that is not valid YAML", _to_see(invocation, installed, chart)
        ) from error
    except HelmRefusalError as error:
        withheld = without_helms_words(error, _to_see(invocation, installed, chart))
        if withheld is not error and (lacking := out_of_reach(installed, mentions(chart, "lookup "))):
            withheld.problem += f", without {' and '.join(lacking)}"
        raise withheld from None


def out_of_reach(installed: Installed, looks_up: bool) -> list[str]:
    """What the deployer's render has and this one lacks. Argo CD runs no `lookup` either."""
    lookup = "what it looks up in the cluster" if looks_up and installed.deployer is Deployer.FLUX else ""
    return list(filter(None, (installed.missing_values, lookup)))


def _to_see(invocation: Invocation, installed: Installed, chart: Pulled) -> str:
    if installed.deployer is not Deployer.HELM:
        return USE_THE_GATE
    words = chart_words(Source((), ChartVersion(installed.chart, chart.version), request=chart.request))
    name = installed.record.stored_as if installed.record else installed.name
    return f"See why with: {invocation.command('diff', *words, '--release', name.name, '-n', name.namespace)}"
