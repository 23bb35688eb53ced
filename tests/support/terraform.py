"""Real Terraform with its providers, from conda-forge. It reaches no registry."""

from tests.support import binaries

_VERSION = "1.15"
_PROVIDERS = {"helm": "3.1", "kubernetes": "3.1", "kubectl": "2.1.3"}


class Terraform:
    """A root module in the shell's home. The providers reach the shell's cluster unconfigured."""

    def __init__(self, sh, folder="terraform"):
        self.sh = sh
        self.folder = sh.home / folder
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, text, name="main.tf"):
        (self.folder / name).write_text(text)
        self.run("init", *(f"-plugin-dir={_plugins(*provider)}" for provider in _PROVIDERS.items()))

    def run(self, verb, *arguments, **options):
        program = binaries.from_conda_forge("terraform", _VERSION, "terraform")
        env = {"CHECKPOINT_DISABLE": "1", "KUBE_CONFIG_PATH": str(self.sh.plane.kubeconfig)}
        return self.sh.run(
            program, f"-chdir={self.folder}", verb, "-no-color", *arguments, env=env, **options
        )

    def apply(self, *arguments, **options):
        return self.run("apply", "-auto-approve", *arguments, **options)

    def destroy(self, *arguments, **options):
        return self.run("destroy", "-auto-approve", *arguments, **options)

    def plan_file(self, *arguments):
        """The path of a new plan, as `terraform show -json` prints it."""
        self.run("plan", "-out=plan.bin", *arguments)
        path = self.folder / "plan.json"
        path.write_text(self.run("show", "-json", "plan.bin").out)
        return path


def _plugins(name, version):
    return binaries.from_conda_forge(f"terraform-provider-{name}", version, "").parent / "plugins"
