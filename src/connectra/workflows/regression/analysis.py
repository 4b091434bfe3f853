"""The steps of a regression on a selected sample, and the assembly of its result."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from connectra._utils.arrays import LazyRows, map_rows
from connectra._utils.parallel import Runner
from connectra.connectome.combat import ComBat
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import compute_shrunk_fisher_edges
from connectra.connreg.bootstrap import compute_stability
from connectra.connreg.diagnostics import compute_diagnostics
from connectra.connreg.model import fit_sparse
from connectra.connreg.permutation import count_permuted_selections, describe_nonexchangeability
from connectra.connreg.solvers.base import Solver
from connectra.connreg.solvers.blocks import get_max_block_size
from connectra.connreg.solvers.mssl import MsslSolver
from connectra.data.nesting import GroupLevels
from connectra.inference.clusters import EXTENT_EXPONENT, HEIGHT_EXPONENT
from connectra.inference.partial_test import PartialTest, run_partial_test
from connectra.inference.response_tests import ResponseTests
from connectra.options import RegressionOptions
from connectra.results.schema.regression import RegressionFindings
from connectra.workflows import demographics
from connectra.workflows.regression import checks, details
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.harmonization import harmonize_edges
from connectra.workflows.regression.repeated_measures import describe_repeated_measures
from connectra.workflows.regression.responses.base import RESPONSES
from connectra.workflows.regression.responses.correlation import Correlation
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.saved_model import build_saved_model
from connectra.workflows.regression.scan_values import ScanValues
from connectra.workflows.regression.seeds import select_tested_edges
from connectra.workflows.regression.tables import (
    SparseResult,
    build_covariates_table,
    build_edge_pairs_table,
    build_edges_table,
)
from connectra.workflows.result import RegressionResult, build_result


@dataclass
class RegressionRun:
    """One regression. Its steps add to the parts of the result, which start empty.

    `families` contains the tested terms, followed by any pairwise comparisons.
    """

    sample: Sample
    families: list[Family]
    groups: np.ndarray | None
    options: RegressionOptions
    solver: Solver
    runner: Runner
    levels: GroupLevels = field(default_factory=dict)  # nested; the outermost is `groups`
    persons: np.ndarray | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    mean_edges: np.ndarray = field(init=False)  # of all entries of the matrix logarithms

    @property
    def nested_groups(self) -> np.ndarray | None:
        """The codes of all `levels`, (n, levels), which the tests take in place of `groups`."""
        return np.column_stack(list(self.levels.values())) if self.levels else self.groups

    @functools.cached_property
    def edge_set(self) -> EdgeSet:
        """The tested edges."""
        return select_tested_edges(self.sample.cohort, self.options.seed_regions)

    @functools.cached_property
    def correlation(self) -> Correlation:
        """The tested edges on the scale of the option `measure`."""
        return Correlation(self.sample, self.nested_groups, self.options)

    def compute_result(self, jobs: int | None) -> RegressionResult:
        """Run all steps. The Fisher transform uses `jobs` local threads."""
        cohort, design, matrix, length_note = self.sample
        self.notes += [*design.notes, *filter(None, [length_note])]
        edges, combat, partial_tests = self.test_fisher_edges(jobs)
        self.notes += [note for test in partial_tests for note in test.notes]
        self.findings |= describe_repeated_measures(edges, self.sample, self.levels, self.persons)
        sparse = self.fit_sparse_model(edges)
        indices = self.edge_set.indices
        correlations = LazyRows(edges.shape, lambda rows: cohort.matrices.edges[rows][:, indices])
        diagnostics = compute_diagnostics(edges, correlations, matrix)
        self.arrays["details/diagnostics"] = diagnostics | {"subject_ids": np.array(cohort.ids)}
        del edges  # frees their memory for the responses
        correlation_tests = self._analyze_responses()
        for family, partial, tests in zip(
            self.families, partial_tests, correlation_tests, strict=True
        ):
            self._append_rows(
                covariates=build_covariates_table(family, sparse, partial, tests),
                edges=build_edges_table(family, cohort.regions, sparse, partial, tests),
            )
        self.tables["edge_pairs"] = build_edge_pairs_table(cohort.regions, sparse)
        columns = {name: e.spec.contrast for f in self.families for name, e in f.columns.items()}
        findings = RegressionFindings(
            terms={name: [design.columns[c] for c in term] for name, term in design.terms.items()},
            contrasts={name: spec.format_text() for name, spec in columns.items()},
            contrast_specs=columns,
            effects=[effect.spec for family in self.families for effect in family.effects],
            adjusted=self.sample.adjustment_terms,
            splines=self.sample.design.spline_terms,
            length_handling=length_note,
            stability_threshold=sparse.stability.threshold if sparse.stability else None,
            groups=None if self.groups is None else int(self.groups.max()) + 1,
            seed_regions=[cohort.regions[index] for index in self.edge_set.seeds or ()],
            tested_edge_count=len(self.edge_set),
            **self.findings,
        )
        return build_result(
            RegressionResult,
            cohort,
            self.options,
            self.tables,
            findings=findings,
            notes=self.notes,
            timings=self.timings,
            arrays=self.arrays,
            model=build_saved_model(
                self.sample, sparse.fit, combat, self.options.harmonize, self.edge_set
            ),
        )

    def test_fisher_edges(
        self, jobs: int | None
    ) -> tuple[np.ndarray, ComBat | None, list[PartialTest]]:
        """Return the matrix logarithms' tested edges, their harmoniser, and each family's test.

        If the measure is the partial correlation, the omnibus `p` is that of its edges instead.
        """
        cohort, matrix, options = self.sample.cohort, self.sample.matrix, self.options
        with self._record_time("networks"):
            raw = compute_shrunk_fisher_edges(cohort.matrices.edges, cohort.shrinkage, jobs)
            tested_raw = self.edge_set.select_columns(raw)
            checks.check_edges_vary(tested_raw, cohort.regions, self.edge_set)
            edges, combat = harmonize_edges(raw, self.sample, options.harmonize)
            self.mean_edges = edges.mean(axis=0, dtype=np.float64)
            edges, raw = self.edge_set.select_columns(edges) if combat else tested_raw, tested_raw
        test = functools.partial(
            run_partial_test, flips=options.flips, seed=options.seed, runner=self.runner
        )
        with self._record_time("sign_flips"):
            tests = [
                test(edges, matrix, f.terms, self.nested_groups, unharmonized=raw)
                for f in self.families
            ]
            if options.flips and not options.has_logarithm_omnibus:
                tests = [
                    replace(
                        own, p=test(self.correlation.values, matrix, f.terms, self.nested_groups).p
                    )
                    for own, f in zip(tests, self.families, strict=True)
                ]
        return edges, combat, tests

    def fit_sparse_model(self, edges: np.ndarray) -> SparseResult:
        """Fit the sparse model to `edges`, (n, M), and run its permutations and bootstraps."""
        options, groups, runner = self.options, self.groups, self.runner
        tested, nuisance = np.hsplit(self.sample.matrix, [self.sample.design.n_tested])
        solver = self.solver
        if isinstance(solver, MsslSolver) and not self.edge_set.is_complete:
            # The screen by region presumes all edges.
            solver = replace(solver, max_exhaustive_edge_count=len(self.edge_set))
        with self._record_time("fit"):
            fit, data = fit_sparse(solver, tested, edges, nuisance, groups, options.seed)
        null_counts = stability = None
        with self._record_time("permutations"):
            if options.permutations and (cause := describe_nonexchangeability(data)):
                self.notes.append(
                    f"p_paper was omitted: it assumes exchangeable scans, but {cause}."
                )
            elif options.permutations:
                null_counts = count_permuted_selections(data, options.permutations, runner)
                self._note_failures("permutation", len(null_counts), options.permutations)
        with self._record_time("bootstraps"):
            if options.bootstraps:
                stability = compute_stability(data, fit, options.bootstraps, runner, options.fdr)
                self._note_failures("bootstrap", stability.converged_count, options.bootstraps)
        block_size = get_max_block_size(edges.shape[1])
        is_limited = self.solver.is_joint and block_size < edges.shape[1]
        self.findings["block_limit"] = block_size if is_limited else None
        shrinkage = self.sample.cohort.shrinkage
        return SparseResult(
            fit, null_counts, stability, tested, self.mean_edges, shrinkage, self.edge_set
        )

    def _analyze_responses(self) -> list[ResponseTests]:
        """Test every response. Return each family's tests of the correlations."""
        results = {}
        for response_class in RESPONSES:
            start_time = perf_counter()
            if (response := response_class.create(self.correlation)) is None:
                continue
            tests = [response.run_tests(f, runner=self.runner) for f in self.families]
            self.timings[f"{response_class.__name__.lower()}_tests"] = perf_counter() - start_time
            self.notes += response.notes
            by_family = list(zip(self.families, tests, strict=True))
            for family, family_tests in by_family:
                self._append_rows(**response.build_tables(family, family_tests))
            self.findings.setdefault("families", []).extend(response.families)
            results[response_class] = tests
            if isinstance(response, Correlation):
                with self._record_time("description"):
                    self._describe_correlations(response, by_family)
        return results[Correlation]

    def _describe_correlations(
        self, response: Correlation, results: list[tuple[Family, ResponseTests]]
    ) -> None:
        self.findings["networks"] = response.group_regions()
        self.findings["network_source"] = response.network_source
        if self.options.cluster == "tfce":
            self.findings["tfce_exponents"] = EXTENT_EXPONENT, float(HEIGHT_EXPONENT)
        all_correlations = map_rows(
            response.invert_link, response.all_values, np.empty_like(response.all_values)
        )
        correlations = self.edge_set.select_columns(all_correlations)
        sample, (cohort, design, matrix, _) = self.sample, self.sample
        variables = demographics.read_design_variables(design.spec, cohort.participants)
        group = details.select_group(sample, variables)
        self.tables |= demographics.describe_sample(cohort, variables.values(), group, self.groups)
        nuisance = demographics.find_nuisance_variables(cohort.participants)
        self.arrays["details/group_means"] = details.compute_group_means(all_correlations, group)
        self.findings["group_column"] = None if group is None else group.name
        self.findings["imbalances"] = details.find_imbalances(
            sample, variables, next(iter(self.levels), None), self.units
        )
        self.findings |= {f"{kind}_column": values.name for kind, values in nuisance.items()}
        if "motion" in nuisance and nuisance["motion"].nunique() > 2:
            self.arrays["details/motion"] = details.compute_motion_dependence(
                correlations, matrix, nuisance["motion"], self.persons
            )
        scans = ScanValues(correlations, response, results, self.persons)
        self.tables["details/subject_values"] = scans.build_findings_table()
        if len(interactions := scans.build_interactions_table()):
            self.tables["details/interaction_values"] = interactions

    @property
    def units(self) -> np.ndarray | None:
        """The codes of the independent units in tests of balance; None if they are the scans."""
        return self.sample.cohort.persons if self.groups is None else self.groups

    def _append_rows(self, **rows: pd.DataFrame) -> None:
        for name, table in rows.items():
            earlier = [self.tables[name]] if name in self.tables else []
            self.tables[name] = pd.concat([*earlier, table], ignore_index=True)

    def _note_failures(self, kind: str, converged_count: int, requested_count: int) -> None:
        if failed_count := requested_count - converged_count:
            self.notes.append(
                f"{failed_count} of {requested_count} {kind} refits did not converge and were "
                "omitted."
            )

    @contextmanager
    def _record_time(self, step: str) -> Iterator[None]:
        start_time = perf_counter()
        yield
        self.timings[step] = perf_counter() - start_time
