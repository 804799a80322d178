"""Scenes that are saved again keep what their store knew of them."""

import pytest
from roads import road

import world4scorer as w4s
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options
from world4scorer.scene.store import group_tokens


def test_a_selection_keeps_its_source_split_and_caveats(mini, prepared, tmp_path):
    tokens = list(prepared("generated"))[:3]
    (split := tmp_path / "mine.yaml").write_text(f"frame_interval: 1\ntokens: {[*tokens, 'absent']}")
    store = prepare(mini, tmp_path / "partial", Options(str(split), partial=True))
    assert w4s.save_scenes(store.values(), tmp_path / "all").source == store.source
    some = w4s.save_scenes([store[tokens[0]]], tmp_path / "some")
    assert (some.source, some.logs[0].split) == ({**store.source, "subset": True}, "test")
    mixed = w4s.save_scenes([*some.values(), road()], tmp_path / "mixed").source
    assert mixed["kind"] == f"{store.source['kind']} and own data"
    assert (mixed.get("split"), mixed["missing_scenes"], mixed["subset"]) == (None, 1, True)


def test_a_selection_keeps_its_whole_groups_and_never_mixes_the_stages(two_stage, tmp_path):
    scenes = [two_stage[token] for token in sorted(group_tokens(two_stage.groups[0]))]
    assert w4s.save_scenes(scenes, tmp_path / "one").groups == two_stage.groups[:1]
    with pytest.raises(w4s.InputError, match="no whole two-stage group"):
        w4s.save_scenes(scenes[1:], tmp_path / "broken")
