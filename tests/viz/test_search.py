"""The page's search, and the command that it offers for an image that it lacks."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from browser import KEYS, go, settled
from helpers import SMALL, photo, save
from playwright.sync_api import expect

import occamix_cache as oc
from occamix_cache.store.reader import as_cache
from occamix_cache.viz import page as page_module
from occamix_cache.viz import page_data
from occamix_cache.viz.selection import choose_rows

INSECTS = [
    *(f"ant/ant_{number}.jpg" for number in (1, 103, 120, 2, 3)),
    "caterpillar/2.jpg",
    "caterpillar/cutworm_1.jpg",
    "caterpillar/tomato_worm_4.jpg",
    "worm/flat\u202f1.jpg",  # the narrow space of a Mac's screenshots
    "worm/leech_1.jpg",
]
SHOWN = [0, 1, 2, 4, 6, 7]
# A search, and the rows that match it best.
SEARCHES = {
    "ant_2.jpg": [3],
    "ant_3.jpg": [4],
    "ANT_3": [4],
    "ant_12": [2],
    "2": [5],  # a file's name counts for more than a row's number
    "worm": [8, 9],
    "tomato worm": [7],
    "flat\u202f1.jpg": [8],
    "/home/me/insects/worm/leech_1.jpg": [9],
    "D:\\insects\\ant\\ant_2.jpg": [3],
    "pillar": [5, 6, 7],
}
AWKWARD = [
    "C:\\My photos\\a.h5",
    "\\\\server\\my share\\",
    "it's \u2018so\u2019 \u201cand\u201d",
    "$HOME `n %PATH% 100%% a\\%b",
    "a&b|c<d>e^f;(g),{h}#@i",
    "-x.jpg",
    "*",
    "~",
    "鳥",
]


@pytest.fixture(scope="module")
def insects(tmp_path_factory):
    home = tmp_path_factory.mktemp("it's a folder")
    for number, key in enumerate(INSECTS):
        save(photo(number), home / "photos" / key)
    report = oc.build_cache(oc.open_dataset("folder", home / "photos"), home / "c.h5", **SMALL)
    assert oc.SuperpixelCache(report).keys == INSECTS
    return report.path


def search(page, text):
    page.locator("#search").fill("")
    page.locator("#search").fill(text)
    return settled(page)


def open_row(page):
    """The row of the large picture, or None if there is none."""
    shown = settled(page).locator("#view").is_visible()
    return int(page.text_content("#label").split()[1]) if shown else None


def offered(page):
    return page.locator("#commands code:visible").all_text_contents()


def test_search_finds_names_classes_rows_and_paths(show, stored):
    page = show()
    for text, rows in (
        ("жук", [6]),
        ("Scissor-tailed", [0, 1]),
        ("5", [5]),
        (f"{stored.source.root}/{KEYS[4]}", [4]),
        ('"C:\\photos\\plain\\yellow.png"', [5]),
        ("PLAIN", [3, 4, 5]),
    ):
        expect(search(page, text).locator("#gallery button")).to_have_count(len(rows))
        assert open_row(page) in rows and not offered(page)


def test_the_page_and_the_key_option_both_take_exact_matches_first(show, insects):
    page = show(insects)
    for text, rows in SEARCHES.items():
        assert choose_rows(as_cache(insects), None, text, 100) == rows
        listed = search(page, text).locator("#gallery button")
        first = listed.evaluate_all("all => all.map(button => button.title.match(/\\d+/)[0])")
        assert list(map(int, first[: len(rows)])) == rows and open_row(page) in rows


@pytest.mark.skipif(os.name == "nt", reason="the command is split as a POSIX shell would")
def test_each_offered_command_makes_a_page_that_opens_on_the_image(show, insects, inspect):
    file = inspect(insects, "--index", ",".join(map(str, SHOWN)))
    page, made = show(file=file), show(file=file, screen=(400, 600))
    for text, rows in (SEARCHES | {"Row 3": [3], "#9": [9], "8": [8]}).items():
        on_page = [row for row in rows if row in SHOWN]
        assert open_row(search(page, text)) in (on_page or [None]), text
        expect(page.get_by_text("Not on this page")).to_be_visible(visible=not on_page)
        program, verb, *arguments = shlex.split(*offered(page))
        assert (program, verb) == ("occamix-cache", "inspect")
        made.goto(inspect(*arguments).as_uri())
        assert open_row(made) == rows[0]


@pytest.mark.skipif(os.name == "nt", reason="the command is split as a POSIX shell would")
def test_the_offered_command_writes_beside_the_page(show, insects, inspect, tmp_path):
    page = show(file=inspect(insects, "--index", 0, "--output", tmp_path / "pages/first.html"))
    made = inspect(*shlex.split(*offered(search(page, "Row 3")))[2:])
    assert made == tmp_path / "pages/c-row-3.html" and open_row(show(file=made)) == 3


def test_a_row_is_found_however_it_is_asked_for(show, insects):
    page = show(insects, index=SHOWN)
    for text in "Row 7", "row7", "#7", " 7 ", "Row #7":
        assert open_row(search(page, text)) == 7 and not offered(page)
    assert open_row(search(page, "Row 2")) == 2

    assert open_row(go(page, "row=6&search=ant")) == 6
    expect(page.locator("#search")).to_have_value("")
    assert open_row(go(page, "row=4&search=ant")) == 4
    expect(page.locator("#search")).to_have_value("ant")
    assert offered(go(page, "row=3&search=ant"))[0].endswith("--index 3")

    search(page, "ant_2.jpg").reload()
    assert open_row(page) is None and offered(page)[0].endswith("--key ant_2.jpg")
    page.keyboard.press("Escape")
    assert open_row(page) == 0


@pytest.mark.parametrize("index", [None, SHOWN])
def test_what_the_cache_lacks_is_no_such_image_and_has_no_command(show, insects, index):
    page = show(insects, index=index)
    texts = "zebra", "ant_12.jpg", "?", "Row 10", "99999"
    for ask, text in (*((search, text) for text in texts), (go, "row=99999")):
        expect(ask(page, text).get_by_text("No such image")).to_be_visible()
        assert open_row(page) is None and not offered(page)


def test_a_page_of_a_very_large_cache_offers_the_command_for_any_name(show, insects, monkeypatch):
    monkeypatch.setattr(page_data, "MAX_NAMES", 5)
    page = show(insects, index=SHOWN)
    for text, row in ("ant_3.jpg", 4), ("ant_2.jpg", None):
        assert open_row(search(page, text)) == row and offered(page)[0].endswith(f"--key {text}")
        expect(page.locator("#reason")).to_contain_text("Only this page was searched")


def test_a_page_of_the_users_own_dataset_offers_python(show, stored, tmp_path):
    photos = oc.open_dataset("folder", stored.source.root)
    dataset = [{"left": photo(9), "right": image, "kind": target} for image, target in photos]
    page = show(index=6, dataset=dataset, columns=("right", "kind"))
    (code,) = offered(search(page, "bird's tail"))
    names = {"render_page": oc.render_page, "cache": stored, "dataset": dataset}
    (tmp_path / "made.html").write_text(eval(code, names), encoding="utf-8")
    made = show(file=tmp_path / "made.html")
    assert open_row(made) == 0 and not made.locator("#note").count()


@pytest.mark.skipif(os.name == "nt", reason="the command is split as a POSIX shell would")
def test_the_command_for_a_table_works_in_another_folder(show, inspect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(2):
        save(photo(number), tmp_path / f"train/{number}.png")
    (tmp_path / "labels.csv").write_text("my kind,name\ncat,0.png\ndog,1.png\n")
    table = oc.open_dataset("table", "labels.csv", columns=("name", "my kind"), images="train")
    oc.build_cache(table, "c.h5", **SMALL)
    (tmp_path / "train").rename(tmp_path / "moved")
    named = "--dataset", "table", "--root", "labels.csv", "--columns", "name,my kind"
    page = show(file=inspect("c.h5", *named, "--images", "moved", "--index", 0).absolute())
    monkeypatch.chdir(tmp_path / "moved")
    made = show(file=inspect(*shlex.split(*offered(search(page, "dog")))[2:]))
    assert open_row(made) == 1 and not made.locator("#note").count()


@pytest.fixture
def spelled(show, monkeypatch):
    """The commands that a page offers for `command`, on Windows or elsewhere."""

    def commands(command, windows):
        monkeypatch.setattr(page_module, "_IS_WINDOWS", windows)
        return offered(search(show(index=6, command=command), 'bird\'s "tail"'))

    return commands


@pytest.mark.parametrize(
    ("shell", "windows", "spelling"), [("sh", False, 0), ("pwsh", True, 0), ("cmd", True, 1)]
)
def test_a_shell_passes_on_the_offered_arguments(spelled, tmp_path, shell, windows, spelling):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not on PATH")
    (tmp_path / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    command = spelled([os.path.basename(sys.executable), "echo.py", *AWKWARD], windows)[spelling]
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        command if shell == "cmd" else [shell, "-c", command],
        shell=shell == "cmd",
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "POWERSHELL_TELEMETRY_OPTOUT": "1"},
        capture_output=True,
        check=True,
    )
    key = "bird's  tail " if windows else 'bird\'s "tail"'
    assert json.loads(done.stdout) == [*AWKWARD, "--key", key]


def test_the_windows_spellings_follow_each_shells_rules(spelled):
    """Stands in for the test above where the shells themselves are missing."""
    powershell, command_prompt = spelled(["run", *AWKWARD], windows=True)
    wanted = ["run", *AWKWARD, "--key", "bird's  tail "]
    assert powershell_arguments(powershell) == wanted
    assert command_prompt_arguments(command_prompt) == wanted


def powershell_arguments(line):
    """In single quotes, of any of five kinds, only a doubled quote is special."""
    quote = "['\u2018-\u201b]"
    argument = rf"(?:([\w-]+)|{quote}((?:{quote}{quote}|(?!{quote}).)*){quote})(?: |$)"
    assert re.fullmatch(f"(?:{argument})+", line)
    pairs = re.findall(argument, line)
    return [bare or re.sub(f"{quote}({quote})", r"\1", quoted) for bare, quoted in pairs]


def command_prompt_arguments(line):
    """cmd expands variables and drops carets. Then the program's C runtime splits the line."""
    parts = line.replace("%PATH%", "expanded").split('"')
    assert not re.search("[&|<>]", "".join(parts[::2]))  # outside quotes
    parts[::2] = [re.sub(r"\^(.)", r"\1", part) for part in parts[::2]]
    arguments, in_quotes = [""], False
    for slashes, char in re.findall(r"(\\*)(.)", '"'.join(parts)):
        if char == '"':
            arguments[-1] += slashes[: len(slashes) // 2] + '"' * (len(slashes) % 2)
            in_quotes ^= len(slashes) % 2 == 0
        elif char == " " and not in_quotes:
            arguments[-1] += slashes
            arguments.append("")
        else:
            arguments[-1] += slashes + char
    return arguments
