import os
import shutil
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shardplan.runtime.share.folder_store import FolderStore
from shardplan.runtime.share.redis_connection import Connection
from shardplan.runtime.share.redis_store import RedisStore
from shardplan.runtime.share.store import KEEP_S, StoreError
from tests.lossy_line import LossyLine
from tests.redis_server import Redis
from tests.runtime.share.shared_step import outcomes

SPACE = "0" * 32


@pytest.fixture(params=["folder", "redis"])
def open_store(request, tmp_path):
    if request.param == "folder":
        return lambda space=SPACE: closing(FolderStore(tmp_path / "new", space, may_create=True))
    url = request.getfixturevalue("redis").url
    return lambda space=SPACE: closing(RedisStore(url, space))


def fault_of(url):
    with pytest.raises(StoreError) as caught, closing(RedisStore(url, SPACE)) as store:
        store.put_if_absent("a", "1")
    assert "s3cret" not in str(caught.value)
    return caught.value


def test_the_first_value_stays(open_store):
    name = "tests/é.py::test[\r\n\udc80../]" * 40
    with open_store() as store, open_store("1" * 32) as other:
        assert [store.put_if_absent(name, value) for value in "01"] == ["0", "0"]
        assert store.read([name, *["absent"] * 1500]) == ["0", *[None] * 1500]
        assert other.read([name]) == [None]


def test_racing_shards_agree_on_every_holder(open_store):
    def claim_all(shard):
        with open_store() as store:
            return [store.put_if_absent(str(unit), str(shard)) for unit in range(200)]

    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(claim_all, range(6))
    assert others == [first] * 5


def test_a_folder_forgets_only_its_own_old_builds(tmp_path):
    old, recent, foreign = (tmp_path / name for name in ("shardplan-" + "a" * 32, "shardplan-" + "b" * 32, "mine"))
    for folder in (old, recent, foreign):
        folder.mkdir()
    for folder in (old, foreign):
        os.utime(folder, (0, 0))
    FolderStore(tmp_path, SPACE, may_create=True).put_if_absent("a", "1")
    assert [folder.exists() for folder in (old, recent, foreign)] == [False, True, True]


def test_keys_expire_and_go_to_the_database_that_is_named(redis):
    with closing(RedisStore(f"{redis.url}/3", SPACE)) as store:
        store.put_if_absent("a", "1")
    assert KEEP_S - 600 < int(redis.cli("-n", "3", "ttl", f"shardplan:{SPACE}")) <= KEEP_S


def test_a_user_needs_only_the_documented_rights(redis):
    redis.cli("acl", "setuser", "ci", "on", ">pw", "~shardplan:*", *"+multi +exec +hsetnx +hget +hmget +expire".split())
    with closing(RedisStore(f"redis://ci:pw@127.0.0.1:{redis.port}", SPACE)) as store:
        assert (store.put_if_absent("a", "1"), store.read(["a"])) == ("1", ["1"])


def test_tls_checks_the_certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis(tmp_path, *options, tls=True) as redis:
        with closing(RedisStore(f"{redis.url}?ssl_ca_certs={certificate}", SPACE)) as store:
            assert store.put_if_absent("a", "1") == "1"
        assert "not trusted" in str(fault_of(redis.url))
        assert "rediss://" in str(fault_of(redis.url_at(redis.port)))


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret/x@127.0.0.1",
        "redis://:s3cret#x@127.0.0.1",
        "redis://:s3cret",
        "redis://:s3cret[@127.0.0.1",
        "redis://127.0.0.1?password=s3cret",
    ],
)
def test_a_mistyped_url_is_not_shown(url):
    assert "percent-encoded" in str(fault_of(url))


def test_a_refusal_is_a_clear_answer(redis):
    faults = [fault_of(redis.url.replace("s3cret", "s3cret2")), fault_of(f"redis://127.0.0.1:{redis.port}")]
    redis.cli("config", "set", "maxmemory", "1")
    faults.append(fault_of(redis.url))
    redis.stop()
    faults.append(fault_of(redis.url))
    assert [(str(fault), fault.may_have_written) for fault in faults] == [
        ("Redis refused the user or the password", False),
        ("Redis wants a password", False),
        ("Redis refused a command (OOM)", False),
        ("Redis cannot be reached (Connection refused)", False),
    ]


def test_a_silent_server_is_given_up_on(redis, monkeypatch):
    monkeypatch.setattr("shardplan.runtime.share.redis_connection.TIMEOUT_S", 0.5)
    with LossyLine(redis.port, lambda request: "silence") as line:
        assert "did not answer" in str(fault_of(redis.url_at(line.port)))


@pytest.mark.parametrize(("losses", "outcome"), [(1, "claimed"), (2, "unclaimed")])
def test_a_claim_whose_reply_is_lost_is_asked_again_and_runs_in_any_case(step, redis, losses, outcome):
    fates = ["unanswered"] * losses
    lines = [step.whole("x", 1)]
    with LossyLine(redis.port, lambda request: fates.pop() if b"claim/x" in request and fates else "arrives") as line:
        first = step.lines(0, *lines, SHARDPLAN_SHARE=redis.url_at(line.port))
    owner = step.lines(1, *lines, SHARDPLAN_SHARE=redis.url)
    assert (first.ran, outcomes(first), owner.ran) == (["x"], {"x": outcome}, [])


def interrupt(_):
    pytest.fail("Timeout")  # As pytest-timeout does, from a signal's handler.


def test_a_traceback_with_variables_shows_no_password(redis, monkeypatch):
    monkeypatch.setattr(Connection, "_receive", interrupt)
    with pytest.raises(pytest.fail.Exception) as caught:
        RedisStore(redis.url, SPACE).read(["a"])
    frames = traceback.StackSummary.extract(traceback.walk_tb(caught.tb.tb_next), capture_locals=True)
    shown = "".join(frames.format())
    assert "AUTH" in shown
    assert "s3cret" not in shown


def test_the_reply_to_an_interrupted_claim_is_not_taken_for_the_next(redis, monkeypatch):
    with closing(RedisStore(redis.url, SPACE)) as store:
        store.put_if_absent("taken", "1")
        with monkeypatch.context() as patch, pytest.raises(pytest.fail.Exception):
            patch.setattr(Connection, "_receive", interrupt)
            store.put_if_absent("taken", "0")
        assert store.put_if_absent("free", "0") == "0"
