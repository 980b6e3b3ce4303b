from pathlib import Path

import pytest

from dmfpeer.daemon.address import Address, parse_address
from dmfpeer.daemon.keys import generate_key, read_keys
from dmfpeer.daemon.settings import load_settings, misspelled_variables
from dmfpeer.errors import InputError
from tests.daemon.harness import command

KEY = {"key_file": "cluster.key"}


def from_file(tmp_path, text, environ=None, **flags):
    (tmp_path / "dmfpeer.toml").write_bytes(text.encode())
    return load_settings({"config": str(tmp_path / "dmfpeer.toml"), **flags}, environ or {})


def test_the_defaults_keep_the_api_on_loopback():
    settings = load_settings(KEY, {"XDG_STATE_HOME": "/state"})
    assert (settings.listen, settings.api, settings.metrics) == (("", 7470), ("127.0.0.1", 7471), None)
    assert (settings.interval_s, settings.neighbors, settings.state_dir) == (1, 128, Path("/state/dmfpeer"))


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    text = 'key_file = "k"\nname = "file"\ninterval = 5\nneighbors = 7\njoin = ["old"]'
    environ = {"DMFPEER_NAME": "variable", "DMFPEER_INTERVAL": "2.5", "DMFPEER_JOIN": "a, b:1 [::1]:2"}
    settings = from_file(tmp_path, text, environ, name="flag", join=())
    assert (settings.name, settings.interval_s, settings.neighbors) == ("flag", 2.5, 7)
    assert settings.join == (("a", 7470), ("b", 1), ("::1", 2))


@pytest.mark.parametrize(
    "text",
    [
        'key_file = "k"\njoin = ["a"]\ntag = ["rack=7"]',
        '\ufeffkey-file = "k"\r\njoin = "a"\r\n\r\n[tags]\r\nrack = 7\r\n',
    ],
)
def test_a_file_may_be_written_in_several_ways(tmp_path, text):
    settings = from_file(tmp_path, text)
    assert (settings.key_file, settings.join, settings.tags) == (
        tmp_path / "k",
        (("a", 7470),),
        {"rack": "7"},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("neighbours = 3", "unknown key 'neighbours'; did you mean 'neighbors'"),
        ('interval = "soon"', "interval in .*Expected `float`"),
        ("interval = nan", "interval"),
        ("neighbors = 0", "neighbors"),
        ("name = oops\n", "not valid TOML.*line 1"),
        ('tag = ["a=1", "a=2"]', "'a' is given twice"),
        ('tag = ["a=1"]\ntags = ["b=1"]', "a second time"),
        ('target = ["db"]', "is not NAME=HOST"),
        ('target = ["db=db.example:5432"]', "neither an IP address nor a DNS name"),
        ('join = ["http://a:7470"]', "is a URL"),
        ('advertise = "0.0.0.0"', "nobody can connect"),
        ('api = "7471"', "is not HOST:PORT"),
        ('listen = ":70000"', "port"),
        (f'name = "{"x" * 1000}"', "name"),
        ('name = "a\\u001b[2J"', "name"),
        (f'tag = ["k={"x" * 10_000}"]', "tag"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text, **KEY)


def test_only_near_misses_among_the_variables_are_pointed_out():
    environ = {"DMFPEER_KEYFILE": "k", "DMFPEER_SERVICE_HOST": "x", "DMFPEER_NAME": "a"}
    assert misspelled_variables(environ) == {"DMFPEER_KEYFILE": "DMFPEER_KEY_FILE"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2001:DB8::1", ("2001:db8::1", 9)), ("[::1]", ("::1", 9)), (":80", ("", 80)), ("a.b.:1", ("a.b.", 1))],
)
def test_addresses(text, expected):
    assert parse_address(text, 9) == expected
    assert parse_address(str(Address(*expected)), None) == expected


def test_a_key_file_from_any_editor_gives_the_same_keys(tmp_path):
    first, second = generate_key(), generate_key()
    (tmp_path / "clean").write_text(f"{first}\n{second}\n")
    (tmp_path / "edited").write_bytes(f"\ufeff# keys\r\n\r\n {first} # new\r\n{second}".encode())
    clean, edited = ([key.fingerprint for key in read_keys(tmp_path / name)] for name in ("clean", "edited"))
    assert clean == edited
    assert len(set(clean)) == 2


def test_a_damaged_key_is_refused_without_being_quoted(tmp_path):
    key = generate_key()
    (tmp_path / "key").write_text(f"\n{key[:-5]}\n")
    with pytest.raises(InputError, match="line 2") as raised:
        read_keys(tmp_path / "key")
    assert key[:10] not in str(raised.value)


def test_run_needs_a_key_and_keygen_makes_one(tmp_path):
    refused = command("run")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "dmfpeer keygen" in refused.stderr
    (tmp_path / "key").write_text(command("keygen").stdout)
    assert command("run", "--check", "--name=a", DMFPEER_KEY_FILE=str(tmp_path / "key")).returncode == 0
