"""The base class and the registry of responses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from connectra.inference.response_tests import ResponseTests, run_response_tests
from connectra.options import RegressionOptions
from connectra.results.schema.families import FamilySpec
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.harmonization import harmonize_edges
from connectra.workflows.regression.paired import compute_paired_effect_sizes
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.structure import find_persons

if TYPE_CHECKING:
    from connectra.workflows.regression.responses.correlation import Correlation

RESPONSES: list[type["Response"]] = []


class Members(NamedTuple):
    """The members of a family.

    Attributes
    ----------
    labels : mapping of str to sequence
        Each member's entries in the columns `FamilySpec.members`.
    codes : ndarray of shape (n_values,), optional
        The member that averages each of the response's values. By default each value is a member.
    """

    labels: Mapping[str, Any]
    codes: np.ndarray | None = None


class Response(ABC):
    """A per-scan quantity that `regress` tests. Defining a subclass adds it to `RESPONSES`.

    Attributes
    ----------
    label : str
        The title of its progress bar.
    families : sequence of FamilySpec
        Its tables and report sections, in page order.
    notes : sequence of str
        Sentences for the notes of the result.
    unharmonized, values : ndarray of shape (n_scans, n_values)
        The result of `compute_values`, before and after any ComBat.
    """

    label: ClassVar[str]
    families: Sequence[FamilySpec]
    notes: Sequence[str] = ()

    def __init_subclass__(cls, is_registered: bool = True) -> None:
        if is_registered:
            RESPONSES.append(cls)

    @classmethod
    def create(cls, correlation: "Correlation") -> Self | None:
        """Return the response in the run of `correlation`; None if its options do not select it."""
        if isinstance(correlation, cls):
            return correlation
        return cls(correlation.sample, correlation.groups, correlation.options)

    def __init__(self, sample: Sample, groups: np.ndarray | None, options: RegressionOptions):
        self.sample, self.cohort, self.groups, self.options = sample, sample.cohort, groups, options
        self.unharmonized = self.compute_values()
        self.values = harmonize_edges(self.unharmonized, sample, options.harmonize)[0]

    @abstractmethod
    def compute_values(self) -> np.ndarray:
        """Return finite values for `cohort`, (n_scans, n_values), on the scale of the tests."""

    def invert_link(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to the scale of the reported differences; by default the same."""
        return values

    def list_members(self) -> dict[str, Members]:
        """Return the members of each family by its table; by default one value without a label."""
        return {spec.table: Members({}) for spec in self.families}

    def run_tests(self, comparisons: Family, **options: Any) -> ResponseTests:
        """Test the effects of `comparisons`, with further `options` of `run_response_tests`."""
        families = {table: members.codes for table, members in self.list_members().items()}
        tests = run_response_tests(
            self.values,
            self.sample.matrix,
            comparisons.build_effect_contrasts(self.sample.matrix.shape[1]),
            families,
            self.groups,
            invert_link=self.invert_link,
            unharmonized=self.unharmonized,
            flips=self.options.flips,
            seed=self.options.seed,
            label=self.label,
            **options,
        )
        paired = {s.table: families[s.table] for s in self.families if "d_z" in s.columns}
        persons = find_persons(self.sample, self.options)
        sizes = compute_paired_effect_sizes(
            self.unharmonized, self.sample, persons, comparisons, paired, self.invert_link
        )
        for table, d_z in sizes.items():
            tests.families[table] = tests.families[table]._replace(d_z=d_z)
        return tests

    def build_tables(self, comparisons: Family, tests: ResponseTests) -> dict[str, pd.DataFrame]:
        """Return the table of each family."""
        members = self.list_members()
        return {
            s.table: build_family_table(s, comparisons, members[s.table], tests.families[s.table])
            for s in self.families
        }


def build_family_table(
    spec: FamilySpec, comparisons: Family, members: Members, tests: NamedTuple
) -> pd.DataFrame:
    """Return one row per effect and member. The fields of `tests` have shape (effects, members)."""
    names = np.array([effect.spec.name for effect in comparisons.effects], dtype=object)
    return pd.DataFrame(
        {
            "term": names.repeat(tests[0].shape[1]),
            **{column: np.tile(labels, len(names)) for column, labels in members.labels.items()},
            **{column: getattr(tests, name).ravel() for name, column in spec.columns.items()},
        }
    )
