import pytest
from opencl_devices import AS_CPU, AS_GPU, context_as
from special_numbers import CHECKS


@pytest.mark.parametrize("traits", [AS_CPU, AS_GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("check", CHECKS)
def test_special_numbers(check, traits):
    check(context_as(**traits))
