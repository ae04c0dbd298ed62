import json
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import lrkit
from lrkit import ScheduleError
from lrkit.schedule.base import KINDS

SAMPLE = Path(__file__).parent / "samples" / "version-1.yaml"
COSINE = lrkit.cosine(peak=3e-4, warmup=2000, end="10%")
TEXTS = {
    "json": '{"type": "cosine",\n"peak": 3e-4, "warmup": 2000, "end": "10%"}\n',
    "yaml": "type: cosine  # é\npeak: 3e-4\nwarmup: 2_000\nend: 10%\n",
    "YML": "---\n<<: {type: Cosine, warmup: 1}\npeak: '3e-4'\nwarmup: 02000\nend: 10%\n",
    "toml": 'version = 1\ntype = "cosine"\npeak = 3e-4\nwarmup = 2_000\nend = "10%"\n',
}


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_each_format_gives_the_same_schedule(tmp_path, suffix, encoding, newline):
    path = tmp_path / f"schedule.{suffix}"
    path.write_text(TEXTS[suffix], encoding=encoding, newline=newline)
    assert lrkit.load(path) == lrkit.load(str(path)) == COSINE


def test_a_schedule_and_any_mapping_load():
    assert lrkit.load(COSINE) is COSINE
    assert lrkit.load(MappingProxyType(COSINE.to_dict())) == COSINE
    assert lrkit.load({"type": "chain", "parts": (COSINE,)}) == lrkit.chain(COSINE)


def test_the_stored_sample_has_every_kind():
    assert set(re.findall(r"type: (\w+)", SAMPLE.read_text())) == set(KINDS) - {"custom"}


def test_the_stored_sample_means_what_it_meant():
    # Each part is 10 long. These are the values in the middle of each, from its formula.
    middles = [0.75, 0.5, 0.5, 0.5, 0.7, 0.55, 0.125, 0.1, 1 / 3, 0.625, 2 / 3, 0.5, 0.75, 0.7]
    middles += [0.5, 0.85, 0.75, 0.5, 0.5, 0.6, 0.25, 0.25, 0.1, 0.25, 2 / 3, 0.8, 0.4**0.5]
    middles += [6 / 64, 0.05, 0.5**0.5, 0.25, 0.75, 0.6, 0.25, 0.5, 0.6, 0.625]
    assert lrkit.load(SAMPLE).over().values()[5::10] == pytest.approx(middles)


def test_every_kind_loads_back_equal(tmp_path):
    schedule = lrkit.load(SAMPLE)
    (tmp_path / "a.json").write_text(json.dumps(schedule.to_dict()))
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(schedule.to_dict()))
    assert lrkit.load(tmp_path / "a.json") == lrkit.load(tmp_path / "a.yaml") == schedule
    assert pickle.loads(pickle.dumps(schedule)) == schedule


lengths = st.integers(1, 10**9) | st.sampled_from(["5%", 0.25, "3 epochs", "2B tokens"])
levels = st.floats(0, 1) | st.just("10%")
schedules = st.recursive(
    st.builds(lrkit.cosine, warmup=lengths, end=levels, length=lengths)
    | st.builds(lrkit.ramp, lengths, end=levels),
    lambda parts: (
        st.builds(lrkit.chain, parts, parts)
        | st.builds(lambda a, b: a * b + 0.5, parts, parts)
        | st.builds(lambda a, n: a.shift(n).stepwise(n).until(n), parts, lengths)
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(schedules)
def test_any_schedule_loads_back_equal(schedule):
    assert lrkit.load(json.loads(json.dumps(schedule.to_dict()))) == schedule


def test_the_largest_schedules_load_back():
    deep = lrkit.knots({0: 1})
    for _ in range(31):
        deep = lrkit.chain(deep)
    for schedule in deep, lrkit.knots(dict.fromkeys(range(20000), 1)):
        assert lrkit.load(schedule.to_dict()) == schedule


def bomb(line):
    lines = [line.format(i=i, uses=", ".join([f"*a{i - 1}"] * 9)) for i in range(1, 30)]
    return "\n".join(["a0: &a0 {k: 1}", *lines])


BAD_FILES = {
    "twice.json": ('{"type": "cosine", "end": 0, "end": 1}', '"end" is given twice'),
    "twice.yaml": ("type: cosine\nend: 0\nend: 1", '"end" is given twice'),
    "twice-merged.yaml": ("<<: {type: cosine}\nend: 0\nend: 1", '"end" is given twice'),
    "twice-spelled.yaml": ("type: knots\npoints: {10: 1, 1_0: 2}", "given twice"),
    "twice.toml": ('type = "cosine"\nend = 0\nend = 1\n', "overwrite.*line 3"),
    "syntax.json": ('{"type": "cosine"\n"end": 0}', "not valid JSON.*line 2"),
    "comment.json": ('// mine\n{"type": "cosine"}', "no comments"),
    "syntax.yaml": ("type: cosine\n\tend: 0", r"not valid YAML.*line 2, which has a tab"),
    "two.yaml": ("type: cosine\n---\ntype: linear", "single document"),
    "code.yaml": ("type: !!python/name:os.getcwd ''", "tag"),
    "tagged.yaml": ("type: !!bool cosine", "not valid YAML"),
    "control.yaml": ("type: \x1b[31m", "not valid YAML"),
    "empty.yaml": ("# nothing\n", "holds nothing"),
    "blank.yaml": ("type:\nwarmup: 100", 'has no "type"'),
    "list.json": ("[1, 2]", "A config has keys"),
    "typo.yaml": ("type: cosine\nwarmpu: 100", 'Did you mean "warmup"'),
    "nan.json": ('{"type": "cosine", "peak": NaN}', "peak=nan"),
    "future.yaml": ("version: 2\ntype: cosine", "Upgrade lrkit"),
    "schedule.txt": ("type: cosine", "must end in"),
    "large.yaml": ("#" * 1_000_001, "limit of 1000000 bytes"),
    "large.json": (" " * 4_000_001, "limit of 4000000 bytes"),
    "deep.json": ("[" * 100_000, "100 deep"),
    "deep.yaml": ("- " * 100_000, "100 deep"),
    "brackets.yaml": ("[a, " * 50_000, "100 deep"),
    "deep.toml": ("a = " + "[" * 100_000, "100 deep"),
    "dotted.toml": ("a." * 100_000 + "a = 1", "100 deep"),
    "cycle.yaml": ("&a {type: chain, parts: [*a]}", "contains itself"),
    "aliases.yaml": (bomb("a{i}: &a{i} [{uses}]"), "250000 values"),
    "merges.yaml": (bomb("a{i}: &a{i} {{<<: [{uses}]}}"), "250000 values"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name):
    text, cause = BAD_FILES[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(ScheduleError, match=f"{name}: .*{cause}") as caught:
        lrkit.load(tmp_path / name)
    assert str(caught.value).isprintable()


def test_brackets_in_text_are_no_nesting(tmp_path):
    (tmp_path / "notes.yaml").write_text("type: cosine\n" + "# decays over [0, 1)\n" * 300)
    assert lrkit.load(tmp_path / "notes.yaml") == lrkit.cosine()


def test_what_is_no_file_is_refused(tmp_path):
    (tmp_path / "folder.yaml").mkdir()
    for name in "folder.yaml", "absent.yaml", "nul\0.yaml":
        with pytest.raises(ScheduleError, match="cannot be read"):
            lrkit.load(tmp_path / name)
    with pytest.raises(ScheduleError, match="None is not a schedule"):
        lrkit.load(None)


def test_mappings_have_the_limits_of_files():
    cycle = {"type": "chain", "parts": []}
    cycle["parts"].append(cycle)
    with pytest.raises(ScheduleError, match="contains itself"):
        lrkit.load(cycle)
    wide = {"type": "hold", "length": 1}
    for _ in range(20):
        wide = {"type": "chain", "parts": [wide] * 9}
    with pytest.raises(ScheduleError, match="250000 values"):
        lrkit.load(wide)


def test_importing_lrkit_imports_no_parser():
    code = "import lrkit, sys; print(*{'yaml', 'tomllib', 'tomli', 'omegaconf'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
