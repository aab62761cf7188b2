import pytest

from drydock.catalog.engine.merge import merge
from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.intervals import Interval, overlapping
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from support.tables import deltas, quotes, rows_of


@pytest.fixture(params=[0, 1 << 20], ids=["spilled", "in memory"])
def draft(request, tmp_path):
    workspace = Workspace(tmp_path, request.param)

    def make(table, coverage=None):
        rows = Spool(workspace, [table[:2], table[2:]])
        return Draft("data/x", table.schema, rows, Interval(*(coverage or rows.span)))

    return make


def times(spool):
    return [int(time) for table in spool for time in ts_init(table)]


def layout(drafts):
    return [(tuple(d.coverage), times(d.rows), str(Precision.of(d.schema))) for d in drafts]


def test_overlapping_groups_through_a_long_interval():
    spans = [Interval(0, 9), Interval(1, 2), Interval(9, 12), Interval(13, 14)]
    assert list(overlapping(spans, lambda span: span)) == [spans[:3], spans[3:]]


def test_spools_are_cut_and_joined_between_timestamps(draft):
    rows = draft(quotes([1, 2, 2, 3, 7])).rows
    early, late = rows.between(Interval(0, 2)), rows.between(Interval(3, 2**63))
    assert (times(early), times(late)) == ([1, 2, 2], [3, 7])
    assert Spool.joined([early, late]).in_order
    assert not Spool.joined([late, early]).in_order
    assert not rows.between(Interval(4, 6)).rows


def test_ties_follow_the_order_given(draft):
    first, second = quotes([5, 5, 6]), quotes([1, 5], first=50)
    (merged,) = merge([draft(first), draft(second)])
    found = [row for table in merged.rows for row in rows_of(table)]
    assert found == sorted(rows_of(first) + rows_of(second), key=lambda row: row["ts_init"])


def test_names_are_trimmed_where_rows_do_not_overlap(draft):
    drafts = [draft(quotes([1]), (0, 8)), draft(quotes([6]), (4, 9)), draft(quotes([]), (7, 20))]
    assert layout(merge(drafts)) == [((0, 5), [1], "5/0"), ((6, 20), [6], "5/0")]


def test_another_precision_is_cut_out(draft):
    drafts = [draft(quotes([1, 2, 8, 9])), draft(quotes([4, 5], precision=(3, 0)))]
    assert layout(merge(drafts)) == [
        ((1, 3), [1, 2], "5/0"),
        ((4, 5), [4, 5], "3/0"),
        ((6, 9), [8, 9], "5/0"),
    ]


@pytest.mark.parametrize("others", [[4], range(1, 400, 2)], ids=["tied", "alternating"])
def test_precisions_that_cannot_be_cut_apart(draft, others):
    with pytest.raises(DataError, match=r"precision \d/0 and \d/0 are mixed"):
        merge([draft(quotes(range(0, 400, 2))), draft(quotes(others, precision=(3, 0)))])


def test_a_lone_clear_takes_its_neighbours_precision(draft):
    clear = deltas([5], precision=(0, 0), action=["CLEAR"], price=["0"], size=["0"])
    assert layout(merge([draft(clear), draft(deltas([5, 6]))])) == [((5, 6), [5, 5, 6], "5/0")]


def test_identifiers_are_never_mixed(draft):
    drafts = [draft(quotes([1, 5], "A/B.SIM")), draft(quotes([2, 5], "AB.SIM"))]
    assert [times(merged.rows) for merged in merge(drafts)] == [[1, 5], [2, 5]]
