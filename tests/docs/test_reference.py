import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def texts_in(folder):
    return {file.name: file.read_text(encoding="utf-8") for file in folder.iterdir()}


def test_the_reference_is_what_the_code_gives(tmp_path):
    done = subprocess.run([sys.executable, "-m", "docs.generator", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert texts_in(ROOT / "docs/reference") == texts_in(tmp_path), "docs/reference is stale: run make reference"
