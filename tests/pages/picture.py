"""Renew the README's picture, of the demo's regression: python -m tests.pages.picture"""

import asyncio
import tempfile
from pathlib import Path

from aiohttp import web
from playwright.sync_api import sync_playwright

from runner.demo import shop
from runner.server.listening import listening
from tests.pages.test_browser import launch
from tests.support.project import Project
from tests.support.service import Deployment

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "job.png"
WIDTH = 1080


def photograph(folder, model_url):
    prices = {name: {"input": 1.0, "output": 2.0} for name in ("bot", "judge")}
    providers = {"simulated": {"base_url": model_url, "prices": prices}}
    repos = {"shop": {"url": folder / "shop"}}
    settings = {"providers": providers, "repos": repos, "public_url": "https://evals.example.com"}
    with Deployment(folder / "service", settings) as service, sync_playwright() as playwright:
        app = Project(folder / "shop", "shop", service, None)
        app.result(app.commit(shop.FILES, "Add the support bot"), kind="noise_floor", repeats=10)
        app.branch("briefer")
        red = app.result(
            app.commit({shop.PROMPT_FILE: shop.HASTY_PROMPT}, "Keep answers brief"), pr="briefer"
        )
        assert red["verdict"] == "fail", red["reason"]
        page = launch(playwright).new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(f"{service.url}/jobs/{red['job']}")
        page.get_by_label("Token").fill(service.token("admin", name="ada"))
        page.keyboard.press("Enter")
        first = page.locator("article").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": first["y"] + first["height"]}
        page.screenshot(path=PICTURE, full_page=True, clip=clip)


async def main():
    app = web.Application()
    app.router.add_post("/chat/completions", shop.SimulatedModel().chat_completion)
    async with listening(app, "127.0.0.1", 0) as url:
        with tempfile.TemporaryDirectory() as folder:
            await asyncio.to_thread(photograph, Path(folder), url)


if __name__ == "__main__":
    asyncio.run(main())
