import pytest

from tests.flows.pipelines.studies import write_study


@pytest.fixture
def study(folder):
    write_study(folder)
    return folder
