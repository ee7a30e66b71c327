"""Parts of a user's own, registered from their file. tests/cluster runs them on actors."""

from pathlib import Path

import pytest

import aso_ray
from aso_ray import InputError, load_config
from tests.runs.test_checkpoints import rewind
from tests.support import command, train, untimed

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_method.py"
RECENT = f"plugin_path={EXAMPLE}", "method.name=recent"


def test_the_examples_method_learns_and_resumes(tmp_path):
    switching = "data.switch_probability=0.02", "checkpoint.every_steps=200"
    summary = train("markov", tmp_path / "own", *RECENT, *switching)
    newest = train("markov", tmp_path / "newest", *RECENT, "method.memory=4", *switching)
    assert summary["excess_risk"] < 0.7 * newest["excess_risk"]
    rewind(tmp_path / "own", 1)
    assert command("resume", tmp_path / "own").returncode == 0
    assert untimed(aso_ray.resume(tmp_path / "own")) == untimed(summary)


def test_its_keys_are_checked_like_any_other():
    with pytest.raises(InputError, match=r"method.memry: unknown key. Did you mean method.memory"):
        load_config("markov", [*RECENT, "method.memry=4"])
    with pytest.raises(InputError, match=r"method.window: not a setting of method.name=recent"):
        load_config("markov", [*RECENT, "method.window=4"])


def test_a_published_method_cannot_be_replaced(tmp_path):
    (tmp_path / "own.py").write_text(EXAMPLE.read_text().replace('["recent"]', '["aso"]'))
    with pytest.raises(InputError, match="already has a part called 'aso'"):
        load_config("markov", [f"plugin_path={tmp_path}/own.py"])


def test_a_report_runs_no_code_of_a_runs(tmp_path):
    plugin = tmp_path / "own.py"
    plugin.write_text(EXAMPLE.read_text())
    train("markov", tmp_path / "run", f"plugin_path={plugin}", "method.name=recent")
    plugin.write_text("raise SystemExit(7)")
    result = command("report", tmp_path / "run")
    assert (result.returncode, "recent" in result.stdout) == (0, True)
