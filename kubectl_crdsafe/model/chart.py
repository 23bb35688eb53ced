"""A chart, and how the user wants it rendered."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ChartRequest:
    # A folder, an archive, or a reference to pull.
    reference: str
    # Helm's flags that locate it, such as `--version` and `--repo`.
    pull_flags: tuple[str, ...] = ()
    # Helm's flags that shape the render, such as `--values` and `--set`.
    render_flags: tuple[str, ...] = ()
    post_renderer_flags: tuple[str, ...] = ()
