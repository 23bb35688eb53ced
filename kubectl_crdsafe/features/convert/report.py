"""What `convert` says beside its diff. Like a compiler's, each line starts with a file and a line."""

from itertools import groupby

from kubectl_crdsafe.core.report.style import printable
from kubectl_crdsafe.features.convert.convert import Conversion
from kubectl_crdsafe.words import counted


def conversion_text(conversion: Conversion, *, is_written: bool) -> str:
    lines = [printable(f"{each.file}:{each.line}: {each.message}.") for each in conversion.warnings]
    # Those with the same way on stand together, above it.
    first = {each.way_on: index for index, each in reversed(list(enumerate(conversion.left)))}
    ordered = sorted(conversion.left, key=lambda each: first[each.way_on])
    for way_on, remarks in groupby(ordered, lambda each: each.way_on):
        lines += (printable(f"{each.file}:{each.line}: {each.message}.") for each in remarks)
        lines += (f"  {line}" for line in way_on.splitlines())
    objects, files = counted(conversion.converted, "object"), counted(len(conversion.files), "file")
    if not conversion.files:
        done = "Nothing was converted" if conversion.left else "Nothing to convert"
    elif is_written:
        done = f"Converted {objects}, and changed {files}"
    else:
        done = f"Would convert {objects}, and change {files}"
    total = f"{done}. Up to date: {conversion.current:,}. Left: {len(conversion.left):,}."
    ending = " To edit the files, add: --write" if conversion.files and not is_written else ""
    return "\n".join((*lines, *conversion.notes, total + ending))
