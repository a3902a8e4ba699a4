"""Make the README's two pictures. Needs Playwright, and Chromium on PATH."""

import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
from PIL import Image
from playwright.sync_api import sync_playwright

import wamprobe_gym as wp

ENV, PICTURES = "wamprobe/BlockPush-v0", Path(__file__).parent / "pictures"
dynamics = gym.make(ENV).unwrapped.dynamics


def weak_push(states, actions):
    following = dynamics(states, actions)
    following[:, 2:4] = states[:, 2:4] + 0.6 * (following[:, 2:4] - states[:, 2:4])
    return following


def save_small(image, name):
    image.convert("RGB").quantize(128, dither=Image.Dither.NONE).save(PICTURES / name, optimize=True)


PICTURES.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    with Image.open(wp.render_video(ENV, f"{scratch}/branches.gif", "branches", seed=3, size=210)) as video:
        video.seek(video.n_frames - 1)
        save_small(video, "branches.png")

    log = wp.record(ENV, seed=7)
    wp.evaluate([wp.from_step(weak_push, "my-model"), *wp.baselines(log)], log).save(scratch)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 890, "height": 536})
    page.goto(Path(scratch, "report.html").as_uri())
    page.screenshot(path=f"{scratch}/report.png")
    save_small(Image.open(f"{scratch}/report.png"), "report.png")
