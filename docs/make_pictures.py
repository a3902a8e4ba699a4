"""Make the manual's pictures. Needs Playwright, and Chromium on PATH."""

import re
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import imageio_ffmpeg
from PIL import Image
from playwright.sync_api import sync_playwright

import wamprobe_gym as wp

DOCS = Path(__file__).absolute().parent


def save_small(image, name):
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(DOCS / "pictures" / name, optimize=True)


with tempfile.TemporaryDirectory() as scratch, chdir(scratch), sync_playwright() as playwright:
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", (DOCS.parent / "README.md").read_text())[1], names)
    video = wp.render_video(names["ENV"], "video.mp4", "prediction", model=names["model"], size=270)
    header, *frames = imageio_ffmpeg.read_frames(str(video))
    save_small(Image.frombytes("RGB", header["size"], frames[len(frames) // 3 - 1]), "branches.png")

    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 960, "height": 590})
    page.goto(Path(scratch, "runs/network/report.html").as_uri())
    page.screenshot(path="report.png")
    save_small(Image.open("report.png"), "report.png")

    video = wp.render_video("wamprobe/ImageGoalNav-v0", "walk.mp4", size=288, seed=2)
    header, *frames = imageio_ffmpeg.read_frames(str(video))
    save_small(Image.frombytes("RGB", header["size"], frames[len(frames) // 3]), "navigation.png")
