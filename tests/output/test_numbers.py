import pytest

from bayesrun.output.numbers import number, probability, with_error


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (number(0.123456), "0.1235"),
        (number(-231674.113), "-231674.1"),
        (number(0.99999987), "0.99999987"),
        (number(1 - 1e-15), "1"),
        (number(1000000000.625, spread=0.2), "1000000000.625"),
        (with_error(3.14159, 0.023), "3.14 ± 0.02"),
        (with_error(61285.0, 230.0), "61300 ± 200"),
        (probability(0.5), "0.5000"),
        (probability(3e-12), "3e-12"),
        (probability(None), "NA"),
    ],
)
def test_digits(shown, text):
    assert shown == text
