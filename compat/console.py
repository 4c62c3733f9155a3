"""Drives the console of `tabella demo` in Chromium. Usage: console.py HOST:PORT TABELLA [PNG]"""

import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

address, tabella, *screenshot = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)>"
subprocess.run([tabella, "put", "moons", MARKUP, f"facts:{MARKUP}={MARKUP}"], check=True)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        args=["--disable-background-networking", "--disable-component-update", "--disable-quic"],
    )
    page = browser.new_page(viewport={"width": 1280, "height": 745})
    problems: list[str] = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("request", lambda it: problems.append(it.url) if address not in it.url else None)
    page.goto(f"http://{address}/console")
    expect(page.locator("#servers")).to_contain_text(f"{address} (master)")
    expect(page.locator(".strip span").first).to_be_visible()

    page.select_option("#table", "projects/local/instances/local/tables/moons")
    expect(page.locator("#rows")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.fill("#prefix", "jupiter/")
    page.click("#scan button")
    expect(page.locator("#rows-note")).to_contain_text("rows: 4")

    page.select_option("#database", "projects/local/databases/(default)")
    expect(page.locator("#entities")).to_contain_text("Planet:mars / Moon:phobos")
    page.fill("#gql", "SELECT * FORM Moon")
    page.click("#query button")
    expect(page.locator("#entities-note")).to_contain_text("column 10")
    page.fill("#gql", "SELECT * FROM Moon WHERE radius_km > 1500 ORDER BY radius_km DESC")
    page.click("#query button")
    expect(page.locator("#entities-note")).to_contain_text("range scan of the index on radius_km")
    expect(page.locator("#rate")).not_to_have_text("–")
    for path in screenshot:
        page.wait_for_timeout(60_000)
        page.screenshot(path=path)
    assert not problems, problems
print("Console: ok")
