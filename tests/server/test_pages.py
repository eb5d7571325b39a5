"""Every page in Chromium, operated by keyboard, on a synthetic graph whose labels contain markup."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import INPUT_NOTE, TIMEOUT_SECONDS, TOKEN, run_server

from targi import load_graph
from targi.files import PROJECT_ROOT
from targi.server.diagram import build_diagram

SCRIPT_LABEL = "<script>alert(1)</script>"
QUOTED_LABEL = "\"&'</svg><img src=x onerror=alert(2)>"
ISOLATED_LABEL = "new"
REVERSED_FACT = ("Barenton", QUOTED_LABEL, "Kofi Mido")
CORRECTED_FACT = REVERSED_FACT[::-1]
PHONE_VIEWPORT = {"width": 360, "height": 700}
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}


def load_markup_graph():
    facts = pd.read_csv(PROJECT_ROOT / "examples/facts.csv").replace(
        {"Ada Baren": SCRIPT_LABEL, "born_in": QUOTED_LABEL}
    )
    facts.loc[len(facts)] = REVERSED_FACT
    labels = sorted({*facts["head"], *facts["tail"], ISOLATED_LABEL})
    return load_graph(facts, nodes=pd.DataFrame({"id": labels, "type": SCRIPT_LABEL, "description": QUOTED_LABEL}))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_review_workflow_in_browser(monkeypatch):
    monkeypatch.setattr("targi.audit.auditor.MAX_GRAPH_COPIES", 3)
    with (
        run_server(load_markup_graph(), "reviewed.csv", prepare=False) as (client, state),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
        script_events = []
        request_urls = []
        page.on("dialog", script_events.append)
        page.on("pageerror", script_events.append)
        page.on("request", lambda request: request_urls.append(request.url))

        page.goto(f"{client.base_url}/?token={TOKEN}")
        expect(page.locator("progress")).to_be_visible()
        assert TOKEN not in page.url
        state.prepare()
        for check_page in (check_review_page, check_suspects_page, check_entity_page, check_graph_page):
            check_page(page, client, state)
            assert page.locator("img, main script:not([src])").count() == 0
            page.set_viewport_size(PHONE_VIEWPORT)
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
            page.set_viewport_size(DESKTOP_VIEWPORT)
        assert script_events == []
        assert [url for url in request_urls if not url.startswith(client.base_url)] == []


def follow_link(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).first.press("Enter")


def submit_form(page, button_name):
    with page.expect_navigation():
        page.get_by_role("button", name=button_name).press("Enter")


def search_entity(page, text):
    page.get_by_label("Name or id").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def list_card_facts(page):
    return [tuple(card.locator("h2 bdi").all_inner_texts()) for card in page.locator(".card").all()]


def check_review_page(page, client, state):
    cards = page.locator(".card")
    expect(cards).to_have_count(12)
    page.wait_for_load_state()
    facts = list_card_facts(page)
    for key in "arsau":  # accept, reject, skip, accept, undo
        page.keyboard.press(key)
    expect(cards.nth(2).locator("output")).to_have_text("Skipped")
    page.wait_for_function("() => actionQueue.then(() => true)")
    assert state.decisions.get_decisions() == {facts[0]: "accepted", facts[1]: "rejected"}

    page.keyboard.press("k")
    expect(cards.nth(2)).to_be_focused()
    page.keyboard.press("j")
    expect(cards.nth(3)).to_be_focused()

    client.post_decision(facts[4], "accepted")  # conflicts with the click below
    cards.nth(4).get_by_role("button", name="Reject").click()
    expect(cards.nth(4).get_by_role("alert")).to_contain_text("accepted")
    assert state.decisions.get_decisions()[facts[4]] == "accepted"

    assert f"=> {facts[5][1]}(" in cards.nth(5).locator(".explanation code").first.inner_text()
    assert facts[5][0] in cards.nth(5).locator("svg").text_content()

    with page.expect_navigation():
        page.keyboard.press("n")
    assert "skipped=10" in page.url
    assert set(list_card_facts(page)).isdisjoint(facts[:2])

    page.get_by_label("Relation").select_option(QUOTED_LABEL)
    page.get_by_label("Type").select_option(SCRIPT_LABEL)
    submit_form(page, "Show")
    assert {relation for _, relation, _ in list_card_facts(page)} == {QUOTED_LABEL}
    expect(page.get_by_label("Type")).to_have_value(SCRIPT_LABEL)


def check_suspects_page(page, client, state):
    follow_link(page, "Suspects")
    expect(page.get_by_role("navigation", name="Problems")).to_be_visible()  # the audit has finished
    page.goto(f"{client.base_url}/suspects?problem=reversed")
    assert list_card_facts(page)[0] == REVERSED_FACT
    page.keyboard.press("c")
    expect(page.locator("output").first).to_have_text("Corrected")
    decisions = state.decisions.get_decisions()
    assert decisions[REVERSED_FACT] == "rejected"
    assert decisions[CORRECTED_FACT] == "accepted"


def check_entity_page(page, client, state):
    follow_link(page, "Entity")
    search_entity(page, ISOLATED_LABEL)
    assert page.locator("h1 bdi").inner_text() == ISOLATED_LABEL
    assert SCRIPT_LABEL in page.locator(".explanation").first.inner_text()  # the type that the prediction is based on

    search_entity(page, "<scr")
    assert page.locator("h1 bdi").inner_text() == SCRIPT_LABEL
    assert QUOTED_LABEL in page.locator(".facts").inner_text()
    page.get_by_label("Relation").select_option("head:parent_of")
    submit_form(page, "Predict")
    assert {fact[1:] for fact in list_card_facts(page)} == {("parent_of", SCRIPT_LABEL)}
    assert SCRIPT_LABEL in page.locator("svg").first.text_content()


def check_graph_page(page, client, state):
    follow_link(page, "Graph")
    follow_link(page, QUOTED_LABEL)
    text = page.locator("main").inner_text()
    assert INPUT_NOTE in text
    assert f"=> {QUOTED_LABEL}(X, Y)" in text
    with page.expect_download() as download:
        page.locator('a[href="/accepted.csv"]').press("Enter")
    assert list(CORRECTED_FACT) in pd.read_csv(Path(download.value.path())).to_numpy().tolist()


def test_diagram_coordinates():
    supporting_facts = [("x", "s", "h"), ("x", "q", "t"), ("y", "r", "t"), ("unrelated_head", "r", "unrelated_tail")]
    diagram = build_diagram(("h", "r", "t"), supporting_facts)
    boxes = [(box.entity, box.center_x, box.top_y) for box in diagram.boxes]
    assert boxes == [("h", 198, 0), ("t", 198, 144), ("x", 198, 72), ("y", 330, 72)]
    arrows = [(arrow.x, arrow.start_y, arrow.end_y, arrow.relation) for arrow in diagram.arrows]
    assert arrows == [(66, 26, 144, "r"), (198, 72, 26, "s"), (198, 98, 144, "q"), (330, 98, 144, "r")]
