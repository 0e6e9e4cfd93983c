import os
import shutil
import ssl
import subprocess
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from shardplan.runtime.share.redis import Connection, RedisStore
from shardplan.runtime.share.stores import KEEP_S, FolderStore, StoreError
from tests.lossy_line import LossyLine
from tests.redis_server import Redis
from tests.runtime.share.shared_step import outcomes

SPACE = "0" * 32
COMMON_GROUP = 60000


@pytest.fixture(params=["folder", "redis"])
def open_store(request, tmp_path):
    if request.param == "folder":
        return lambda space=SPACE: closing(FolderStore(tmp_path / "new", space, may_create=True))
    url = request.getfixturevalue("redis").url
    return lambda space=SPACE: closing(RedisStore(url, space))


def fault_of(url):
    with pytest.raises(StoreError) as caught, closing(RedisStore(url, SPACE)) as store:
        store.put_if_absent("a", "1")
    assert "s3cret" not in str(caught.value) and "127.0" not in str(caught.value)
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


@contextmanager
def as_user(number):
    """Each has a group of their own and one in common, and a umask that shares nothing."""
    umask, groups = os.umask(0o077), os.getgroups()
    os.setgroups([COMMON_GROUP])
    os.setegid(number)
    os.seteuid(number)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)
        os.umask(umask)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize(("mode", "below"), [(0o770, ""), (0o2770, ""), (0o777, ""), (0o1777, ""), (0o1777, "a/b")])
def test_two_users_share_a_folder_and_clean_up_after_each_other(mode, below):
    with tempfile.TemporaryDirectory(dir="/tmp") as top:  # Only its owner can reach `tmp_path`.
        os.chown(top, 0, COMMON_GROUP)
        Path(top).chmod(mode)
        root = Path(top, below)
        for user in (60001, 60002):
            with as_user(user):
                store = FolderStore(root, SPACE, may_create=True)
                assert [store.put_if_absent(name, str(user)) for name in ("a", str(user))] == ["60001", str(user)]
        (old,) = root.glob("shardplan-*")
        assert old.stat().st_mode & 0o777 == mode & 0o777
        os.utime(old, (0, 0))
        with as_user(60002):
            FolderStore(root, "1" * 32, may_create=True).put_if_absent("a", "1")
        # A sticky folder keeps the emptied one for its owner to remove.
        assert not list(old.iterdir()) if root.stat().st_mode & 0o1000 else not old.exists()


def test_keys_expire_and_go_to_the_database_that_is_named(redis):
    with closing(RedisStore(f"{redis.url}/3", SPACE)) as store:
        store.put_if_absent("a", "1")
    assert KEEP_S - 600 < int(redis.cli("-n", "3", "ttl", f"shardplan:{SPACE}")) <= KEEP_S


def test_a_user_needs_only_the_documented_rights(redis):
    redis.cli("acl", "setuser", "ci", "on", ">pw", "~shardplan:*", *"+multi +exec +hsetnx +hget +hmget +expire".split())
    with closing(RedisStore(f"redis://ci:pw@127.0.0.1:{redis.port}", SPACE)) as store:
        assert (store.put_if_absent("a", "1"), store.read(["a"])) == ("1", ["1"])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """As in Redis's own guide, the authority has no key usage, which strict checking demands."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("keys")
    new = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    script = f"""
        for name in ca stranger; do {new} -x509 -subj /CN=$name -keyout $name.key -out $name.crt; done
        for name in server:127.0.0.1 client:127.0.0.9; do
          echo subjectAltName=IP:${{name#*:}} > names
          name=${{name%:*}}
          {new} -subj /CN=$name -keyout $name.key -out request
          openssl x509 -req -in request -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out $name.crt
        done
        cat client.crt client.key > client.pem
        openssl pkey -in client.key -aes128 -passout pass:word -out locked.key
        """
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder


def with_tls(keys, *options, name="server"):
    files = {"cert": f"{name}.crt", "key": f"{name}.key", "ca-cert": "ca.crt"}
    named = [word for kind, file in files.items() for word in (f"--tls-{kind}-file", keys / file)]
    return Redis(keys, *named, *options, tls=True)


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_tls_takes_a_client_certificate_and_says_why_it_failed(keys, monkeypatch, protocol):
    def as_in_python_3_13(**options):
        context = usual_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    monkeypatch.chdir(keys)
    faults = {
        "": "may want a client certificate",
        "&ssl_certfile=stranger.crt&ssl_keyfile=stranger.key": "refused the client certificate",
        "&ssl_certfile=client.crt": "no certificate with its unencrypted key",
        "&ssl_certfile=client.crt&ssl_keyfile=server.key": "no certificate with its unencrypted key",
        "&ssl_certfile=client.crt&ssl_keyfile=locked.key": "no certificate with its unencrypted key",
        "&ssl_keyfile=client.key": "no ssl_certfile",
    }
    with with_tls(keys, "--tls-protocols", protocol) as redis:
        url = f"{redis.url}?ssl_ca_certs=ca.crt"
        for client in ("&ssl_certfile=client.crt&ssl_keyfile=client.key", "&ssl_certfile=client.pem"):
            with closing(RedisStore(url + client, SPACE)) as store:
                assert store.put_if_absent("a", "1") == "1"
        for client, said in faults.items():
            assert said in str(fault_of(url + client))
        assert "not trusted (self" in str(fault_of(redis.url))
        assert "use rediss://" in str(fault_of(redis.url_at(redis.port)))


def test_tls_says_that_the_server_is_another_or_has_none(keys, redis, monkeypatch):
    with with_tls(keys, name="client") as other:
        assert str(fault_of(f"{other.url}?ssl_ca_certs={keys}/ca.crt")) == "Redis's certificate is for another host"
    monkeypatch.setattr("shardplan.runtime.share.redis.TIMEOUT_S", 0.5)
    assert "use redis://" in str(fault_of(redis.url_at(redis.port, "rediss")))


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret/x@127.0.0.1",
        "redis://:s3cret#x@127.0.0.1",
        "redis://:s3cret",
        "redis://:s3cret[@127.0.0.1",
        "redis://127.0.0.1?password=s3cret",
        "redis://:s3cret@127.0.0.1:1?ssl_ca_certs=ca.crt",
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
    monkeypatch.setattr("shardplan.runtime.share.redis.TIMEOUT_S", 0.5)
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
