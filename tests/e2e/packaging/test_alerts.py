"""The alert rules and the dashboard. tests/deploy runs their queries on a real Prometheus."""

import re
import shutil
from pathlib import Path

import pytest
import yaml
from kiln_testing.deployment import DEPLOY, alert_queries, dashboard_queries
from kiln_testing.programs import run, succeeded
from kiln_testing.protocol import ROOT

UNIT_TESTS = Path(__file__).with_name("alerts_test.yaml")

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


@needs_promtool
def test_the_rules_pass_their_unit_tests():
    succeeded(run("promtool", "check", "rules", DEPLOY / "monitoring/alerts.yaml"))
    succeeded(run("promtool", "test", "rules", UNIT_TESTS))


def test_each_alert_is_documented_and_tested_both_firing_and_silent():
    tests = yaml.safe_load(UNIT_TESTS.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(name, firing) for name in alert_queries() for firing in (True, False)}
    documented = re.findall(r"`(Kiln[A-Z]\w+)`", (ROOT / "docs/monitoring.md").read_text())
    assert set(documented) == alert_queries().keys()


@needs_promtool
def test_the_dashboards_queries_parse(tmp_path):
    queries = dashboard_queries().values()
    rules = [{"record": f"query:{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    succeeded(run("promtool", "check", "rules", tmp_path / "rules"))


def test_the_queries_name_only_the_servers_metrics():
    # From the source, since a scrape leaves out a metric that has no series yet.
    source = "".join(path.read_text() for path in (ROOT / "server").rglob("*.cc"))
    queries = " ".join([*alert_queries().values(), *dashboard_queries().values()])
    names = set(re.findall(r"\b(?:kiln|process)_\w+", queries))
    assert len(names) > 10
    for name in names:
        assert f'"{re.sub("_(bucket|sum|count)$", "", name)}"' in source
