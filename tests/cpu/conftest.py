import pytest

from tests.cpu.cases import Case


@pytest.fixture(params=range(27))
def case(request):
    return Case(request.param)
