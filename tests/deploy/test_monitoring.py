"""The rules and the dashboard, before promtool and a real Prometheus."""

import json
import math
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.deploy.support import HEALTHY, K8S, LOOPING, LocalPod, demo_pod, free_ports, get, running, until

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool"
)

RULES = (K8S / "monitoring/rules.yaml").read_text().partition("\nspec:\n")[2]
DASHBOARD = json.loads((K8S / "monitoring/dashboard.json").read_text())
VARIABLES = {"$namespace": ".*", "$model": ".*", "$__range": "1h", "$__rate_interval": "5m"}
CONFIG = "mode: enforce\nmodels: {once: {retry: {attempts: 1}}}"


def test_the_rules_pass_their_unit_tests(tmp_path):
    (tmp_path / "loop-gate.rules.yaml").write_text(RULES)
    tests = shutil.copy(Path(__file__).with_name("rules.yaml"), tmp_path)

    done = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """Asks a Prometheus that has scraped a gate before and after traffic of every outcome."""
    folder, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)

    def ask(expression):
        expression = re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], expression)
        reply, _ = get(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        return [float(series["value"][1]) for series in json.loads(reply)["data"]["result"]]

    with LocalPod(demo_pod(), {"config.yaml": CONFIG}, folder) as pod:
        target = {"targets": [f"127.0.0.1:{pod.ports[9901]}"], "labels": {"namespace": "llm", "pod": "vllm"}}
        job = {"job_name": "llm/loop-gate", "scrape_interval": "200ms", "static_configs": [target]}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
        with running(["prometheus", f"--web.listen-address=127.0.0.1:{port}", *flags], cwd=folder):
            for total in (4, 8):
                pod.ask(HEALTHY)
                pod.ask(LOOPING)
                pod.ask(LOOPING, model="once")
                pod.ask(LOOPING, loop_gate="shadow")
                until(lambda total=total: ask("sum(loop_gate_requests_total)") == [total])
            yield ask


def test_every_query_of_the_dashboard_returns_data(query):
    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    variables = [
        re.fullmatch(r"label_values\((.*), \w+\)", v["query"]) for v in DASHBOARD["templating"]["list"]
    ]
    expressions += [match[1] for match in variables if match]

    assert len(expressions) > 20
    assert [each for each in expressions if not any(map(math.isfinite, query(each)))] == []


def test_the_headline_figures_see_the_loops(query):
    stats = {
        panel["title"]: query(panel["targets"][0]["expr"])
        for panel in DASHBOARD["panels"]
        if panel["type"] == "stat"
    }

    assert all(value > 0 for (value,) in stats.values()), stats
    assert stats["Loop rate"][0] < 1
    assert stats["Tokens lost to loops"][0] < 1


def test_every_metric_in_the_rules_exists(query):
    names = set(re.findall(r"\b(?:loop_gate|process)_[a-z_]*[a-z]\b", RULES))
    names |= {f"loop_gate_{name}_total" for name in re.findall(r'printf \$sum "(\w+)"', RULES)}

    assert len(names) > 8
    assert [name for name in names if not query(name)] == []
