import pytest

from tests.flows.stepping.model import needs_gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def arch(request):
    return request.param
