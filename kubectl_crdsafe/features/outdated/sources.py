"""Finds where a chart is published: by `--source`, through its deployer, or in Helm's repositories.

Helm's own copy of an index may be months old, and is the user's. So each is fetched afresh, to a private
folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import RLock

import orjson

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.errors import HelmError, HelmRefusalError, InputError
from kubectl_crdsafe.features.outdated.installed import Address, Installed
from kubectl_crdsafe.features.outdated.renders import USE_THE_GATE
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.published import Published, number_of
from kubectl_crdsafe.words import some_of

_AT_ONCE = 8
# Seconds. A repository gets longer only if the others do not have the chart.
_PATIENCE = 15
GIVE_A_SOURCE = "Say where it is with: --source RELEASE=CHART"


@frozen
class Found:
    published: Published
    # The name of the user's Helm repository that it is in, if it is.
    repository: str = ""
    # Whether nothing but its name ties it to the release.
    is_namesake: bool = False


class Sources:
    """`given` is by release, as NAME or NAMESPACE/NAME. Several clusters share one of these."""

    def __init__(self, helm: Helm, given: Mapping[str, str], *, plain_http: bool = False) -> None:
        self._helm, self._given, self._plain_http = helm, given, plain_http
        self._cache = helm.scratch / "indexes"
        self._cache.mkdir(exist_ok=True)
        self._lock = RLock()
        self._published: dict[ChartRequest, Published] = {}
        # By repository that has been asked: why it gave no index, if so.
        self._failures: dict[str, str] = {}
        # Those among them that were not given long.
        self._hurried: set[str] = set()
        self._listings: dict[tuple[str, ...], dict[str, set[str]]] = {}

    def find(self, installed: Installed) -> Found:
        address = installed.address
        if given := self._given.get(str(installed.name)) or self._given.get(installed.name.name):
            address = self._address_of(given, installed.chart)
        elif not address:
            address = Address(self._listed(installed))
        if isinstance(address, str):
            raise InputError(address, USE_THE_GATE if installed.doubt else f"{GIVE_A_SOURCE}. {USE_THE_GATE}")
        return replace(self._at(address), is_namesake=not (given or installed.address))

    def successors(self, chart: str, version: str) -> list[Found]:
        """The charts of that name that begin with that version or later and go past it, as after a move."""
        listing, own = self._listing(self._cache_flag), number_of(version)
        names = (f"{repository}/{chart}" for repository in self._repositories)
        numbers = {name: sorted(map(number_of, listing[name])) for name in names if listing.get(name)}
        return [
            self._at(Address(name)) for name, each in numbers.items() if each[0] >= own and each[-1] > own
        ]

    def _at(self, address: Address) -> Found:
        # The user's own entry for a repository has its credentials.
        if name := next((n for n, url in self._repositories.items() if url == address.repository), None):
            address = Address(f"{name}/{address.chart}")
        request = ChartRequest.located(address.chart, None, address.repository, address.plain_http, ())
        repository = address.chart.partition("/")[0]
        if Path(address.chart).exists() or "/" not in address.chart or repository not in self._repositories:
            repository = ""
        elif failure := self._update([repository]):
            raise InputError(failure[repository], "Check that repository, or the network.")
        else:
            request = ChartRequest(address.chart)
        own_flags = (self._cache_flag,) if repository else ()
        with self._lock:
            published = self._published.setdefault(request, Published(self._helm, request, own_flags))
        return Found(published, repository)

    def is_known_to_helm(self, found: Found, chart: str, version: str) -> bool:
        """Whether a command that names that version finds it without `helm repo update`."""
        return not found.repository or version in self._listing().get(f"{found.repository}/{chart}", ())

    def _address_of(self, given: str, chart: str) -> Address:
        if re.match("https?://", given) and not given.endswith(".tgz"):
            return Address.within(given, chart)
        return Address(given, plain_http=self._plain_http)

    def _listed(self, installed: Installed, patience: float | None = _PATIENCE) -> str:
        failures = self._update(self._repositories, patience)
        listing, by_url = self._listing(self._cache_flag), dict[str, str]()
        for name, url in self._repositories.items():
            if f"{name}/{installed.chart}" in listing:
                by_url.setdefault(url, f"{name}/{installed.chart}")
        holders = list(by_url.values())
        exact = [name for name in holders if installed.version in listing[name]]
        if len(exact) == 1 or (len(holders) == 1 and not failures):
            return (exact or holders)[0]
        if patience and failures and not exact:
            return self._listed(installed, None)
        if len(holders) > 1:
            problem = f"the chart's name is ambiguous: {some_of(exact or holders)}"
        elif failures:
            problem = (
                f"its chart may be in a Helm repository that did not answer: {some_of(sorted(failures))}"
            )
        else:
            problem = "its chart is in none of your Helm repositories"
        raise InputError(problem, GIVE_A_SOURCE)

    @property
    def _cache_flag(self) -> str:
        return f"--repository-cache={self._cache}"

    @cached_property
    def _repositories(self) -> dict[str, str]:
        return {each["name"]: each["url"].rstrip("/") for each in self._ask("repo", "list")}

    def _update(self, names: Iterable[str], patience: float | None = None) -> dict[str, str]:
        """The failures among them."""

        def update(name: str) -> str:
            self._hurried.discard(name)
            arguments = ["repo", "update", name, self._cache_flag]
            try:
                self._helm.output(arguments, f"update the repository {name}", timeout=patience)
            except HelmError as error:
                if patience and not isinstance(error, HelmRefusalError):
                    self._hurried.add(name)
            # Helm 3 exits 0 either way.
            return (
                ""
                if (self._cache / f"{name}-index.yaml").exists()
                else f"the Helm repository {name} did not answer"
            )

        with self._lock:
            due = [
                name
                for name in names
                if name not in self._failures or (name in self._hurried and not patience)
            ]
            if due:
                self._listings.pop((self._cache_flag,), None)
            self._failures |= zip(due, concurrently(update, due, _AT_ONCE), strict=True)
            return {name: self._failures[name] for name in names if self._failures[name]}

    def _listing(self, *flags: str) -> dict[str, set[str]]:
        """The versions of each `repository/chart`. One search for all, as each reads every index."""
        with self._lock:
            if flags not in self._listings:
                self._listings[flags] = versions = defaultdict[str, set[str]](set)
                for entry in self._ask("search", "repo", "--versions", "--devel", *flags):
                    versions[entry["name"]].add(entry["version"])
            return self._listings[flags]

    def _ask(self, *arguments: str) -> list[Json]:
        try:
            return list(orjson.loads(self._helm.output([*arguments, "--output=json"], "ask Helm") or b"[]"))
        except HelmRefusalError:
            # There is no repository.
            return []
