"""What a newcomer runs first."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_blocks_run_and_print_what_they_say(page, capsys):
    code = "\n".join(BLOCK.findall(page.read_text()))
    with jax.enable_x64(False):
        exec(compile(code, str(page), "exec"), {})
    printed = capsys.readouterr().out.splitlines()
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert [line for line in printed if line in promised] == promised


def test_demo(tmp_path):
    command = [sys.executable, "-m", "mtjax.demo"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(re.search(r"relative error: ([\d.]+)", output.stdout)[1]) < 0.021
    assert float(re.search(r"coefficients: ([\d.]+)", output.stdout)[1]) < 0.1
