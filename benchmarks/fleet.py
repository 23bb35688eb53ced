"""The gate in a large repository, against the same change in a small one.

The Kustomizations are a plain list under one root. A root that patches them would add a run of Kustomize.
"""

from benchmarks.measure import Row, command, in_turn
from tests.support.builders import widget
from tests.support.chart_repository import ChartRepository
from tests.support.charts import config_map
from tests.support.gitops import (
    Repository,
    flux_kustomization,
    helm_release,
    helm_repository,
    publish_widgets,
)

GROUP = "example.com"


def _fleet(sh, charts, count, each):
    """`count` Kustomizations under one root, with `each` manifests and a kustomization in every folder."""
    repo, names = Repository(sh, f"fleet-{count}-{each}"), [f"app-{number}" for number in range(count)]
    repo.write(
        "cluster/root.yaml", helm_repository(charts.url, "default"), flux_kustomization("apps", "apps")
    )
    repo.write("apps/kustomization.yaml", {"resources": [f"{name}.yaml" for name in names]})
    for name in names:
        files = {f"{number}.yaml": config_map(f"{name}-{number}") for number in range(each - 1)}
        files["release.yaml"] = helm_release("default", name=name)
        repo.write(f"apps/{name}.yaml", flux_kustomization(name, f"shops/{name}"))
        repo.write(f"shops/{name}/kustomization.yaml", {"resources": list(files)})
        for file, content in files.items():
            repo.write(f"shops/{name}/{file}", content)
    repo.write("README.md", "The fleet.")
    repo.commit()
    return repo


def large_repository(sh, _corpus, runs):
    with ChartRepository(sh) as charts:
        sh.helm("install", "app-0", publish_widgets(charts, GROUP, "templates", "1.0.0", "1.1.0"))
        sh.wait_established(f"widgets.{GROUP}")
        sh.apply(widget(GROUP))
        large, small, alone = (_fleet(sh, charts, *size) for size in ((500, 10), (1, 10), (1, 1)))

        def timed(repos, file, content, exit_code):
            for repo in repos:
                repo.git("checkout", "--quiet", ".")
                repo.write(file, content)
            flags = "--base", "main", "--detailed-exitcode"
            gates = (
                command("kubectl", "crdsafe", "diff", "--gitops", r.folder, *flags, exit_code=exit_code)
                for r in repos
            )
            return [cost.seconds for cost in in_turn(sh, runs, *gates)]

        work = "`diff --gitops`, 5,000 manifests and 500 Kustomizations"
        yield Row(
            f"{work}: a README changes", "10 manifests", *timed((large, small), "README.md", "A fleet.", 0), 3
        )
        bump = "shops/app-0/release.yaml", helm_release("default", "1.1.0", name="app-0")
        yield Row(f"{work}: one bump", "that release alone", *timed((large, alone), *bump, 2), 1.5)
