import json
import shutil
import subprocess

import pytest

from pytest_modeleval.cli import main
from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust import project
from pytest_modeleval.rust.api import index
from pytest_modeleval.rust.scorers import fabricated_api, rust_compiles, rust_doctests, rust_tests
from pytest_modeleval.scorers.declare import traits_of
from tests.rust.public import fenced

PACKAGE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
FILES = {
    "shop/Cargo.toml": PACKAGE.format("my-shop") + '[dependencies]\ntiny-money = "1"\n',
    "shop/src/lib.rs": "pub fn price() -> tiny_money::Cents { tiny_money::Cents(250) }",
    "shop/.cargo/config.toml": '[source.crates-io]\nreplace-with = "v"\n[source.v]\ndirectory = "vendor"\n',
    "shop/vendor/tiny-money/Cargo.toml": PACKAGE.format("tiny-money") + "[features]\neuro = []\n",
    "shop/vendor/tiny-money/.cargo-checksum.json": '{"files": {}, "package": "%s"}' % ("0" * 64),
    "shop/vendor/tiny-money/src/lib.rs": (
        "pub struct Cents(pub u32);\nimpl Cents { pub fn whole(&self) -> u32 { self.0 / 100 } }\n"
        "#[macro_export]\nmacro_rules! cents { ($n:expr) => { $crate::Cents($n) } }"
    ),
    "shop/answers.txt": "2",
    "s.eval.toml": 'data = "s.jsonl"\n[metrics]\napi = { scorer = "fabricated_api", project = "shop" }\n',
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["cargo", "generate-lockfile", "--offline", "-q"], cwd=folder / "shop", check=True)
    return folder


def test_replies_link_against_the_project_and_its_vendored_crates(suite):
    options = {"folder": suite, "project": "shop"}
    code = "pub fn total(gen: u32) -> u32 { my_shop::price().whole() + tiny_money::Cents(gen).whole() }"
    assert rust_tests(fenced(code), tests="#[test] fn t() { assert_eq!(total(100), 3); }", **options)
    assert rust_doctests(fenced(f"/// ~~~\n/// assert_eq!(a::total(0), 2);\n/// ~~~\n{code}"), **options)
    assert rust_compiles(fenced(code), folder=suite, edition=2021).value is False
    peek = f'const A: &str = include_str!("{suite}/shop/answers.txt");'
    assert "No such file" in rust_compiles(fenced(peek), **options).why


def test_the_index_covers_the_project_and_is_refused_once_stale(suite, tmp_path, capsys):
    folder = shutil.copytree(suite, tmp_path / "copy")
    prepare = traits_of(fabricated_api).prepare
    assert main(["api-index", str(folder / "s.eval.toml"), "--json"]) == 0
    (built,) = json.loads(capsys.readouterr().out)["indexes"]
    assert built["hash"] in prepare({"project": "shop"}, folder)

    reply = (
        "Use `Cents::whole`, `Cents::round`, `cents!`, `my_shop::price` and `my_shop::discount`.\n"
        '```toml\n[dependencies]\ntiny-money = { version = "1", features = ["euro", "yen"] }\n```\n'
    ) + fenced("fn f() { my_shop::price().half(); }")
    found = fabricated_api(reply, folder=folder, project="shop").extracted
    assert found == "Cents::half, Cents::round, feature tiny-money/yen, my_shop::discount"

    (folder / "shop/src/lib.rs").write_text("pub fn discount() {}")
    project.build_project.cache_clear()
    with pytest.raises(Misuse, match=r"is stale.*modeleval api-index"):
        prepare({"project": "shop"}, folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rustc 1.", "rustc 0.", "is stale"),
        (" push ", " shove ", "has been edited"),
        ("{", "[", "not an API"),
    ],
)
def test_an_index_of_another_toolchain_or_a_damaged_one_is_refused(indexed, tmp_path, old, new, message):
    (tmp_path / index.FILE).write_text((indexed / index.FILE).read_text().replace(old, new))
    with pytest.raises(Misuse, match=message):
        traits_of(fabricated_api).prepare({}, tmp_path)


def test_a_project_that_cannot_be_built_is_misuse(suite, tmp_path):
    folder = shutil.copytree(suite, tmp_path / "copy", ignore=shutil.ignore_patterns("vendor"))
    prepare = traits_of(rust_compiles).prepare
    with pytest.raises(Misuse, match=r"(?s)does not build offline.*cargo vendor"):
        prepare({"project": "shop"}, folder)
    with pytest.raises(Misuse, match=r"has no Cargo\.toml"):
        prepare({"project": "elsewhere"}, folder)
