import yaml

from tests.support import binaries
from tests.support.shop import SMALL, WIDE

# conda-forge has no helm-diff. Like that plugin, this one sees no change where only crds/ differs.
HELM_DIFF = """\
#!/bin/sh
case "$*" in
  *--help*) echo '  -C, --context int   lines'; echo '      --kube-version string   version' ;;
  *) echo "helm-diff got: $*" ;;
esac
"""


def test_helmfile_shows_the_crd_plan_applies_a_change_to_crds_alone_and_fails_on_a_blocked_one(shop):
    sh, program = shop.sh, binaries.from_conda_forge("helmfile", "1.5", "helmfile")
    sh.write("diff/run", HELM_DIFF).chmod(0o755)
    command = [{"command": "$HELM_PLUGIN_DIR/run"}]
    plugin = sh.write("diff/plugin.yaml", {"name": "diff", "version": "3.15.0", "platformCommand": command})
    sh.helm("plugin", "install", plugin.parent)
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))

    def helmfile(spec, *arguments, **options):
        chart = shop.chart(crds=[shop.crd(spec)])
        release = {"name": "shop", "namespace": shop.namespace, "chart": str(chart), "values": [{"a": 1}]}
        sh.write("helmfile.yaml", yaml.safe_dump({"helmBinary": "crdsafe-helm", "releases": [release]}))
        return sh.run(program, "--kube-context", "test", *arguments, **options)

    shown = helmfile(WIDE, "diff", "--detailed-exitcode", "--context", "3", expect=2).out
    assert "1 CRD to update" in shown
    assert {"--detailed-exitcode", "--context", "--values"} <= set(
        shown.partition("helm-diff got:")[2].split()
    )
    helmfile(WIDE, "apply")
    assert shop.fields == {"size", "colour"}
    helmfile(WIDE, "diff", "--detailed-exitcode")

    shop.create(spec={"colour": "red"})
    blocked = helmfile(SMALL, "diff", expect=1)
    assert "BLOCK  field-removed" in blocked.out + blocked.err
