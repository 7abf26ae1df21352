import re

import pytest

from tests.samples import REPOSITORY, problems, write

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


# An example that starts with a comment naming a file is that file.
EXAMPLE_FILES = {
    name: text
    for page in PAGES
    for text in examples(page, "(?:yaml|jinja)")
    for name in re.findall(r"^(?:\{)?# ((?:apps|charts)/\S+)", text)
}
STACK_FILES = [
    text for page in PAGES for text in examples(page, "yaml") if re.search(r"(?m)^(swarm|kubernetes):", text)
]


@pytest.mark.parametrize("text", STACK_FILES, ids=range(len(STACK_FILES)))
def test_the_manuals_stack_files_are_valid(tmp_path, text):
    assert problems(write(tmp_path, {"stacks/prod.yaml": text} | EXAMPLE_FILES)) == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
