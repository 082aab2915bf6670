"""The wheel, installed outside the checkout, and the demo run from it."""

import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from floodline_collector.demo import script
from support.commands import assert_refused, floodline, floodline_json


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new environment with the wheel in it. It borrows this one's libraries, so that it needs no network."""
    folder = tmp_path_factory.mktemp("installed")
    source = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=source, check=True)
    [wheel] = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    install = ["pip", "--python", folder / "venv/bin/python", "install", "--quiet", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return folder


pytestmark = pytest.mark.xdist_group("install")


def borrow(folder, *names):
    [packages] = folder.glob("venv/lib/*/site-packages")
    for library in Path(site.getsitepackages()[0]).iterdir():
        wanted = library.name in names if names else "floodline" not in library.name
        if wanted and not (packages / library.name).exists():
            (packages / library.name).symlink_to(library)


def test_a_command_that_lacks_its_extra_says_how_to_install_it(installed):
    borrow(installed, "click")
    assert_refused(floodline("incidents", "list", program=installed / "venv/bin/floodline"), "[collector]")


def test_the_wheel_is_pure_python_and_its_log_model_is_small(installed):
    [wheel] = installed.glob("*.whl")
    assert wheel.name.endswith("py3-none-any.whl")
    assert sum(item.file_size for item in zipfile.ZipFile(wheel).infolist() if "shipped/logs/" in item.filename) <= 30e6


def test_the_demo_finds_the_three_floods_and_nothing_else(installed):
    borrow(installed)
    result = floodline_json("demo", program=installed / "venv/bin/floodline", cwd=installed)
    absorbed, http, hurting = result["incidents"]
    assert result["simulated"]
    assert (absorbed["targets"], absorbed["vectors"]) == ([script.MAIL_SERVER], ["ntp-amplification"])
    assert absorbed["harm"] == "absorbed"
    assert (hurting["targets"], hurting["vectors"]) == ([script.WEB_SERVER], ["syn-flood"])
    assert {"packets", "logs", "probes", "posts"} <= set(hurting["witnesses"])
    assert (hurting["level"], hurting["minutes_degraded"] > 5) == ("critical", True)
    assert (http["vectors"], http["harm"], http["http"]["paths"][0]["name"]) == (["http-flood"], "degraded", "/search")
    assert "posts" not in http["witnesses"] and http["level"] != "critical"
    assert {(ban["address"], ban["state"]) for ban in result["bans"]} == {(script.WEB_SERVER, "withheld")}
    assert {row["address"] for row in result["top"]} == {script.WEB_SERVER, script.MAIL_SERVER, script.BACKUP_SERVER}
