import pytest

from tests.session.test_ready_built import pair, with_series

pytestmark = pytest.mark.cluster


def test_workers_bisect_packages(project):
    project = project()
    assert project(*with_series(project, {6: "0.50"}), "--workers", "2").status == 0
    assert project.report()["kernels"] == pair(6)
