import csv
import statistics

import pytest

import aso_ray
from aso_ray import InputError
from tests.support import train, write_table


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_report_has_means_deviations_costs_and_plots(tmp_path, capsys):
    choices = [["method.name=aso"], ["method.name=sgd"]]
    choices += [["method.name=fixed", f"method.kappa={kappa}"] for kappa in (5, 10, 20)]
    risks = [
        [
            train("markov", tmp_path / f"{n}-{s}", *choice, f"seed={s}")["excess_risk"]
            for s in (0, 1)
        ]
        for n, choice in enumerate(choices)
    ]
    aso_ray.report([tmp_path], tmp_path / "report").print()

    rows = read_rows(tmp_path / "report" / "report.csv")
    assert [(row["method.name"], row["method.kappa"]) for row in rows] == [
        *[("aso", ""), ("fixed", "5"), ("fixed", "10"), ("fixed", "20"), ("sgd", "")]
    ]
    assert float(rows[0]["excess_risk_mean"]) == pytest.approx(statistics.mean(risks[0]))
    assert float(rows[0]["excess_risk_std"]) == pytest.approx(statistics.stdev(risks[0]))
    assert float(rows[0]["buffer_samples_mean"]) == 200
    assert "train_seconds" in capsys.readouterr().out
    assert {path.stem for path in (tmp_path / "report").glob("*.png")} >= {
        *("train-loss", "risk-stationary_mse", "kappa-histogram", "fixed-kappa-excess_risk")
    }


def test_names_stay_text(tmp_path, capsys):
    for number, name in enumerate(["=1+1.csv", "[red]a|b $x_$ <i>.csv"]):
        train("table", tmp_path / str(number), f"data.path={write_table(tmp_path / name, 50)}")
    aso_ray.report([tmp_path], tmp_path / "report").print()
    assert read_rows(tmp_path / "report" / "report.csv")[0]["data.path"] == "'=1+1.csv"
    assert r"\[red\]a\|b \$x\_\$ \<i\>.csv" in (tmp_path / "report" / "report.md").read_text()
    assert "[red]a|b" in capsys.readouterr().out
    assert (tmp_path / "report" / "error-cumulative.png").exists()


def test_a_folder_without_runs_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        aso_ray.report([tmp_path], tmp_path / "report")
