"""Each report, opened in a real browser."""

import json
import shutil

import pytest
from commands import refusal_of, result_of
from hypothesis import given
from hypothesis import strategies as st
from known_outputs import extracted
from spanmill.pipeline.evaluation import assess
from spanmill.pipeline.reports.charts import linear
from spanmill.pipeline.reports.marks import Drawn, excerpt, marked
from tiny import documents, labelled

SCRIPT = "</p><script>document.title='run'</script><img src=//127.0.0.1:9/a.png>"
TYPE = '"><script>{{7*7}}</script>'
DOCUMENTS = [
    labelled(f"岚屿{SCRIPT}", ("brand", "岚屿"), (TYPE, SCRIPT), id=SCRIPT),
    labelled("红色和蓝色台灯", ("goods", "红色", "台灯"), ("goods", "蓝色台灯"), ("colour", "蓝色"), id="lamp"),
]
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def opened(browser):
    """Open a folder's report, with its own policy off so that only escaping keeps users' text inert."""

    def opened(folder, kind):
        result = result_of("report", folder)
        assert result["kind"] == kind
        page, requests = browser.new_page(bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{result['report']}")
        assert requests == [page.url]
        assert page.locator("script, img").count() == 0
        assert page.title().endswith(f"spanmill {kind}")
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        return page

    return opened


def headings(page):
    return set(page.locator("h2").all_inner_texts())


def test_a_model(opened, tmp_path):
    dev = DOCUMENTS + documents(10)
    found = [dict.fromkeys(document.entities[at < 2 :], 0.8) for at, document in enumerate(dev)]
    history = [{"epoch": 1, "loss": float("nan"), "f1": 0.5}, {"epoch": 2, "loss": 0.3, "f1": 0.9}]
    record = {"paradigm": "crf", "encoder": SCRIPT, "best_epoch": 2, "history": history, "dev": assess(dev, found)}
    (tmp_path / "training.json").write_text(json.dumps(record))
    page = opened(tmp_path, "model")
    assert headings(page) == {
        "Dev scores",
        "Training loss",
        "Scores by type",
        "Calibration",
        "Confusion",
        "Worst errors",
    }
    assert page.locator("dd").first.inner_text() == "95.8"
    assert page.locator("#errors .passage").all_inner_texts()[:2] == [DOCUMENTS[0].text] * 2
    assert page.locator("mark.wrong").all_inner_texts() == ["岚屿", "红色", "台灯"]


def test_a_comparison(opened, tmp_path):
    results = [
        {
            "paradigm": name,
            "f1": f1,
            "low": f1 - 0.01,
            "high": f1 + 0.01,
            "seeds": [{"f1": f1}],
            "documents_per_second": speed,
        }
        for name, f1, speed in (("span", 0.7, 50), (TYPE, 0.8, 100), ("idcnn-crf", 0.6, 9000))
    ]
    failure = {"paradigm": "mrc", "seed": 1, "error": SCRIPT}
    (tmp_path / "comparison.json").write_text(json.dumps({"results": results, "failures": [failure]}))
    page = opened(tmp_path, "comparison")
    assert page.locator("#ranking tbody th").all_inner_texts() == [TYPE, "span", "idcnn-crf"]
    assert page.locator("#failed p").inner_text() == f"mrc, seed 1: {SCRIPT}"
    assert (page.locator("g.s0 circle").count(), page.locator("g.s1 circle").count()) == (2, 1)


def test_an_output(opened, tmp_path):
    files = {"dt=2026-12-01/a.parquet": DOCUMENTS, "dt=2026-12-02/a.parquet": [*documents(3), labelled("", id="e")]}
    page = opened(extracted(files, tmp_path / "corpus", tmp_path / "output"), "output")
    assert headings(page) >= {"Entities by type", "Scores", "Documents by night", "Latest runs", "Sample documents"}
    assert page.locator("dd").all_inner_texts() == ["6", "11", "1.83", "1", "0"]
    assert {each.text for each in DOCUMENTS} <= set(page.locator(".passage").all_inner_texts())
    assert page.locator("mark.fragment").all_inner_texts() == ["红色", "台灯"]
    assert page.locator("mark mark[data-label=colour]").inner_text() == "蓝色"
    assert page.locator(f"mark[title^={json.dumps(TYPE)}]").inner_text() == SCRIPT

    for name in files:
        (tmp_path / "corpus" / name).write_bytes(b"changed")
    assert opened(tmp_path / "output", "output").locator(".passage").count() == 0


def test_nothing_found_still_makes_a_report(opened, tmp_path):
    output = extracted({"a.parquet": [labelled("没有")]}, tmp_path / "corpus", tmp_path / "output")
    assert opened(output, "output").locator("dd").all_inner_texts()[:2] == ["1", "0"]
    (tmp_path / "training.json").write_text(json.dumps({"history": [], "dev": assess(DOCUMENTS, [{}, {}])}))
    assert opened(tmp_path, "model").locator("dd").first.inner_text() == "0.0"


def test_other_folders_are_refused(tmp_path):
    assert "nothing to report on" in refusal_of("report", tmp_path)
    (tmp_path / "training.json").write_text("{")
    assert "training.json: damaged" in refusal_of("report", tmp_path)


@given(st.lists(st.sets(st.integers(0, 10), min_size=2, max_size=4).map(sorted), max_size=6))
def test_marks_keep_the_text_and_cover_exactly_their_entities(edges):
    text = "abcdefghij"
    entities = [Drawn(str(at), list(zip(each[::2], each[1::2], strict=False))) for at, each in enumerate(edges)]
    covered = dict.fromkeys((entity.type for entity in entities), "")

    def flat(nodes):
        for node in nodes:
            inside = node if isinstance(node, str) else "".join(flat(node.children))
            if not isinstance(node, str):
                covered[node.entity.type] += inside
            yield inside

    assert "".join(flat(marked(text, entities))) == text
    assert covered == {each.type: "".join(text[start:end] for start, end in each.spans) for each in entities}


def test_a_long_text_is_cut_around_its_focus():
    first, before, mark, after, last = excerpt(
        "前" * 5000 + "岚屿" + "后" * 5000, [Drawn("brand", [(5000, 5002)])], 5000
    )
    assert (first, mark.children, last, len(before + after)) == ("…", ["岚屿"], "…", 398)


@given(st.lists(st.integers(0, 10**7).map(lambda value: value / 1000), min_size=1, max_size=3))
def test_an_axis_spans_its_values_with_distinct_ticks(values):
    axis = linear("", values)
    assert axis.low - 1e-6 <= min(values) <= max(values) <= axis.high + 1e-6
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8
