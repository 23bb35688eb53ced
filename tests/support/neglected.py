"""A neglected cluster: 40 releases, of which ten have CRDs and are 99 versions behind."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.builders import crd, widget
from tests.support.shop import SMALL, WIDE

VERSIONS = [f"{major}.{minor}.{patch}" for major in (1, 2) for minor in range(10) for patch in range(5)]
# The version after it drops a field that is in use.
SAFE, NEWEST = VERSIONS[62], VERSIONS[-1]
OPERATORS = [f"operator-{number}" for number in range(10)]


def neglect(sh, charts):
    for name in OPERATORS:
        specs = {number: WIDE if at <= VERSIONS.index(SAFE) else SMALL for at, number in enumerate(VERSIONS)}
        charts.fill({n: {"crds": [crd(f"{name}.example.com", spec)]} for n, spec in specs.items()}, name)
    charts.fill({VERSIONS[0]: {}}, "plain")
    charts.add()
    due = {name: name for name in OPERATORS} | {f"plain-{number}": "plain" for number in range(30)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: sh.helm("install", name, f"sources/{due[name]}-{VERSIONS[0]}"), due))
    for name in OPERATORS:
        sh.wait_established(f"widgets.{name}.example.com")
        sh.plane.backdate(f"widgets.{name}.example.com")
    sh.apply(*(widget(f"{name}.example.com", spec={"colour": "red"}) for name in OPERATORS))
