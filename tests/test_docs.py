import re
import runpy

import jsonschema
import pytest
import yaml

from modelyard.stackfile.schema import Stack
from tests.samples import REPOSITORY, examples, problems, write

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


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
    jsonschema.validate(yaml.safe_load(text), Stack.model_json_schema())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], path


def test_the_reference_is_that_of_the_code_and_explains_every_key():
    page = runpy.run_path(REPOSITORY / "docs/reference.py")["page"]()
    assert page == (REPOSITORY / "docs/reference.md").read_text(), "run `make docs`"
    assert re.findall(r"(?m)^\| (\S+) .*\|  \|$", page) == []
