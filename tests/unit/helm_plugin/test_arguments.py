import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helm_plugin.arguments import OWN, OWN_VALUED, parse
from helm_plugin.commands import HelmCommand, upgrade
from helm_plugin.main import commands, verb_first
from helm_plugin.translate import options_of
from kubectl_crdsafe.errors import InputError

HELP = """Flags:
      --future string              takes a value
      --lazy Mode[=watch]          takes one only after an equals sign
  -z, --zone strings               takes a value
      --plain                      takes none
"""
VALUES = st.sampled_from(["x", "a=b,c", "--allow", "-", "-f", "two words", "upgrade", "é"])


def spellings(long, short):
    forms = [lambda v: [long, v], lambda v: [f"{long}={v}"]]
    forms += [lambda v: [short, v], lambda v: [f"{short}{v}"], lambda v: [f"{short}={v}"]] if short else []
    return st.builds(lambda form, value: (form(value), long, value), st.sampled_from(forms), VALUES)


SWITCHES = st.sampled_from(
    ["--wait", "--wait=legacy", "--dry-run", "-i", "--plain", "--lazy", "--atomic=false"]
)
HELMS = st.one_of(
    spellings("--values", "-f"),
    spellings("--namespace", "-n"),
    spellings("--set", None),
    spellings("--future", None),
    SWITCHES.map(lambda word: ([word], None, None)),
)
OURS = spellings("--allow", None) | st.just((["--migrate"], "--migrate", None))
POSITIONALS = st.sampled_from(["shop", "./chart", "-"]).map(lambda word: ([word], "positional", word))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(HELMS | OURS | POSITIONALS, max_size=10))
def test_every_spelling_and_order_is_understood_and_passed_on_untouched(parts):
    arguments = parse([word for words, _, _ in parts for word in words], lambda: HELP)

    assert arguments.positionals == [value for _, name, value in parts if name == "positional"]
    for flag in "--values", "--namespace", "--allow", "--future":
        assert arguments.values(flag) == [value for _, name, value in parts if name == flag]
    helms = [word for words, name, _ in parts if name not in ("--allow", "--migrate") for word in words]
    assert arguments.spelled() == helms


def test_helm_is_asked_only_about_unknown_flags():
    assert parse(["-if", "v.yaml", "shop", "--wait", "chart"], pytest.fail).positionals == ["shop", "chart"]
    assert parse(["--server-side", "shop", "-z", "a", "chart"], lambda: HELP).positionals == ["shop", "chart"]


def test_an_added_switch_prevails_and_goes_before_the_terminator():
    arguments = parse(["-g", "--skip-crds=false", "--", "--chart"], pytest.fail)

    spelled = arguments.spelled(positionals=["x", "y"], without=["--generate-name"], added=["--skip-crds"])

    assert spelled == ["--skip-crds", "--", "x", "y"]


def test_a_flag_without_its_value_is_an_error():
    with pytest.raises(InputError, match="needs an argument: --set"):
        parse(["shop", "--set"], pytest.fail)


@pytest.mark.parametrize(
    ("words", "dry"),
    [
        (["--dry-run"], True),
        (["--dry-run=server"], True),
        (["--dry-run=true"], True),
        (["--dry-run=none"], False),
        (["--dry-run", "--dry-run=false"], False),
        (["--set", "--dry-run"], False),
    ],
)
def test_dry_run(words, dry):
    assert options_of(parse(words, pytest.fail)).dry_run is dry


def test_flags_may_come_before_the_verb():
    assert verb_first(["-n", "install", "--qps=5", "upgrade", "x"]) == [
        "upgrade",
        "-n",
        "install",
        "--qps=5",
        "x",
    ]


def test_a_bare_v_is_ours_unless_it_is_another_flags_value():
    def flags(*words):
        return list(map(str, upgrade.make_context("upgrade", list(words)).params["arguments"].flags))

    assert flags("-v", "--description", "-v", "-v", "3") == ["--verbose", "--description=-v", "--v=3"]


def test_no_flag_of_the_wrapper_is_passed_on_to_helm():
    verbs = (command for command in commands.commands.values() if isinstance(command, HelmCommand))
    options = {max(option.opts, key=len): option for verb in verbs for option in verb.params}
    del options["--output"]

    assert set(options) == OWN
    assert {name for name, option in options.items() if not option.is_flag} == OWN_VALUED
