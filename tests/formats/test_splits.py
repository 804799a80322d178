"""Splits compose as in Hydra, or are refused."""

import pytest

from world4scorer.errors import InputError
from world4scorer.formats.navsim_splits import read_split
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options

FILES = {
    "parent": "defaults: [{scene_filter: base}]\ndata_split: test\n",
    "scene_filter/base": "frame_interval: 1\ntokens: [a, b]\nmax_scenes: 5\n",
    "scene_filter/other": "frame_interval: 2\ntokens: [c]\n",
    "scene_filter/self_last": "defaults: [base]\nframe_interval: 3\ntokens: null\n",
    "scene_filter/self_first": "defaults: [_self_, base]\nframe_interval: 3\n",
    "scene_filter/both": "defaults: [base, other.yaml]\n",
    "scene_filter/loop": "defaults: [loop]\n",
}
# The expected interval, tokens and max_scenes are those that Hydra 1.3 composes.
COMPOSED = [
    ("defaults: [parent]", (1, {"a", "b"}, 5)),
    ("defaults: [{scene_filter: self_last}]", (3, None, 5)),
    ("defaults: [{scene_filter: self_first}]", (1, {"a", "b"}, 5)),
    ("defaults: [{scene_filter: both}]", (2, {"c"}, 5)),
    ("defaults: [parent, {override scene_filter: other}]", (2, {"c"}, None)),
    ("defaults: [parent]\nscene_filter: {tokens: [d], max_scenes: null}", (1, {"d"}, None)),
    ("defaults: [_self_, parent]\nscene_filter: {tokens: [d]}", (1, {"a", "b"}, 5)),
]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "scene_filter").mkdir()

    def call(text):
        for name, content in {**FILES, "mine": text}.items():
            (tmp_path / f"{name}.yaml").write_text(content)
        return read_split(tmp_path / "mine.yaml")

    return call


@pytest.mark.parametrize(("text", "expected"), COMPOSED)
def test_defaults_compose(read, text, expected):
    split = read(text)
    assert (split.interval, split.tokens, split.max_scenes) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults: [absent]", "absent.yaml, which does not exist"),
        ("defaults: [{scene_filter: loop}]", "loop.yaml a second time"),
        ("defaults: [parent, {scene_filter: other}]", "name scene_filter twice"),
        ("defaults: [{override scene_filter: other}]", "none of its defaults names"),
        ("defaults: [{optional scene_filter: base}]", "optional scene_filter is unsupported"),
        ("defaults: [{scene_filter@other: base}]", "scene_filter@other is unsupported"),
        ("defaults: [{scene_filter: [base, other]}]", "scene_filter is unsupported"),
        ("defaults: parent", "defaults must be a list"),
        ("# @package _global_\ndefaults: [parent]", "@package"),
        ("defaults: [parent]\ndata_split: ${split}", "to be filled in"),
        ("defaults: [parent]\ntokens: [d]", "tokens must stand under scene_filter"),
        ("defaults: [parent]\nscene_filter: {token: [d]}", "unknown keys token"),
        ("scene_filter: base", "list it under defaults"),
        ("tokens: [a]\ntokens: [b]", "the key tokens twice"),
        ("tokens: a, b", "tokens must be a list"),
        ("max_scenes: -1", "max_scenes must be a whole number"),
        ("has_route: maybe", "has_route must be true or false"),
    ],
)
def test_what_is_not_understood_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_inherited_filter_chooses_its_scenes(mini, cases, tmp_path):
    store = prepare(mini, tmp_path, Options(str(cases / "splits/child.yaml")))
    assert list(store) == ["fdb35806fe6c1ad0", "30bd85c43acb9bd7"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("nuplan_style", "unknown keys scenario_tokens"), ("history9", "num_history_frames: 9, which is unsupported")],
)
def test_other_kinds_of_filter_are_refused_by_name(mini, cases, tmp_path, w4s_command, name, message):
    assert message in w4s_command("prepare", mini, tmp_path, "--split", cases / f"splits/{name}.yaml")[0]


def test_a_list_of_tokens_alone_skips_frames(cases):
    assert "frame_interval is 14" in read_split(cases / "splits/tokens_only.yaml").why_scenes_may_be_missed
    assert not read_split(cases / "splits/child.yaml").why_scenes_may_be_missed
