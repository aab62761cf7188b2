import os
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine.report import Section, despite_failures
from drydock.catalog.formats.families import FAMILIES, Precision
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.jobs.inspect.inventory import Outage
from drydock.catalog.jobs.inspect.page import render_page
from drydock.catalog.quality.record import LAST_CHECK
from support.browser import chromium
from support.tables import START, put, quotes, signals

THURSDAY = START + 3 * DAY
DAYS = [THURSDAY, THURSDAY + DAY, THURSDAY + 4 * DAY]
SILENT = Interval(DAYS[1] + 16 * HOUR + 1, DAYS[1] + 19 * HOUR - 1)
BOUNDS = "2024-01-05 16:00:00 to 2024-01-05 19:00:00"


def session(day):
    return range(day + 14 * HOUR + 30 * MINUTE, day + 21 * HOUR + 1, 2 * MINUTE)


def stock(root, identifier, outage=None):
    """A file for each session. An `outage` is "between" two files or "inside" one."""
    paths = []
    for day in DAYS:
        files = [session(day)]
        if outage and day == DAYS[1]:
            early = [at for at in session(day) if at < SILENT.start]
            late = [at for at in session(day) if at > SILENT.end]
            files = [early, late] if outage == "between" else [early + late]
        paths += [put(root, quotes(times, identifier)) for times in files]
    return paths


class Page(HTMLParser):
    def __init__(self, inventory, *more):
        super().__init__()
        self.tags, self.texts = [], []
        self.html = render_page(inventory, more)
        self.feed(self.html)
        self.text = "".join(self.texts)
        self.names = re.findall("<summary><bdi>(.*?)</bdi>", self.html)
        self.paths = {it["class"]: it["d"] for tag, it in self.tags if tag == "path"}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_gaps_and_overlaps_are_marked_where_they_are(tmp_path):
    for start, stop in ((0, 500), (400, 600), (800, 1000)):
        rows = quotes([start * SECOND, start * SECOND + 1])
        put(tmp_path, rows, (start * SECOND, stop * SECOND - 1))
    page = Page(Catalog(tmp_path).inspect())
    assert page.paths == {
        "covered": "M0 2H1000v12H0",
        "gap": "M600 2H800v12H600",
        "overlap": "M400 0H500v16H400",
    }
    assert "No calendar is known for 1 series" in page.text
    assert not [it for _, it in page.tags if {"src", "href"} & it.keys()]


def test_nights_and_weekends_are_left_out_and_the_longest_outage_is_first(tmp_path):
    stock(tmp_path, "A.XNYS")
    stock(tmp_path, "B.XNYS", "between")
    (tmp_path / stock(tmp_path, "C.XNYS")[1]).unlink()
    inventory = Catalog(tmp_path).inspect()
    whole, broken, _ = inventory.series
    assert (len(whole.gaps), whole.real_gaps, broken.real_gaps) == (2, [], [SILENT])
    assert inventory.figures()["Real gaps"] == 2
    page = Page(inventory)
    assert page.names == ["C.XNYS", "B.XNYS", "A.XNYS"]
    assert "6.5 h of trading 2024-01-04 21:00:00 to 2024-01-08 14:30:00" in page.text
    assert f"Gap of 3 h: {SILENT}" in page.text and "Bounded" not in page.text


@pytest.mark.parametrize(
    ("start", "end", "files", "gaps"),
    [
        ("2024-01-05T17:00", None, 2, [SILENT]),
        (None, "2024-01-05T17:00", 2, [SILENT]),
        ("2024-01-05T17:00", "2024-01-05T18:00", 0, [SILENT]),
        ("2024-01-05T19:00", None, 2, []),
    ],
)
def test_a_gap_that_crosses_a_bound_is_kept(tmp_path, start, end, files, gaps):
    stock(tmp_path, "B.XNYS", "between")
    put(tmp_path, quotes([SILENT.start + MINUTE], "B/.XNYS"))  # It shares the directory.
    inventory = Catalog(tmp_path).inspect(identifiers="B.XNYS", start=start, end=end)
    [series] = inventory.series
    assert (series.files, series.real_gaps) == (files, gaps)
    page = Page(inventory)
    assert (BOUNDS in page.text, "gap" in page.paths) == (bool(gaps), bool(gaps))
    assert re.search(f"Bounded: .*{(start or end).replace('T', ' ')}:00", page.text)
    if not files:
        assert page.paths["gap"] == "M0 2H1000v12H0"


def test_an_outage_inside_a_file_shows_from_its_check_until_it_is_accepted(tmp_path):
    stock(tmp_path, "A.XNYS")
    stock(tmp_path, "B.XNYS", "inside")
    catalog = Catalog(tmp_path)
    assert "no check to go by" in (page := Page(catalog.inspect())).text
    assert BOUNDS not in page.text
    [silence] = [it for it in catalog.check().findings if it.kind == "silence"]
    page = Page(catalog.inspect())
    assert page.names == ["B.XNYS", "A.XNYS"] and {"gap", "doubt"} <= page.paths.keys()
    assert f"3 h {BOUNDS}" in page.text and f"Doubt {silence.id}, silence" in page.text
    for elsewhere in ({"identifiers": "A.XNYS"}, {"start": "2024-01-08"}):
        assert silence.id not in Page(catalog.inspect(**elsewhere)).text

    catalog.accept(silence.id, "Halted")
    page = Page(catalog.inspect())
    assert "gap" not in page.paths and f"{SILENT}. Accepted: Halted" in page.text

    (tmp_path / LAST_CHECK).write_text("{")
    assert "findings are left out" in Page(catalog.inspect()).text


@pytest.mark.parametrize("name", ["B.XNYS", "[AB].XNYS", "*", "LINKED.XNYS"])
def test_a_series_shows_the_same_by_whichever_name_it_is_selected(tmp_path, name):
    stock(tmp_path, "B.XNYS", "between")
    (tmp_path / "data/quotes/LINKED.XNYS").symlink_to("B.XNYS")
    catalog = Catalog(tmp_path)
    catalog.check()
    for bounds in ({}, {"start": "2024-01-05T17:00", "end": "2024-01-05T18:00"}):
        [series] = catalog.inspect(**bounds).series
        assert series.findings and series.real_gaps == [SILENT]
        assert catalog.inspect(identifiers=name, **bounds).series == [series]


def test_faults_in_files_are_shown_even_where_no_file_is_left(tmp_path):
    ours, gone = stock(tmp_path, "A.XNYS"), stock(tmp_path, "B.XNYS")
    catalog = Catalog(tmp_path)
    catalog.check()
    for path in (ours[1], *gone):
        (tmp_path / path).unlink()
    despite_failures(catalog.check)
    page = Page(catalog.inspect())
    assert "fault" in page.paths and "found 4 faults" in page.text
    assert "have no timeline (3)" in page.text and gone[0] in page.text


def test_users_text_stays_text(tmp_path):
    hostile = '"><script>alert(1)</script><img src=x>.SIM'
    root = tmp_path / "<img src=y>"
    put(root, quotes([1], hostile))
    put(root, signals([1], type_name="<img src=z>"))
    despite_failures(Catalog(root).check)
    page = Page(Catalog(root).inspect(), Section(hostile, [hostile], [[hostile]]))
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("script"), tags.count("img"), page.texts.count(hostile)) == (1, 0, 3)
    assert f"{hostile} (1)" in page.texts and f"no instrument {hostile}" in page.text


@pytest.mark.parametrize("unseen", "\u202e\u200b\u2066\u00a0\u00ad\ufe0f\u3164\U000e0041")
def test_invisible_characters_are_shown(tmp_path, unseen):
    put(tmp_path, quotes([START], f"é{unseen}B.SIM"))
    despite_failures(Catalog(tmp_path).check)
    page = Page(Catalog(tmp_path).inspect())
    assert page.names == [f"é<mark>U+{ord(unseen):04X}</mark>B.SIM"]
    assert unseen not in page.html


def test_every_gap_is_listed_until_the_page_would_be_too_large(tmp_path):
    stock(tmp_path, "B.XNYS", "between")
    inventory = Catalog(tmp_path).inspect()
    [series] = inventory.series
    starts = range(SILENT.start, SILENT.end, 3 * SECOND)
    many = [Outage("gap", Interval(at, at + SECOND), SECOND, None) for at in starts]
    inventory.series = [replace(series, outages=many), *[series] * 3000]
    html = render_page(inventory)
    assert html.count("Gap of") == len(many) + 3000 and len(html) < 3e6
    inventory.series = [replace(series, outages=many)] * 6 + [series] * 2
    html = render_page(inventory)
    assert html.count("Gap of") == 20_000 and html.count("and 267 more outages") == 6


@pytest.mark.slow
def test_the_one_outage_among_200_instruments_is_at_the_top(tmp_path):
    root, file = tmp_path / "stocks", tmp_path / "coverage.html"
    names = [f"S{number:03}.XNYS" for number in range(200)]
    names[2] = "S0\u202e02.XNYS"
    stock(root, broken := names.pop(137), "between")
    for rows in (quotes(session(day)) for day in DAYS):
        for name in names:
            put(root, rows.cast(FAMILIES["QuoteTick"].schema(name, Precision(5, 0))))
    quality = Section("Quality", ["Identifier", *["Measure"] * 9], [[n, *[0] * 9] for n in names])
    file.write_text(render_page(Catalog(root).inspect(), [quality]), "utf-8")
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(file.as_uri())
        rows = page.locator(".series:not([hidden])")
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            for scheme in ("light", "dark") if (folder := os.environ.get("SCREENSHOTS")) else ():
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=Path(folder, f"coverage-{width}-{scheme}.png"))
            for place in (page.locator("#worst li"), rows.first):
                box, said = place.bounding_box(), place.inner_text()
                assert broken in said and "3 h" in said and BOUNDS in said
                assert box["y"] + box["height"] < 800 and box["x"] + box["width"] <= width
            assert rows.first.locator(".gap").bounding_box()["width"] > 5
            unfolded = [page.get_by_text("Quality (199)"), rows.first.locator("summary")]
            for summary in unfolded:
                summary.click()
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for summary in unfolded:
                summary.click()
            page.evaluate("scrollTo(0, 0)")
        page.get_by_label("Show").select_option("gapped")
        assert rows.locator("bdi").all_text_contents() == [broken]
        page.get_by_label("Show").select_option("series")
        page.get_by_label("Filter").fill("s002")
        assert rows.locator("bdi").all_text_contents() == ["S0U+202E02.XNYS"]
