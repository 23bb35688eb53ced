"""Splits Helm's command line as Helm's own parser does, keeping every word as it was typed."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen

TRUE = ("1", "t", "T", "true", "True", "TRUE")
_SHORT = {
    "f": "--values",
    "g": "--generate-name",
    "h": "--help",
    "i": "--install",
    "l": "--labels",
    "n": "--namespace",
    "o": "--output",
    "v": "--v",
}


def _flags(names: str) -> frozenset[str]:
    return frozenset(f"--{name}" for name in names.split())


# The wrapper's own flags, which Helm never sees.
OWN_VALUED = _flags("allow backup backup-dir crds exclude expect-plan fail-on policy rewrite")
OWN = OWN_VALUED | _flags("detailed-exitcode follow-route keep-crds migrate verbose")
PULL = _flags(
    """ca-file cert-file devel insecure-skip-tls-verify key-file keyring pass-credentials password
    plain-http repo username verify version"""
)
REPOSITORIES = _flags("registry-config repository-cache repository-config")
POST_RENDERER = _flags("post-renderer post-renderer-args")
_VALUED = OWN_VALUED | _flags(
    """burst-limit ca-file cascade cert-file color colour content-cache description history-max key-file
    keyring kube-apiserver kube-as-group kube-as-user kube-ca-file kube-context kube-tls-server-name
    kube-token kubeconfig labels name-template namespace output password post-renderer post-renderer-args
    qps registry-config repo repository-cache repository-config set set-file set-json set-literal
    set-string timeout username v values version vmodule"""
)
_SWITCHES = (OWN | PULL) - _VALUED | _flags(
    """atomic cleanup-on-fail create-namespace debug dependency-update disable-openapi-validation dry-run
    enable-dns force force-conflicts force-replace generate-name help hide-notes hide-secret
    ignore-not-found install keep-history kube-insecure-skip-tls-verify no-hooks recreate-pods
    render-subchart-notes replace reset-then-reuse-values reset-values reuse-values rollback-on-failure
    skip-crds skip-schema-validation take-ownership wait wait-for-jobs"""
)
# `--name TYPE`, but not `--name TYPE[=default]`, whose value must follow an equals sign.
_VALUED_IN_HELP = re.compile(r"^ +(?:-(\w), )?(--[\w-]+) [^\s\[]+(?= |$)", re.MULTILINE)


@frozen
class Flag:
    # The long name, whichever way it was spelled.
    name: str
    value: str | None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"


@frozen
class Token:
    """A positional argument, or the words of one flag, or of a cluster of short flags such as `-if x`."""

    words: tuple[str, ...]
    flags: tuple[Flag, ...] = ()
    positional: bool = False


@frozen
class Arguments:
    tokens: tuple[Token, ...]

    @property
    def positionals(self) -> list[str]:
        return [token.words[0] for token in self.tokens if token.positional]

    @property
    def flags(self) -> list[Flag]:
        return [flag for token in self.tokens for flag in token.flags]

    def values(self, name: str) -> list[str]:
        return [flag.value for flag in self.flags if flag.name == name and flag.value is not None]

    def last(self, name: str, default: str = "") -> str:
        return [default, *self.values(name)][-1]

    def on(self, *names: str) -> bool:
        settings = [flag.value in (None, *TRUE) for flag in self.flags if flag.name in names]
        return bool(settings) and settings[-1]

    def spelled(
        self,
        *,
        positionals: Sequence[str] | None = None,
        without: Collection[str] = (),
        rewrite: Callable[[str], str] = str,
        added: Sequence[str] = (),
    ) -> list[str]:
        """The words for Helm. Only a token that must change is spelled anew. An added switch prevails."""
        replacements = list(self.positionals if positionals is None else positionals)
        spare = len(replacements) - len(self.positionals)
        words, dropped = list(added), {*OWN, *without, *(flag for flag in added if "=" not in flag)}
        for token in self.tokens:
            kept = [rewrite(str(flag)) for flag in token.flags if flag.name not in dropped]
            if token.positional:
                words += [replacements.pop(0) for _ in range(1 + spare)]
                spare = 0
            else:
                words += token.words if kept == list(map(str, token.flags)) else kept
        return words


def is_valued(word: str) -> bool:
    """Whether `word` is a known flag whose value is the next word."""
    return word in _VALUED or (word.startswith("-") and _SHORT.get(word[1:]) in _VALUED)


def parse(words: Sequence[str], helm_help: Callable[[], str]) -> Arguments:
    """`helm_help` gives the verb's help text. It is asked only whether a flag unknown here takes a value."""

    @cache
    def valued_in_help() -> set[str]:
        return {name for short, long in _VALUED_IN_HELP.findall(helm_help()) for name in (f"-{short}", long)}

    def takes_value(name: str) -> bool:
        if name in _VALUED or name in _SWITCHES:
            return name in _VALUED
        return name in valued_in_help()

    tokens, rest = [], iter(words)
    for word in rest:
        if word == "--":
            tokens += [Token(("--",)), *(Token((remaining,), positional=True) for remaining in rest)]
        elif word == "-" or not word.startswith("-"):
            tokens.append(Token((word,), positional=True))
        else:
            tokens.append(_flag_token(word, rest, takes_value))
    return Arguments(tuple(tokens))


def _flag_token(word: str, rest: Iterator[str], takes_value: Callable[[str], bool]) -> Token:
    flags = _long(word) if word.startswith("--") else _short(word, takes_value)
    if flags[-1].value is not None or not takes_value(flags[-1].name):
        return Token((word,), tuple(flags))
    if (value := next(rest, None)) is None:
        raise InputError(f"flag needs an argument: {word}", "Give it a value.")
    return Token((word, value), (*flags[:-1], Flag(flags[-1].name, value)))


def _long(word: str) -> list[Flag]:
    name, equals, value = word.partition("=")
    return [Flag(name, value if equals else None)]


def _short(word: str, takes_value: Callable[[str], bool]) -> list[Flag]:
    flags: list[Flag] = []
    for position, letter in enumerate(word[1:], start=2):
        name, tail = _SHORT.get(letter, f"-{letter}"), word[position:]
        if tail.startswith("=") and len(tail) > 1:
            return [*flags, Flag(name, tail[1:])]
        if tail and takes_value(name):
            return [*flags, Flag(name, tail)]
        flags.append(Flag(name, None))
    return flags
