"""The upload page in a real browser."""

import json
import re
import shutil
from urllib.parse import urlsplit

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

TOKEN = "a-token-for-this-test-only"
_DROP = """async ([name, content]) => {
  const files = new DataTransfer();
  files.items.add(new File([content], name));
  document.dispatchEvent(Object.assign(new Event("drop", { cancelable: true }), { dataTransfer: files }));
}"""
# Uploads wait until the test calls `release`.
_HOLD_UPLOADS = """() => {
  const [held, send] = [[], XMLHttpRequest.prototype.send];
  XMLHttpRequest.prototype.send = function (body) { held.push(() => send.call(this, body)); };
  window.release = () => held.splice(0).forEach((go) => go());
}"""


def drop(page, name, content="no trace"):
    expect(page.locator(".drop")).to_be_visible()
    page.evaluate(_DROP, [name, content])


def named(server, name):
    return [key for key, entry in server.listed().items() if entry["name"] == name]


def sign_in(page):
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")


def saved(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value


def test_a_second_drop_and_a_click_on_a_row_lose_no_running_upload(page, server, small):
    server.upload(("kept.gz", small.read_bytes()))
    page.goto(server.url)
    page.evaluate(_HOLD_UPLOADS)
    drop(page, "first.json")
    drop(page, "second.json")
    expect(page.get_by_role("progressbar")).to_have_count(2)
    with page.context.expect_page() as beside:
        page.get_by_role("link", name="kept.gz", exact=True).click()
    expect(beside.value.locator(".summary")).to_be_visible()
    assert page.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")

    page.evaluate("release()")
    for name in ("first.json", "second.json"):
        expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()
    assert urlsplit(page.url).path == "/"


@pytest.mark.usefixtures("chromium_only")
def test_downloads_bear_the_name_of_the_upload_which_can_be_changed(page, server, small):
    key = server.upload(("训练 тест.pt.trace.json.gz", small.read_bytes()))
    page.goto(server.url)
    assert saved(page, page.get_by_label("Download 训练")).suggested_filename == "训练_тест.pt.trace.json.gz"
    report = saved(page, page.get_by_label("JSON 训练"))
    assert report.suggested_filename == "训练_тест.report.json"
    assert json.loads(report.path().read_bytes())["traces"][0]["path"] == "训练_тест.pt.trace.json.gz"

    page.once("dialog", lambda dialog: dialog.accept("基线"))
    page.get_by_label("Rename 训练").click()
    page.get_by_role("link", name="基线", exact=True).click()
    page.wait_for_url(f"**/traces/{key}")
    names = [saved(page, control).suggested_filename for control in buttons_of_footer(page)]
    assert names == ["基线.report.html", "基线.report.json", "基线.perfetto.json.gz"]


@pytest.mark.usefixtures("chromium_only")
def test_a_download_waits_for_a_report_that_has_to_be_made_again(page, server, small):
    key = server.upload(("uncached.json.gz", small.read_bytes()))
    server.report(key)
    page.goto(server.url)
    (cache,) = (server.data / "cache").glob(f"*/{key}")
    shutil.rmtree(cache)
    report = saved(page, page.get_by_label("JSON uncached"))
    assert json.loads(report.path().read_bytes())["traces"][0]["path"] == "uncached.json.gz"


def buttons_of_footer(page):
    expect(page.locator("footer button")).to_have_count(3)
    return page.locator("footer button").all()


def test_the_list_keeps_its_place_when_it_changes(page, server, small):
    keys = [server.upload((f"row{number}.gz", small.read_bytes())) for number in range(16)]
    page.set_viewport_size({"width": 1280, "height": 400})
    page.goto(server.url)
    watched = page.get_by_role("link", name="row1.gz", exact=True)
    watched.evaluate("(link) => link.scrollIntoView({ block: 'center' })")
    top = watched.bounding_box()["y"]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Delete row3.gz").click()
    expect(page.get_by_role("link", name="row3.gz", exact=True)).to_have_count(0)
    assert watched.bounding_box()["y"] == pytest.approx(top, abs=40)  # At most the row that went
    assert keys[3] not in server.listed()


def test_a_ticked_upload_that_fails_does_not_block_a_comparison(page, server, small):
    keys = [server.upload((f"ticked{number}", small.read_bytes())) for number in range(3)]
    state = ["analyzing"]

    def with_state(route):
        listing = server.call("GET", "/internal/uploads").json()
        next(upload for upload in listing["uploads"] if upload["id"] == keys[2])["state"] = state[0]
        route.fulfill(json=listing)

    page.route("**/internal/uploads", with_state)
    page.goto(server.url)
    for number in range(3):
        page.get_by_label(f"Compare ticked{number}").check()
    expect(page.get_by_role("button", name="Compare two")).to_be_disabled()
    state[0] = "failed"
    page.get_by_role("button", name="Compare two").click()
    page.wait_for_url(f"**/compare/{keys[0]}/{keys[1]}")


def test_signing_in_twice_and_again_sends_an_upload_once(page, start_server, small):
    page.expected += ["status of (401|422)"]
    guarded = start_server("--token", TOKEN)
    guarded.http.headers["Authorization"] = f"Bearer {TOKEN}"
    page.goto(guarded.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    page.get_by_label("Token").fill(TOKEN)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Sign in").evaluate("(button) => { button.click(); button.click(); }")
    drop(page, "once.json")
    page.wait_for_url(re.compile("/traces/"))
    assert len(named(guarded, "once.json")) == 1

    page.goto(guarded.url)
    expect(page.locator(".drop")).to_be_visible()
    page.context.clear_cookies()
    drop(page, "later.json")
    sign_in(page)
    page.wait_for_url(re.compile("/traces/"))
    assert len(named(guarded, "later.json")) == 1

    page.goto(f"{guarded.url}/traces/{guarded.upload(small)}")
    expect(page.locator(".timeline")).to_be_visible()
    page.context.clear_cookies()
    page.get_by_role("button", name="Save the JSON report").click()
    sign_in(page)
    expect(page.locator(".timeline")).to_be_visible()
    expect(page.locator("footer [role=status]")).to_be_empty()


def test_an_error_has_a_next_step_and_goes_with_its_cause(page, start_server, small):
    page.expected += ["status of 422", "ERR_CONNECTION", "ERR_EMPTY_RESPONSE"]
    first = start_server("--max-upload-mb", "1", "--time-limit", "0.01")
    alert, again = page.get_by_role("alert"), page.get_by_role("button", name="Try again")
    page.goto(first.url)
    drop(page, "big.json", "x" * 2_000_000)
    expect(alert).to_contain_text("over this server's limit of 1 MB. Compress it")
    expect(again).to_have_count(0)
    page.locator("input[type=file]").set_input_files(small)
    expect(alert).to_contain_text("a larger --time-limit")
    expect(again).to_have_count(0)

    page.get_by_role("link", name="All traces").click()
    expect(page.locator(".drop")).to_be_visible()
    first.kill()
    drop(page, "notes.txt")
    expect(again).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Delete before").click()
    expect(page.locator(".outage")).to_contain_text("does not answer")
    start_server("--port", str(urlsplit(first.url).port))
    expect(page.locator(".outage")).to_have_count(0)
    expect(page.locator(".uploads")).to_be_hidden()

    again.click()
    expect(alert).to_contain_text(re.compile(r"notes\.txt: .*Upload another file"))
    expect(again).to_have_count(0)


def test_a_failure_of_the_server_can_be_tried_again(page, server, small):
    page.expected += ["status of 422"]
    key = server.upload(small)
    failure = {"error": "The server's disk is full.", "cause": "server", "id": key}
    page.route(f"**/internal/traces/{key}", lambda route: route.fulfill(status=422, json=failure), times=1)
    page.goto(f"{server.url}/traces/{key}")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".timeline")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
