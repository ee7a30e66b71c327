"""`aso-ray serve`, as a real server on loopback."""

import http.client
import json
import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pandas
import pytest

import aso_ray
from tests.support import COMMAND, command, wait_for
from tests.tabular.test_decisions import claims
from tests.tabular.test_forecasts import forecast as learn
from tests.tabular.test_forecasts import sales


class Server:
    def __init__(self, run, *arguments, **variables):
        self.process = subprocess.Popen(
            [*COMMAND, "serve", str(run), "--port", "0", *arguments],
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        said = ""
        while not (found := re.search(r"Serving on http://127.0.0.1:(\d+)", said)):
            said += (line := self.process.stderr.readline())
            assert line, said
        self.port = int(found[1])

    def call(self, route, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", route, data, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if text[0] in "[{" else text

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        self.process.communicate(timeout=60)
        return self.process.returncode


@contextmanager
def serving(*arguments, **variables):
    server = Server(*arguments, **variables)
    try:
        yield server
    finally:
        server.process.kill()


@pytest.mark.parametrize("delay", ["2d", "5"])
def test_a_served_run_forecasts_as_the_table_would_and_stays_an_ordinary_run(tmp_path, delay):
    frame, keys = sales(60), ("data.key=store", f"labels.delay={delay}")
    _, expected = learn(tmp_path / "whole", frame, *keys)
    learn(tmp_path, frame[:300], *keys)
    with serving(run := tmp_path / "run") as server:
        status, answers = server.call("/learn", frame[300:340].to_dict("records"))
        assert status == 200 and server.end() == 0
    frame.drop(range(300, 340)).to_csv(tmp_path / "table.csv", index=False)
    summary = aso_ray.resume(run)
    for name in "prediction", "upper", "store":
        assert [it[name] for it in answers] == pytest.approx(expected[name][300:340].tolist())
    found = pandas.read_csv(run / "predictions.csv")
    assert found["prediction"].equals(expected["prediction"]) and summary["scored_rows"] == 360
    with serving(run) as server:  # and learns nothing twice
        assert server.end() == 0
    assert aso_ray.resume(run)["samples"] == 360


def test_labels_follow_by_id_and_a_bad_request_changes_nothing(tmp_path):
    learn(tmp_path, claims(600), "data.id=Claim")
    row = {"claim": "x", "risk": 2.5, "other": 0}
    refused = [
        (400, "/predict", b"{risk: 1"),
        (400, "/predict", b"\xff\xfe\xfd"),
        (400, "/predict", []),
        (400, "/predict", {"rows": [row]}),
        (400, "/predict", {"claim": "y"}),
        (400, "/predict", row | {"verdict": "fine"}),
        (400, "/predict", row | {"claim": "\ud800"}),
        (400, "/learn", row),
        (
            400,
            "/learn",
            [row | {"verdict": "new", "fresh": 1}, row | {"risk": "high", "verdict": "fine"}],
        ),
        (404, "/learn", [{"claim": "x", "verdict": "odd"}, {"claim": "nobody", "verdict": "fine"}]),
        (413, "/predict", [row] * 1001),
        (413, "/predict", row | {"other": "0" * 2**20}),
        (404, "/train", row),
        (405, "/predict", None),
    ]
    with serving(run := tmp_path / "run") as server:
        assert server.call("/health") == (200, {"status": "ok"})
        _, (first, unnamed) = server.call("/predict", [row, {"risk": -2}])
        assert first["claim"] == "x" and sum(first["probabilities"].values()) == pytest.approx(1)
        assert first["probabilities"]["fraud"] > 0.2 > unnamed["probabilities"]["fraud"]
        journal = (run / "requests.jsonl").read_bytes()
        for status, route, body in refused:
            found, answer = server.call(route, body)
            assert (found, list(answer)) == (status, ["error"]), answer
        assert server.call("/predict", row, Origin="http://127.0.0.1:1")[0] == 403
        assert server.call("/predict", row, Host="elsewhere.invalid")[0] == 403
        assert (run / "requests.jsonl").read_bytes() == journal
        for name, verdict in ("x", "fine"), (unnamed["claim"], "fine"), ("x", "fraud"):
            assert server.call("/learn", {"claim": name, "verdict": verdict})[0] == 200
        _, metrics = server.call("/metrics")
        assert 'aso_ray_requests_total{route="/learn",status="200"} 3.0' in metrics
        assert 'aso_ray_model{name="corrected_labels"} 1.0' in metrics
        assert "a live run is using" in command("serve", run, "--port", "0").stderr
        assert server.end() == 0
    summary = json.loads((run / "summary.json").read_text())
    counts = [summary[name] for name in ("samples", "scored_rows", "classes", "features")]
    assert counts == [605, 602, 2, 2]


def test_requests_that_come_together_get_their_own_answers_and_refusals(tmp_path):
    learn(tmp_path, claims(50), "data.id=claim")
    rows = [{"claim": f"n{n}", "risk": "high" if n % 7 == 0 else n} for n in range(300)]
    with serving(run := tmp_path / "run") as server, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda row: server.call("/predict", row), rows))
    found = [
        answer["claim"] if status == 200 else answer["error"][:6] for status, answer in answers
    ]
    assert found == ["row 1:" if row["risk"] == "high" else row["claim"] for row in rows]
    journal = list(map(json.loads, (run / "requests.jsonl").read_text().splitlines()))
    assert sum(map(len, journal)) == 257 > len(journal)


def test_others_can_reach_it_only_with_a_token(tmp_path):
    learn(tmp_path, claims(50), "data.id=claim")
    result = command("serve", tmp_path / "run", "--host", "0.0.0.0")
    assert result.returncode == 2 and "ASO_RAY_TOKEN" in result.stderr
    with serving(tmp_path / "run", ASO_RAY_TOKEN="open sesame") as server:
        statuses = [
            server.call("/predict", {"risk": 1}, Authorization=f"Bearer {it}")[0]
            for it in ("", "open sesamé", "open sesame")
        ]
        assert statuses == [401, 401, 200]
        assert [server.call(route)[0] for route in ("/health", "/metrics")] == [200, 401]


def test_eight_clients_and_twenty_kills_lose_no_acknowledged_label(tmp_path):
    learn(tmp_path, claims(50), "data.id=claim", "labels.correctable=100000")
    arguments = tmp_path / "run", "checkpoint.every_steps=37"
    servers, acknowledged, clock = [Server(*arguments)], [], random.Random(0)

    def answered(route, body):
        """Sent again until it is, so that each row's label is acknowledged in the end."""
        for _ in range(3000):
            with suppress(OSError, http.client.HTTPException):
                status, answer = servers[-1].call(route, body)
                assert status == 200, answer
                return
            time.sleep(0.1)
        raise TimeoutError

    def client(number):
        for turn in range(2000):
            if len(servers) > 20:
                return
            names = [f"{number}-{turn}-{place}" for place in range(1 + number % 3)]
            answered("/predict", [{"claim": name, "risk": turn % 5} for name in names])
            answered("/learn", [{"claim": name, "verdict": "fine"} for name in names])
            acknowledged.extend(names)

    try:
        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(client, number) for number in range(8)]
            for _ in range(20):
                wanted = len(acknowledged) + clock.randint(1, 60)
                wait_for(lambda: len(acknowledged) >= wanted or any(it.done() for it in clients))  # noqa: B023
                servers[-1].end(signal.SIGKILL)
                servers.append(Server(*arguments))
            for each in clients:
                each.result()
        assert servers[-1].end() == 0
    finally:
        servers[-1].process.kill()
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["scored_rows"], summary["waiting_rows"]) == (50 + len(acknowledged), 0)
    found = pandas.read_csv(tmp_path / "run/predictions.csv")
    assert found["row"].tolist() == list(range(1, summary["samples"] + 1))
    assert set(found.dropna(subset="label")["claim"][50:]) == set(acknowledged)
