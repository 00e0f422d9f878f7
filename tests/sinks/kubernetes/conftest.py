from collections.abc import Iterator

import pytest

from tests.support.kubernetes import kubernetes_required
from tests.support.kubernetes_site import Kubernetes, running_kubernetes


@pytest.fixture(scope="module")
def kubernetes() -> Iterator[Kubernetes]:
    with kubernetes_required(), running_kubernetes() as running:
        yield running
