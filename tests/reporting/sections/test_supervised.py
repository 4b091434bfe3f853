"""What the sections of a classification show."""

from connectra.reporting.sections.blocks import Figure, Table
from connectra.reporting.sections.supervised import SELF_CONNECTION_NOTE, build_report


def test_diagonal_entry_is_listed_and_not_drawn(make_classification):
    result = make_classification(4, has_coordinates=False)
    result.graph_edges.loc[0, ["t", "p_fwer"]] = 9, 0.001  # from Region 1 to itself
    section = build_report(result).sections["Graphs"]
    (figure,) = (b for b in section if isinstance(b, Figure) and b.name == "graph-differences")
    assert len(figure.panels[0].axes.collections[0].get_paths()) == 1
    (table,) = (block for block in section if isinstance(block, Table))
    assert [row[0][0] for row in table.rows] == ["Region 1", "Region 2"]
    assert (table.row_count, table.note) == (2, SELF_CONNECTION_NOTE)
