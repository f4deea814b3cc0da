import pytest

from lit_loaders._base.rounding import divide_up, round_up


@pytest.mark.parametrize(("value", "quotient"), [(0, 0), (1, 1), (8, 1), (9, 2), (2**63 + 1, 2**60 + 1)])
def test_rounding_up_is_exact_at_any_size(value, quotient):
    assert divide_up(value, 8) == quotient
    assert round_up(value, 8) == 8 * quotient
