import html
import json
import os
import re
import shutil
import subprocess

import pytest
from roads import car, road, straight

import world4scorer as w4s
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.report.page import write_report

HOSTILE = "</script><img src=x onerror=document.title='broken'>"
# Uses the page as a reader would, and leaves what it saw in the title.
PROBE = """<script>
const seen = {}, picture = () => document.getElementById("top").toDataURL();
const options_ = document.querySelectorAll("[role=option]"), slider = document.getElementById("time");
seen.scenes = options_.length;
seen.failures = document.getElementById("failures").textContent;
seen.images = document.querySelectorAll("img").length;
options_[options_.length - 1].click();
seen.token = document.getElementById("token").textContent;
let before = picture();
slider.value = 33; slider.dispatchEvent(new Event("input"));
seen.moved = picture() !== before; seen.clock = document.getElementById("clock").textContent; before = picture();
document.querySelector("[data-by=true]").click();
seen.recoloured = picture() !== before;
document.title = JSON.stringify(seen);
</script>"""


def use_in_browser(page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    (tmp_path / "probed.html").write_text(page.read_text(encoding="utf-8").replace("</body>", PROBE), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run([browser, *flags, (tmp_path / "probed.html").as_uri()], capture_output=True, timeout=120)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout.decode())[1]))


def page_data(page):
    return json.loads(re.search('id="data">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


def test_a_runs_report(run, town_scenes, tmp_path, w4s_command):
    results = evaluate([run], town_scenes, tmp_path)
    assert w4s_command("report", tmp_path)[0] == 0
    text, scenes = (tmp_path / "report.html").read_text(encoding="utf-8"), page_data(tmp_path / "report.html")["scenes"]
    assert "not a NAVSIM result" in text
    assert f"<b>{results['planners']['world4scorer']['pdms']:.1f}</b>" in text
    assert not re.search(r'(src|href)="(?!data:)', text)
    assert [scene["score"] for scene in scenes] == sorted(scene["score"] for scene in scenes)
    for scene in scenes:
        assert 100 * scene["pool"]["true"][scene["pool"]["chosen"]] == pytest.approx(scene["score"], abs=0.6)
    seen = use_in_browser(tmp_path / "report.html", tmp_path)
    assert (seen["scenes"], seen["token"], seen["clock"]) == (120, scenes[-1]["token"], "3.3 s")
    assert (seen["moved"], seen["recoloured"]) == (True, True)
    assert scenes[0]["failures"][0]["reason"] in seen["failures"]


def test_names_from_the_data_stay_text(tmp_path):
    scene = road(token=HOSTILE, log_name=HOSTILE, tracks=[car(HOSTILE, 25)], human=straight(10, -3))
    store = w4s.save_scenes([scene, road(human=straight())], tmp_path / "scenes")
    evaluate(["constant_velocity"], store, out := tmp_path / "out")
    write_report(out, tmp_path / "report.html", [HOSTILE])
    assert "<img src=x" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    seen = use_in_browser(tmp_path / "report.html", tmp_path)
    assert (seen["scenes"], seen["token"], seen["images"]) == (1, HOSTILE, 4)
    assert f"hits vehicle {HOSTILE}" in seen["failures"]
