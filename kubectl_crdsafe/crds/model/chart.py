"""A chart, and how the user wants it rendered."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ChartRequest:
    # A folder, an archive, or a reference to pull.
    reference: str
    # Helm's flags that locate it, such as `--version` and `--repo`.
    pull_flags: tuple[str, ...] = ()
    # Helm's flags that shape the render, such as `--values` and `--set`.
    render_flags: tuple[str, ...] = ()
    post_renderer_flags: tuple[str, ...] = ()
    # Of a chart that has been pulled: the request that names it in its repository or registry.
    published: "ChartRequest | None" = None

    @classmethod
    def located(
        cls,
        reference: str,
        version: str | None,
        repo: str | None,
        plain_http: bool,
        render_flags: tuple[str, ...],
    ) -> "ChartRequest":
        """A reference with a slash says where the chart is by itself, so `repo` does not apply to it."""
        flags = {"--version": version, "--repo": None if "/" in reference else repo}
        where = (f"{flag}={value}" for flag, value in flags.items() if value)
        return cls(reference, (*where, *(["--plain-http"] if plain_http else [])), render_flags)


def is_chart(word: str) -> bool:
    """Tells a chart from manifests, where either may be given."""
    path = Path(word)
    if path.exists():
        return (path / "Chart.yaml").exists() or word.endswith((".tgz", ".tar.gz"))
    return word != "-" and not word.startswith((".", "/")) and not word.endswith((".yaml", ".yml", ".json"))
