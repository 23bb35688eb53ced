"""setuptools as the build backend, but for a clear stop on musl, where pip would only find no wheel."""

import platform
import sys

from setuptools.build_meta import *  # noqa: F403

if sys.platform == "linux" and platform.libc_ver()[0] != "glibc":
    sys.exit(
        "error: crdsafe cannot be installed from source on musl (Alpine): its CEL library needs glibc\n"
        "Use a release archive, which brings its own glibc."
    )
