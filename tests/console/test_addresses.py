"""Addresses, the history, and where the page was left."""

from harness import Vhost
from helpers import button, dead_letter, fill_dlq, link, open_dead_letters, search
from playwright.sync_api import Page, expect


def test_searches_groups_and_messages_have_addresses(
    page: Page, sidecar: str, vhost: Vhost
) -> None:
    fill_dlq(
        vhost,
        (dead_letter(n, reason="timeout" if n > 16 else "http-500") for n in range(30)),
    )
    page.goto(sidecar)
    open_dead_letters(page)
    everything = page.get_by_text("30 dead letters in 2 groups.")
    expect(everything).to_be_visible()
    search(page, "item 1")
    expect(page.get_by_text("11 dead letters in 2 groups.")).to_be_visible()
    page.get_by_role("link", name="timeout").click()
    link(page, "m-18").click()

    shared = page.context.new_page()
    shared.goto(page.url)
    page.reload()
    for tab in (shared, page):
        expect(tab.get_by_label("Body")).to_contain_text('"order": 18')
        expect(tab.get_by_role("searchbox")).to_have_value("item 1")
    steps = [
        page.get_by_label("Body"),
        link(page, "m-18"),
        link(page, "m-10"),
        everything,
        page.get_by_role("region", name="orders"),
    ]
    for step in steps[1:]:
        page.go_back()
        expect(step).to_be_visible()
    for step in reversed(steps[:-1]):
        page.go_forward()
        expect(step).to_be_visible()

    page.goto(f"{sidecar}#dead-letters=orders&message=0123456789abcdef")
    expect(page.get_by_text("That message is not here")).to_be_visible()


def test_an_address_finds_a_message_that_no_list_shows(
    page: Page, sidecar: str, vhost: Vhost
) -> None:
    fill_dlq(vhost, map(dead_letter, range(120)))
    page.goto(f"{sidecar}#dead-letters=orders&contains=m-119")
    link(page, "m-119").click()
    expect(page.get_by_label("Body")).to_be_visible()
    address = page.url.replace("&contains=m-119", "")
    page.goto("about:blank")
    page.goto(address)
    expect(page.get_by_label("Body")).to_contain_text('"order": 119')


def test_a_link_on_another_site_starts_no_pass(
    page: Page, sidecar: str, vhost: Vhost
) -> None:
    fill_dlq(vhost, [dead_letter(1)])
    # Another port is another origin.
    chat = "http://127.0.0.1:18080/chat"
    markup = f'<a href="{sidecar}#dead-letters=orders">look</a>'
    page.route(chat, lambda route: route.fulfill(body=markup, content_type="text/html"))
    page.goto(chat)
    page.unroute_all()
    requests: list[str] = []
    page.on("request", lambda request: requests.append(request.post_data or ""))
    link(page, "look").click()
    expect(page.get_by_text("You followed a link from another site")).to_be_visible()
    assert not any('"new"' in request for request in requests)
    button(page, "Read the dead letters").click()
    expect(link(page, "m-1")).to_be_visible()


def test_the_scroll_and_the_focus_are_kept(
    page: Page, sidecar: str, vhost: Vhost
) -> None:
    fill_dlq(vhost, map(dead_letter, range(80)))
    page.goto(f"{sidecar}#dead-letters=orders")
    row = link(page, "m-60")
    row.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 1000
    for leave in (
        page.go_back,
        link(page, "← Back").click,
        lambda: page.keyboard.press("Escape"),
    ):
        row.click()
        expect(link(page, "← Back")).to_be_in_viewport()
        leave()
        expect(row).to_be_focused()
        assert page.evaluate("scrollY") == top

    purge = page.get_by_role("button", name="Purge")
    page.get_by_label("Select m-60").check()
    purge.evaluate("it => it.focus({preventScroll: true})")
    for answer in ("Cancel", "Purge"):
        page.keyboard.press("Enter")
        button(page.get_by_role("dialog"), answer).click()
        if answer == "Purge":
            button(page, "Close").click()
            expect(page.get_by_text("79 dead letters in")).to_be_visible()
        expect(purge).to_be_focused()
        expect(link(page, "m-59")).to_be_in_viewport()


def test_a_key_works_as_soon_as_a_dialog_is_closed(
    page: Page, sidecar: str, vhost: Vhost
) -> None:
    fill_dlq(vhost, map(dead_letter, range(2)))
    page.goto(f"{sidecar}#dead-letters=orders")
    button(page, "Purge group").click()
    # In one task, so that the key comes before the dialog's `close` event.
    button(page.get_by_role("dialog"), "Cancel").evaluate(
        """cancel => {
            cancel.click();
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "/", bubbles: true}));
        }"""
    )
    expect(page.get_by_role("searchbox")).to_be_focused()
