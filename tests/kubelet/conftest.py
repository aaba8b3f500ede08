"""Running pods on a Kubernetes node, which needs no Docker or KVM.

The suite builds the image, or packs BACKSTOP_BIN into one. It deploys the chart, the parent chart, the Kustomize
component and a labelled Deployment under the `restricted` Pod Security level.

Under load, the pods go through a rollout, a scale-down, an eviction, an app's crash loop, a kill at the sidecar's
memory limit, a rotated Secret and a reloaded ConfigMap. A Job must complete. No message may be lost, and only
those that the app rejected may be dead-lettered. `.ci/run` leaves out the tests marked `long`.
"""

from contextlib import suppress

import pytest
from chart import Refused
from cluster import restricted_namespace
from load import QUEUE
from node import one_node_cluster
from pods import name_of


@pytest.fixture(scope="session")
def node(tmp_path_factory, broker):
    with one_node_cluster(tmp_path_factory.mktemp("node"), broker) as started:
        yield started


@pytest.fixture
def cluster(node, vhost):
    """A new namespace, and the queue. What it prints at the end shows if the test failed."""
    vhost.declare(QUEUE)
    cluster = restricted_namespace(node.kubeconfig)
    yield cluster
    print(cluster.run("kubectl", "get", "events,pods"))
    for pod in cluster.get("pods"):
        with suppress(Refused):
            print(
                cluster.run(
                    "kubectl", "logs", name_of(pod), "--all-containers", "--tail=30"
                )
            )
    cluster.run("kubectl", "delete", "deployments,jobs", "--all")
    cluster.run("kubectl", "delete", "pods", "--all", "--now", "--wait=false")
