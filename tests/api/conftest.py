"""A real sidecar, and the app behind it."""

import queue
from contextlib import contextmanager

import pytest
import yaml
from harness import Response, running_sidecar, serving


@pytest.fixture
def received():
    """Each request to the app."""
    return queue.Queue()


@pytest.fixture
def start(backstop, vhost, received, tmp_path, monkeypatch):
    """Runs a sidecar with settings in YAML, for the length of a `with` block."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def answer(request):
        received.put(request)
        return Response(500 if request.path == "/failing" else 204)

    @contextmanager
    def started(text):
        with serving(answer) as app:
            urls = {"broker": {"url": vhost.url}, "app": {"url": app}}
            settings = yaml.safe_load(text) | urls
            with running_sidecar(backstop, settings, tmp_path) as sidecar:
                sidecar.wait_until_ready()
                yield sidecar

    return started
