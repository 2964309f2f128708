"""The shipped settings and Compose file, checked against the code that they configure."""

import re
from pathlib import Path

import yaml

from runner.settings import load_settings
from workers.job import DRAIN_SECONDS

ROOT = Path(__file__).parents[2]
SETTINGS = ROOT / "config/fairdraw.toml"
SERVICES = yaml.safe_load((ROOT / "config/compose.yaml").read_text())["services"]


def test_the_settings_run_no_code_and_would_confine_it():
    app = load_settings(SETTINGS, {}).repos["app"]
    assert (app.run_code, app.sandbox) == (False, "landlock")


def test_every_optional_setting_loads(tmp_path):
    (full := tmp_path / "full.toml").write_text(re.sub(r"(?m)^#\. ", "", SETTINGS.read_text()))
    settings = load_settings(full, {})
    assert settings.webhook.secret_env == "WEBHOOK_SECRET"
    assert settings.providers["lab"].prices["small"].output == 2
    assert settings.repos["app"].noise_floor.repeats == 5


def test_compose_points_both_processes_at_one_ledger_and_queue():
    for name in ("api", "worker"):
        variables = SERVICES[name]["environment"]
        settings = load_settings(SETTINGS, {k: re.sub(r"\$\{.*?\}", "pw", v) for k, v in variables.items()})
        assert settings.database_url == "postgresql://fairdraw:pw@postgres/fairdraw"
        assert settings.redis_url == "redis://:pw@redis"
        assert f"./fairdraw.toml:{variables['FAIRDRAW_CONFIG']}:ro" in SERVICES[name]["volumes"]


def test_compose_has_no_default_password_and_lets_a_worker_drain():
    assert set(re.findall(r"\$\{\w+(..)", (ROOT / "config/compose.yaml").read_text())) == {":?"}
    assert int(SERVICES["worker"]["stop_grace_period"].removesuffix("s")) > DRAIN_SECONDS + 10
