"""The deployment files, checked by their own tools. No container or cluster runs."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml
from packaging.specifiers import SpecifierSet

from deploy import dashboard
from tests.support.paths import ROOT
from tests.support.programs import program

DEPLOY = ROOT / "deploy"


def run(*command: str, **env: str) -> str:
    env |= {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def load(path: str) -> Any:
    return yaml.safe_load((DEPLOY / path).read_text())


def compose_services(*files: str, **env: str) -> Any:
    flags = [flag for file in ("docker-compose.yml", *files) for flag in ("-f", file)]
    for command in (["docker-compose"], ["docker", "compose"]):
        if not shutil.which(command[0]):
            continue
        if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            flags += ["--env-file", os.devnull, "config", "--format", "json"]
            return json.loads(run(*command, *flags, **env))["services"]
    pytest.skip("Docker Compose is not installed")


def test_compose_listens_on_loopback_and_mounts_what_exists() -> None:
    services = compose_services()
    assert services.keys() == {"gadserve", "prometheus", "grafana"}
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")
    assert services["gadserve"]["command"] == ["--shutdown-timeout", "30"]


def test_the_gpu_override_takes_a_model_and_flags() -> None:
    env = {"MODEL": "org/model", "GAD_ARGS": "--gad-retries 1"}
    server = compose_services("docker-compose.gpu.yml", **env)["gadserve"]
    assert server["command"] == ["org/model", "--shutdown-timeout", "30", "--gad-retries", "1"]
    assert f"ARG BASE={server['build']['args']['BASE']}\n" in (ROOT / "Dockerfile").read_text()
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_package_installs_on_the_pythons_of_vllms_images() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert all(v in SpecifierSet(project["requires-python"]) for v in ("3.12", "3.14"))


def test_the_image_installs_with_uv_which_keeps_the_base_images_nccl() -> None:
    installers = re.findall(r"(\S+) pip install", (ROOT / "Dockerfile").read_text())
    assert installers == ["uv"]


def test_prometheus_accepts_its_configuration() -> None:
    run(program("promtool"), "check", "config", "deploy/prometheus/prometheus.yml")


def test_every_alert_fires_when_it_should_and_only_then() -> None:
    run(program("promtool"), "test", "rules", "deploy/prometheus/alerts.test.yml")
    alerts = {rule["alert"] for rule in load("prometheus/alerts.yml")["groups"][0]["rules"]}
    tests = load("prometheus/alerts.test.yml")["tests"]
    assert alerts == {
        c["alertname"] for t in tests for c in t["alert_rule_test"] if "exp_alerts" in c
    }


def test_the_committed_dashboard_is_the_built_one() -> None:
    assert dashboard.PATH.read_text() == dashboard.render(), "Run python deploy/dashboard.py"


@pytest.mark.parametrize("name", ["deployment", "service", "disruption-budget"])
def test_a_manifest_fits_the_kubernetes_schema(name: str) -> None:
    kubernetes_validate.validate(load(f"kubernetes/{name}.yaml"), "1.34", strict=True)


def test_the_monitor_reaches_the_pods_through_the_service() -> None:
    pod = load("kubernetes/deployment.yaml")["spec"]["template"]
    service = load("kubernetes/service.yaml")
    monitor = load("kubernetes/service-monitor.yaml")["spec"]
    [port] = service["spec"]["ports"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == port["name"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert port["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]


def test_a_pod_is_not_killed_while_it_drains() -> None:
    pod = load("kubernetes/deployment.yaml")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    flags = dict(arg.split("=") for arg in container["args"] if "=" in arg)
    assert pod["terminationGracePeriodSeconds"] > int(pause) + int(flags["--shutdown-timeout"])
