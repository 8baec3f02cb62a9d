"""The config file, as people write and save it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.cli import main
from gate.config import Config, ConfigError, parse

CLEAN = b"mode: enforce\nretry:\n  attempts: 2\n"


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.decode().encode("utf-16"),
        b"---\n\n# why\nMode: Enforce  \n\nRETRY:\n  Attempts: '2'\ndetect:\nmodels:\n",
        b'{"retry": {"attempts": 2}, "mode": "enforce"}',
    ],
)
def test_a_file_means_the_same_however_it_was_saved(source):
    assert parse(source).digest == parse(CLEAN).digest != Config().digest


@pytest.mark.parametrize("off", ["off", "OFF", "'off'", "false"])
def test_mode_off_in_any_spelling(off):
    assert parse(f"mode: {off}".encode()).default.mode == "off"


def test_an_empty_file_gives_shadow_mode():
    assert parse(b"# nothing yet\n").default.mode == "shadow"


def test_a_model_inherits_what_it_does_not_override_and_its_own_name_beats_a_glob():
    config = parse(
        CLEAN + b"models:\n  'qwen*': {retry: {budget_seconds: 5}}\n  Qwen/Big: {mode: off}\n  1.5:\n"
    )

    assert (config.named("Qwen/Small").retry.attempts, config.named("Qwen/Small").retry.budget_seconds) == (
        2,
        5,
    )
    assert config.named("Qwen/Big").mode == "off"
    assert (config.named("1.5"), config.named("llama")) == (config.default, None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mode: enfroce", "mode: expected one of off, shadow, enforce, not 'enfroce'"),
        ("mode: true", "mode: expected one of"),
        ("mod: shadow", "mod: unknown key"),
        ("mod:", "mod: unknown key"),
        ("detect: {repeat_chars: -1}", "detect.repeat_chars: Expected"),
        ("enforce_percent: .nan", "enforce_percent: Expected"),
        ("retry: {ladder: [{temperature: 9}]}", "retry.ladder[0].temperature: Expected"),
        ("models: {a: {retry: {attempts: 0}}}", "models.a.retry.attempts: Expected"),
        ("models: [a]", "models: expected"),
        ("mode: off\nmode: enforce", "duplicate key"),
        ("mode: off\nMODE: enforce", "mode: is set twice"),
        ("mode: [", "not valid YAML"),
        ("mode enforce", "the file: expected"),
    ],
)
def test_check_names_the_key_and_the_cause(tmp_path, capsys, source, message):
    (tmp_path / "config.yaml").write_text(source)

    assert main(["check", str(tmp_path / "config.yaml")]) == 1
    assert message in capsys.readouterr().err


def test_aliases_cannot_blow_a_small_file_up():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]

    with pytest.raises(ConfigError, match="a0: unknown key"):
        parse("\n".join(lines).encode())


WORDS = [
    "mode",
    "models",
    "retry",
    "detect",
    "ladder",
    "rules",
    "off",
    "1",
    ":",
    ": ",
    "\n",
    "  ",
    "- ",
    "{",
    "}",
    "[",
    "]",
    "&a ",
    "*a",
    "!!int ",
    "<<",
    "? ",
    "\0",
    "2026-13-45",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_file_gives_a_config_or_a_config_error(words):
    try:
        assert parse("".join(words).encode()).digest
    except ConfigError as error:
        assert str(error).startswith("bad config: ")


def test_a_name_with_an_emoji_as_json_writes_it():
    assert parse(json.dumps({"models": {"bot-😀": {"mode": "off"}}}).encode()).named("bot-😀").mode == "off"
    with pytest.raises(ConfigError):
        parse(rb'samples: {folder: "\ud83d"}')


@pytest.mark.parametrize("name", ["3.10", "007", "true", "null", "2026-01-01", "1e3"])
def test_a_models_name_is_read_as_written(name):
    config = parse(f"models:\n  a: &quiet {{mode: off}}\n  {name}: {{<<: *quiet}}".encode())

    assert config.named(name).mode == "off"
