"""The static site, opened from its folder in a browser that is offline."""

from contextlib import closing

from playwright.sync_api import expect

from scripts.website.__main__ import build

from .explorer import drag, expect_kept, named, point


def test_the_site_has_live_widgets_formulas_and_a_search(lab, tmp_path):
    build(site := tmp_path / "site", live=[0])
    with closing(lab.browser.new_context(offline=True, viewport={"width": 1300, "height": 1500})) as context:
        page, fetched = context.new_page(), []
        page.on("request", lambda request: request.url.startswith("http") and fetched.append(request.url))
        for name in ("index.html", "notebooks/00-quick-start.html"):
            page.goto((site / name).as_uri())
            widget = page.frame_locator("iframe[title=Explorer]").locator(".sw")
            expect_kept(widget, 19_202)
            bar = named(widget, "slider", "Sparsity")
            drag(page, point(bar), point(bar, 0.001))
            expect_kept(widget, 38_282)
        page.goto((site / "notebooks/10-width-and-precision.html").as_uri())
        expect(page.locator("math[display=block]")).to_be_visible()
        page.locator("input.sidebar-search").fill("hysteresis")
        page.keyboard.press("Enter")
        expect(page.locator("#search-results")).to_contain_text("Loss scaling")
        assert fetched == []
