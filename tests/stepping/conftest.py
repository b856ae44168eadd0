import pytest

from tests.stepping.model import needs_gpu
from tests.store.conftest import disk, output, s3, s3_endpoint

__all__ = ["disk", "output", "s3", "s3_endpoint"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def arch(request):
    return request.param
