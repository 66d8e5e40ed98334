"""The docs' quick examples, as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from acoustic_jax.cli.main import _take_overrides, build_parser
from acoustic_jax.config import flatten, load_config, shipped_configs

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(TOP.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (TOP / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = (re.match(r"(?:acoustic-jax|python -m acoustic_jax) (.*)", line) for line in lines)
    return [shlex.split(match[1]) for match in found if match]


@pytest.fixture
def folder(tmp_path, monkeypatch, site, tones):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, target in ("site", site), ("recordings", tones):
        Path(name).symlink_to(target)
    return tmp_path


def test_a_new_model(run, folder):
    (code,) = blocks("docs/extending.md", "python")
    Path("pooled.py").write_text(code)
    _, train, evaluate = commands("docs/extending.md")
    run(*train)
    assert "accuracy: 1.0000" in run(*evaluate) and len(code.splitlines()) < 40


def test_using_a_counter(run, folder, counting_run, capsys):
    Path("runs").mkdir()
    Path("runs/a").symlink_to(counting_run)
    for words in *commands("docs/counting.md")[:2], *commands("docs/sharing.md")[-2:]:
        run(*words)
    for code in blocks("docs/sharing.md", "python"):
        exec(code, {})
    output = capsys.readouterr().out
    assert "'car_left'" in output and output.endswith("[0. 0. 0. 0.]]\n")


def test_every_command_parses_and_every_link_leads_somewhere():
    for page in PAGES:
        for words in commands(page):
            rest, overrides = _take_overrides(words)
            config = getattr(build_parser().parse_args(rest), "config", None) or ""
            if config.partition(":")[0] in shipped_configs():
                load_config(config, overrides)
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, link, anchor)


def test_the_reference_is_up_to_date():
    made = runpy.run_path(str(TOP / "docs/make_reference.py"))["reference"]()
    assert (TOP / "docs/reference.md").read_text("utf-8") == made, "run docs/make_reference.py"
    for name in shipped_configs():
        for key in flatten(load_config(name)):
            assert f"`{key}`" in made or f"### {key}" in made, key
