import inspect

import pytest

from connectra import InputError, classify, decode, regress
from connectra.options import ClassificationOptions, Execution, RegressionOptions, SupervisedOptions


@pytest.mark.parametrize(
    ("function", "struct", "positional"),
    [
        (regress, RegressionOptions, ["cohort", "test", "adjust"]),
        (classify, ClassificationOptions, ["cohort", "target", "positive", "negative"]),
        (decode, SupervisedOptions, ["cohort", "target"]),
    ],
)
def test_option_fields_are_documented_keywords(function, struct, positional):
    parameters = inspect.signature(function).parameters
    assert [n for n, p in parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD] == positional
    for name in (*struct.__struct_fields__, *Execution.__struct_fields__):
        assert name in parameters
        assert f"\n{name}\n    " in function.__doc__


def test_unknown_keyword_and_value_beyond_limit_raise():
    with pytest.raises(TypeError, match=r"decode\(\).*train_per_class"):
        decode(None, "age", train_per_class=5)
    with pytest.raises(InputError, match="`seed` must be at least 0, got -1"):
        decode(None, "age", seed=-1)
    with pytest.raises(InputError, match="`permutations` must be an integer, got None"):
        regress(None, "age", permutations=None)
