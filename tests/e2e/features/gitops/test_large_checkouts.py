"""The work follows the size of the change, and not that of the checkout."""

import itertools
import re
import sys
import threading

from tests.support.gitops import NARROWER, crd_for, flux_kustomization, note


def calls_in(function):
    """Calls and returns, in every thread that it starts too."""
    counter = itertools.count()
    for set_profile in threading.setprofile, sys.setprofile:
        set_profile(lambda *_: next(counter))
    try:
        function()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return next(counter)


def test_of_many_kustomizations_under_one_root_only_the_edited_one_is_built(repo):
    repo.write("cluster/root.yaml", flux_kustomization("apps", "apps"))
    for name in (f"shop-{number}" for number in range(150)):
        repo.write(f"apps/{name}.yaml", flux_kustomization(name, f"shops/{name}"))
        repo.write(f"shops/{name}/kustomization.yaml", {"namespace": name, "resources": ["all.yaml"]})
        repo.write(f"shops/{name}/all.yaml", note(name))
    repo.write("shops/shop-149/all.yaml", crd_for("widget"))
    repo.commit()
    repo.write("README.md", "A typo is fixed.")

    assert repo.judge().releases == ()

    repo.write("shops/shop-149/all.yaml", crd_for("widget", NARROWER))
    report = repo.gate("--from", "main", "--debug", start="cluster", expect=3)
    assert [release["name"] for release in report.json()["releases"]] == ["flux-system/shop-149"]
    built = re.findall(r"running kubectl kustomize \S+/(shop-\d+)", report.err)
    assert built == ["shop-149"] * 2


def test_four_times_the_loose_files_take_no_more_than_four_times_the_calls(repo):
    def calls(count):
        for number in range(count):
            repo.write(f"cluster/{number}.yaml", note(f"note-{number}"))
        repo.commit()
        repo.write("README.md", f"There are {count} files.")
        return calls_in(repo.judge_offline)

    # The first run also pays for imports.
    _, few, many = calls(1), calls(100), calls(400)

    assert many <= 4 * few
    repo.write("cluster/7.yaml", note("note-7", "two"))
    report = repo.gate("--from", "main", "--debug", start="cluster")
    assert [release["name"] for release in report.json()["releases"]] == ["cluster/7.yaml"]
    assert report.err.count("running kubectl kustomize") <= 2
