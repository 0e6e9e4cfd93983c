import base64
import gzip
import io
import json
import random
import subprocess
import tarfile

import pytest

from shardplan.pipeline.bundle import pack, start_for, unpack
from shardplan.pipeline.joining import FEATURES, runtime_files
from shardplan.runtime.plans import MAX_PLAN_BYTES, PlanError
from tests.runtime.step import VALIDATE


@pytest.mark.parametrize("alphabet", ["a", "ab", "abcdefgh \n", "".join(map(chr, range(1, 600)))])
def test_files_come_back_as_they_were(alphabet):
    chance = random.Random(0)
    words = ["".join(chance.choices(alphabet, k=chance.randint(1, 300))) for _ in range(120)]
    files = {"empty": "", "é/" + "long" * 40: "".join(chance.choices(words, k=300))}
    packed = pack(files, {"plan": alphabet})
    assert unpack(packed) == files | {"plan": alphabet}
    assert unpack(packed.removeprefix(start_for(files))) == {"plan": alphabet}


@pytest.mark.parametrize("tools", [[], ["busybox"]], ids=["GNU", "busybox"])
def test_tar_reads_the_two_parts_as_one_archive(tmp_path, tools):
    for length in range(1, 7):  # The runtime's part is padded by its length.
        files = {"runtime": "abcdef"[:length]}
        archive = subprocess.check_output([*tools, "base64", "-d"], input=pack(files, {"plan": "{}"}).encode())
        subprocess.run([*tools, "tar", "-xzf", "-", "-C", tmp_path], input=archive, check=True)
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files | {"plan": "{}"}


def test_the_text_depends_on_the_files_alone(monkeypatch):
    first = pack({"a": "one\n", "b": "two\n"}, {})
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert pack({"b": "two\n", "a": "one\n"}, {}) == first


def archive_of(name, kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member)
    return base64.b64encode(buffer.getvalue()).decode()


def test_what_shardplan_did_not_pack_is_refused():
    too_large = base64.b64encode(gzip.compress(bytes(MAX_PLAN_BYTES + 1024), 1)).decode()
    cut_short = pack({"a": "b"}, {})[:-8]
    for text in [
        "",
        "é",
        "abcd",
        cut_short,
        too_large,
        archive_of("../a"),
        archive_of("/a"),
        archive_of("a", tarfile.SYMTYPE),
    ]:
        with pytest.raises(PlanError, match="SHARDPLAN_BUNDLE cannot be read"):
            unpack(text)


def test_an_inline_step_needs_no_file_and_leaves_room_for_a_plan(step):
    step.tests("b", "def test_1(): ran('SHARDPLAN_BUNDLE' in os.environ)")
    bundle = pack(runtime_files(FEATURES.keys() - {"share"}), {"t.json": json.dumps(step.plan)})
    script = f"""{VALIDATE}; rm -r .buildkite
        d=$(mktemp -d) && printf %s "$SHARDPLAN_BUNDLE" | base64 -d | tar -xzf - -C "$d"
        SHARDPLAN_PLAN=$d/t.json && . "$d/runtime.sh"
        ( shardplan_split c1 0,1 || exit; pytest tests )"""
    job = step.run(script, SHARDPLAN_BUNDLE=bundle, **step.index(1))
    assert (job.status, job.ran) == (0, ["False"]), job
    assert len(bundle) < 64 << 10  # Linux allows a variable 128 KiB.
