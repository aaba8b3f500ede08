import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import REPO


@pytest.fixture(scope="module")
def services():
    """The services, as Compose itself checks and resolves them."""
    command = ["docker-compose", "--file", REPO / "deploy/compose.yaml", "config"]
    resolved = subprocess.check_output([*command, "--format", "json"])
    return json.loads(resolved)["services"]


def mounts(service):
    return {mount["target"]: mount.get("source") for mount in service["volumes"]}


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_the_files_that_it_builds_and_runs_exist(services):
    build, app = services["backstop"]["build"], services["app"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    assert Path(mounts(app)[app["command"][1]]).is_file()


def test_large_bodies_have_a_place_on_disk(services):
    types = {m["target"]: m["type"] for m in services["backstop"]["volumes"]}
    assert types["/tmp"] == "volume"


def test_the_sidecar_logs_in_as_the_brokers_user(services):
    url = urlsplit(services["backstop"]["environment"]["BACKSTOP_BROKER_URL"])
    broker = services[url.hostname]["environment"]
    assert url.username == broker["RABBITMQ_DEFAULT_USER"]
    assert url.password == broker["RABBITMQ_DEFAULT_PASS"]


def test_the_sidecars_settings_load(services, backstop):
    sidecar = services["backstop"]
    settings = mounts(sidecar)[sidecar["environment"]["BACKSTOP_CONFIG"]]
    environment = sidecar["environment"] | {"BACKSTOP_CONFIG": settings}
    _, *flags = sidecar["command"]
    command = [backstop, "plan", *flags]
    plan = subprocess.check_output(command, env=environment, text=True)
    assert "orders.dlq" in plan
