"""What `w4s prepare` reuses, finds and counts."""

import gzip
import json
import pickle
import shutil

import pytest
from bench2drive.test_clips import clips  # noqa: F401 (a fixture)

import world4scorer as w4s
from world4scorer.prepare import parts
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options, find_source


@pytest.fixture
def dataset(town, tmp_path):
    return shutil.copytree(town, tmp_path / "town", ignore=shutil.ignore_patterns("trainval"))


def test_an_annotation_rewritten_in_place_is_other_scenes(clips, tmp_path):  # noqa: F811
    copy = shutil.copytree(clips, tmp_path / "clips")
    prepare(copy, tmp_path / "scenes", workers=1)
    path = next(copy.rglob("00015.json.gz"))
    path.write_bytes(gzip.compress(json.dumps({**json.loads(gzip.decompress(path.read_bytes())), "speed": 1}).encode()))
    with pytest.raises(w4s.InputError, match="already holds other scenes"):
        prepare(copy, tmp_path / "scenes")


@pytest.mark.parametrize("suffix", ["log", "map", "note", "city"])
def test_a_part_that_a_power_cut_damaged_is_made_again(dataset, tmp_path, monkeypatch, suffix):
    whole = prepare(dataset, tmp_path / "whole", workers=1)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("world4scorer.prepare.prepare.write_store", None)
        prepare(dataset, tmp_path / "resumed", workers=1)
    (folder,) = tmp_path.glob("resumed/.parts-*")
    for path in {min(folder.glob(f"*.{suffix}")), max(folder.glob("*.note"))}:
        content, half = path.read_bytes(), path.stat().st_size // 2
        path.write_bytes(content[:half] + bytes(len(content) - half))
    assert prepare(dataset, tmp_path / "resumed", workers=1).content_digest == whole.content_digest


@pytest.mark.parametrize(
    ("logs", "images"),
    [("test_navsim_logs", "test_sensor_blobs"), ("openscene-v1.1/meta_datas", "openscene-v1.1/sensor_blobs")],
)
def test_the_folders_that_the_download_scripts_leave(dataset, logs, images):
    (dataset / logs).parent.mkdir(exist_ok=True)
    (dataset / "navsim_logs").rename(dataset / logs)
    (dataset / "sensor_blobs").rename(dataset / images)
    expected = [(path, dataset / images / "test", "test") for path in sorted((dataset / logs).glob("test/*.pkl"))]
    for root in (dataset, (dataset / logs).parent, dataset / logs, dataset / logs / "test"):
        for split in (None, str(dataset / "config/train_test_split/town_test.yaml")):
            source = find_source(root, Options(split))
            assert ([unit[1:] for unit in source.units], source.maps) == (expected, dataset / "maps")


def test_logs_that_give_no_scene_are_named_and_counted(dataset, tmp_path, capsys):
    (dataset / "navsim_logs/test/short.pkl").write_bytes(pickle.dumps([]))
    assert prepare(dataset, tmp_path / "scenes", workers=1).source["logs_without_scenes"] == 1
    assert "short.pkl" in capsys.readouterr().err


def test_a_cache_without_a_split_keeps_its_second_stage_out_of_the_mean(mini, tmp_path, monkeypatch):
    cache, read_cache = mini / "metric_cache/v2", parts.read_cache
    first, *others = sorted(cache.rglob("metric_cache.pkl"))

    def with_one_synthetic(path):
        scene = read_cache(path)
        moments = [moment._replace(synthetic=path == first) for moment in scene.drive.moments]
        return scene._replace(drive=scene.drive._replace(moments=moments))

    monkeypatch.setattr(parts, "read_cache", with_one_synthetic)
    store = prepare(cache, tmp_path, workers=1)
    assert (set(store), store.source["second_stage_left_out"]) == ({path.parent.name for path in others}, 1)
