# Works that are compiled into a library of this bundle, and that its own licence file may not name.
# Each is given as: its licence, its copyright holders, its source.
# The GNU C Library is also linked into the launchers, whose source is distribution/launcher.c in crdsafe's.

# Where this folder has the terms of each licence. Read them with the holders that are named below.
terms:
  Apache-2.0: cel-expr-python/LICENSE
  BSD-2-Clause: jq/LICENSE
  BSD-3-Clause: google-re2/LICENSE
  MIT: PyYAML/LICENSE

works:
  Python:
    Expat: [MIT, Thai Open Source Software Center Ltd; Clark Cooper; Expat maintainers, libexpat.github.io]
    libmpdec: [BSD-2-Clause, Stefan Krah, bytereef.org/mpdecimal]
    OpenSSL 3, on macOS and Windows: [Apache-2.0, The OpenSSL Project Authors, openssl.org]
    Others: see docs.python.org/3/license.html
  PyYAML:
    LibYAML: [MIT, Ingy döt Net; Kirill Simonov, github.com/yaml/libyaml]
  cel-expr-python:
    Abseil: [Apache-2.0, The Abseil Authors, github.com/abseil/abseil-cpp]
    ANTLR 4: [BSD-3-Clause, The ANTLR Project; Terence Parr, github.com/antlr/antlr4]
    cel-cpp: [Apache-2.0, Google LLC, github.com/google/cel-cpp]
    Protocol Buffers: [BSD-3-Clause, Google Inc., github.com/protocolbuffers/protobuf]
    pybind11: [BSD-3-Clause, Wenzel Jakob, github.com/pybind/pybind11]
    RE2: [BSD-3-Clause, The RE2 Authors, github.com/google/re2]
    utf8_range: [MIT, Yibo Cai; Google LLC, github.com/protocolbuffers/protobuf]
  charset-normalizer:
    mypyc's runtime: [MIT, Jukka Lehtosalo and contributors; Dropbox Inc., github.com/python/mypy]
  google-re2:
    Abseil: [Apache-2.0, The Abseil Authors, github.com/abseil/abseil-cpp]
    pybind11: [BSD-3-Clause, Wenzel Jakob, github.com/pybind/pybind11]
  jq:
    jq: [MIT, Stephen Dolan, github.com/jqlang/jq]
    Oniguruma: [BSD-2-Clause, K. Kosako, github.com/kkos/oniguruma]
    dtoa and decNumber: copyright Lucent Technologies and IBM, under the permissive notices in jq's COPYING
  jsonschema_rs:
    jsonschema: [MIT, Dmitry Dygalo, github.com/Stranger6667/jsonschema]
    Rust crates: named with their licences in jsonschema_rs/*.cyclonedx.json
  orjson:
    Rust crates: named with their licences in orjson/*.cyclonedx.json
  pydantic_core:
    Rust crates: named with their licences in pydantic_core/*.cyclonedx.json
