import re
import shlex

from tests.support.shell import PROJECT


def test_the_commands_of_the_main_pages_run_on_the_examples(own_sh):
    sh = own_sh
    (sh.home / "examples").symlink_to(PROJECT / "examples")
    sh.install_helm_plugin()
    sh.helm("install", "widgets", "examples/widgets-1.0.0")
    sh.kubectl("apply", "-f", "examples/objects.yaml")
    pages = "".join((PROJECT / "docs" / name).read_text() for name in ("commands.md", "helm.md"))
    commands = [
        line for block in re.findall(r"```sh\n(.*?)```", pages, re.DOTALL) for line in block.splitlines()
    ]

    assert len(commands) > 5
    for command in commands:
        # On a terminal it would ask.
        consent = ["--yes"] if command.startswith("kubectl crdsafe apply") else []
        sh.run(*shlex.split(command), *consent, expect=3 if "2.0.0" in command else 0)
