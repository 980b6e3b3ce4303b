import os
import re
from pathlib import Path

import pytest

from dmfpeer.daemon import textfile
from dmfpeer.daemon.address import Address, parse_address
from dmfpeer.daemon.settings import load_settings, misspelled_variables
from dmfpeer.daemon.transport.keys import generate_key, read_keys
from dmfpeer.errors import InputError
from tests.daemon.harness import command, patched, until

KEY = {"key_file": "cluster.key"}
# No two in a row have one cause, so that each reload can be told from the one before.
BROKEN_FILES = [
    (b'key_file = "a\\u0000b"', "key_file in .*NUL"),
    (b"join = " + b"[" * 5000, "too deeply"),
    (b'state_dir = "~\\u0000"', "state_dir in .*NUL"),
    (b"tags = " + b"{a = " * 5000, "too deeply"),
    (b"neighbors = " + b"9" * 5000, "too many digits"),
    (b"a." * 100_000 + b"a = 1", "too deeply"),
    (b"metrics_peers = 0x" + b"f" * 5000, "metrics_peers in .*from 0 to"),
    (b"[tags]\nrack = 0x" + b"f" * 5000, "tags in .*'rack'"),
    (b"[tags]\nssd = true", "tags in .*'ssd' is not text"),
    (b"[targets]\ndb.example = '192.0.2.1'", "targets in .*'db' is not text"),
    (b'log_level = "' + b"x" * 100_000 + b'"', "log_level in .*is not one of"),
    (b"x" * 100_000 + b" = 1", "unknown key"),
    (b"#" * (textfile.MAX_FILE_BYTES + 1), "over 1 MiB"),
    ("name = 'a'".encode("utf-16"), "not UTF-8"),
]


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


@pytest.mark.parametrize(("content", "cause"), BROKEN_FILES, ids=[cause for _, cause in BROKEN_FILES])
def test_a_broken_file_gets_a_short_message_with_the_cause(tmp_path, content, cause):
    (tmp_path / "dmfpeer.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        load_settings({"config": str(tmp_path / "dmfpeer.toml"), **KEY}, {})
    assert len(str(raised.value)) < 500


def test_a_reload_of_a_broken_file_changes_nothing(mesh):
    config = mesh.folder / "dmfpeer.toml"
    config.write_text('tag = ["role=old"]')
    hurried = patched("from dmfpeer.daemon import textfile\ntextfile.READ_DEADLINE_S = 0.2")
    a = mesh.start("a", f"--config={config}", launcher=hurried).wait_up()
    keys = a.status()["key_fingerprints"]

    def reload_fails(cause):
        a.reload()
        until(lambda: re.search(f"changed nothing: .*{cause}", a.problems()))
        assert (a.status()["tags"], a.status()["key_fingerprints"]) == ({"role": "old"}, keys)

    for content, cause in BROKEN_FILES:
        config.write_bytes(content)
        reload_fails(cause)
    config.write_text('tag = ["role=new"]')
    mesh.key_file.unlink()
    os.mkfifo(mesh.key_file)
    reload_fails("key file .* did not end")
    mesh.key_file.unlink()
    mesh.new_key_file("cluster")
    a.reload()
    until(lambda: a.status()["tags"] == {"role": "new"})
    assert not a.problems()
    assert "Traceback" not in a.log


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--key-file=/dev/urandom", "/dev/urandom is over 1 MiB"),
        ("--config=/dev/zero", "/dev/zero is over 1 MiB"),
        ("--key-file=/", "Is a directory"),
        ("--key-file=two\nlines", "two\\nlines: No such file"),
    ],
)
def test_a_path_that_is_no_file_of_text_stops_the_start_with_one_line(flag, cause):
    refused = command("run", flag)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert cause in refused.stderr


def test_a_key_may_come_through_a_pipe():
    reader, writer = os.pipe()
    with open(reader) as _, open(writer, "w") as pipe:
        pipe.write(generate_key())
        pipe.close()
        assert len(read_keys(Path(f"/dev/fd/{reader}"))) == 1
